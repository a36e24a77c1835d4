"""Events held as flat columns, and nested into EVENTS only for the rows that are asked for."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from graphtide_schemas.columns import ATTRIBUTE, EVENTS, PARTICIPANT, lists

Column: TypeAlias = str | pa.Array  # one value for all rows, or one for each


def arrow(cells: pl.Series) -> pa.Array:
    values = cells.rechunk().to_arrow()
    if cells.dtype == pl.String:
        return values.cast(pa.string())
    return values.cast(pa.list_(pa.string())) if cells.dtype == pl.List(pl.String) else values


def _take(column: Column, rows: np.ndarray) -> pa.Array:
    return pa.repeat(column, len(rows)) if isinstance(column, str) else column.take(rows)


@dataclass(frozen=True)
class Cells:
    """One column's share of each row's participants or attributes. A null adds nothing to its row."""

    field: str | None  # the field that the values fill; None if they are whole structs
    values: pa.Array
    beside: dict[str, Column]  # the other fields
    many: bool = False  # each value is a list

    def members(self, rows: np.ndarray, struct: pa.StructType) -> tuple[np.ndarray, pa.StructArray]:
        """The structs, and for each its position in `rows`."""
        values = self.values.take(rows)
        owners = np.arange(len(rows))
        if self.many:
            owners = np.repeat(owners, pc.list_value_length(values).fill_null(0).to_numpy())
            values = values.flatten()
        if values.null_count:
            owners, values = owners[values.is_valid().to_numpy(zero_copy_only=False)], values.drop_null()
        if self.field is None:
            return owners, values.cast(struct)
        given = {name: _take(column, rows[owners]) for name, column in self.beside.items()}
        given[self.field] = values
        fields = [given.get(each.name, pa.nulls(len(values))).cast(each.type) for each in struct]
        return owners, pa.StructArray.from_arrays(fields, fields=list(struct))


def _nest(columns: Sequence[Cells], rows: np.ndarray, struct: pa.StructType) -> pa.ListArray:
    parts = [cells.members(rows, struct) for cells in columns]
    owners = np.concatenate([np.empty(0, np.int64), *(part[0] for part in parts)])
    members = pa.concat_arrays([pa.array([], struct), *(part[1] for part in parts)])
    return lists(np.bincount(owners, minlength=len(rows)), members.take(np.argsort(owners, kind="stable")))


@dataclass
class Rows:
    """One stream, in time order. `identity.identified` fills in the ids, the stream and the sequences."""

    kinds: np.ndarray
    times: np.ndarray
    start: np.ndarray
    relation: Column
    participants: list[Cells]
    attributes: list[Cells]
    event_ids: Column = ""
    stream: str = ""
    sequences: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.times)

    def take(self, rows: np.ndarray) -> pa.RecordBatch:
        columns = [
            pa.array(self.kinds[rows]),
            pa.array(self.times[rows]),
            _take(self.event_ids, rows).cast(pa.string()),
            _take(self.relation, rows),
            _nest(self.participants, rows, PARTICIPANT),
            _nest(self.attributes, rows, ATTRIBUTE),
            pa.array(self.start[rows]),
            pa.repeat(pa.scalar(self.stream or None, pa.string()), len(rows)),
            pa.nulls(len(rows), pa.int64()) if self.sequences is None else pa.array(self.sequences[rows]),
        ]
        return pa.RecordBatch.from_arrays(columns, schema=EVENTS)

    def digest(self) -> str:
        """Of the events as mapped, so that a file keeps its stream id however it is saved."""
        columns = [pa.array(self.kinds), pa.array(self.times), self.relation, self.event_ids]
        for cells in self.participants + self.attributes:
            columns += [cells.field or "", cells.values, *cells.beside.values()]
        digest = hashlib.sha256()
        for column in columns:
            for piece in _pieces(pa.array([column]) if isinstance(column, str) else column):
                digest.update(piece)
        return digest.hexdigest()[:20]


def _pieces(values: pa.Array) -> Iterator[bytes]:
    """An array's content, whatever its layout in memory."""
    yield np.packbits(values.is_valid().to_numpy(zero_copy_only=False)).tobytes()
    values = values.drop_null()
    if pa.types.is_struct(values.type):
        for field in values.flatten():
            yield from _pieces(field)
    elif pa.types.is_nested(values.type):
        yield pc.list_value_length(values).to_numpy().astype("<i4").tobytes()
        yield from _pieces(values.flatten())
    elif values.type in (pa.string(), pa.large_string()):
        yield pc.binary_length(values).to_numpy().astype("<i4").tobytes()
        whole = pa.ListArray.from_arrays([0, len(values)], values.cast(pa.binary()))
        yield pc.binary_join(whole, b"")[0].as_py()
    elif len(values):
        yield values.to_numpy(zero_copy_only=False).tobytes()
