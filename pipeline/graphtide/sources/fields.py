"""Records as named columns. What a cell becomes depends on that cell alone, never on its neighbours."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from itertools import chain
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import to_json

from graphtide.files.formats import nested_title
from graphtide.files.values import LARGEST_WHOLE_FLOAT
from graphtide.sources.records import Record

KAFKA_TIME = "kafka_time"  # a field that every record has: its timestamp in Kafka
NUMBERS = {int, float, Decimal}

_EMPTY = pa.scalar("")
_MOST_CELLS = 1 << 16  # beyond this, records that share few of their fields are taken in smaller groups
_MOST_CELLS_A_VALUE = 16


class TooSparse(Exception):
    """The records have so many different fields that columns would be mostly empty."""


class Field(NamedTuple):
    cells: list[Any]  # None where a record lacks it
    types: set[type]  # of the other cells

    def text(self) -> pl.Series:
        return pl.Series(self.arrow_text())

    def arrow_text(self) -> pa.Array:
        """Trimmed, and null if empty, as a file's cells are."""
        if self.types == {int} and (whole := _integers(self.cells)) is not None:
            return whole.cast(pa.string())
        cells = self.cells if self.types <= {str} else list(map(_text, self.cells))
        text = pc.utf8_trim_whitespace(pa.array(cells, pa.string()))
        is_empty = pc.equal(text, _EMPTY)
        return pc.if_else(is_empty, None, text) if is_empty.true_count else text

    def numbers(self) -> pl.Series:
        """For a field of nothing else."""
        if Decimal not in self.types:
            with suppress(pa.ArrowInvalid, OverflowError):  # for an integer that no float equals
                return pl.Series(pa.array(self.cells, pa.float64(), from_pandas=True))  # NaN becomes null
        return self.text().cast(pl.Float64).fill_nan(None)

    def lists(self, separator: str | None) -> pl.Series:
        """Of text. An object gives its `id`, and a plain value a list of itself, or of its pieces."""

        def items(cell: Any) -> list[Any]:
            if type(cell) is list:
                return [each.get("id") if type(each) is dict else each for each in cell]
            return cell.split(separator) if separator and type(cell) is str else [cell]

        cells = [cell if cell is None else list(map(_text, items(cell))) for cell in self.cells]
        return pl.Series(cells, dtype=pl.List(pl.String))

    def only(self, types: set[type]) -> "Field":
        """With the cells of all other types empty."""
        if self.types <= types:
            return self
        return Field([cell if type(cell) in types else None for cell in self.cells], self.types & types)

    def natural(self) -> pl.Series:
        """As a file of JSON would give it."""
        if self.types == {bool}:
            return pl.Series(self.cells, dtype=pl.Boolean)
        if self.types == {int} and (whole := _integers(self.cells)) is not None:
            return pl.Series(whole)
        if self.types <= NUMBERS and self.types != {int}:
            return self.numbers()
        if list not in self.types:
            return self.text()
        lists = self.lists(None)
        is_vector = all(is_numbers(cell) for cell in self.cells if cell)
        return lists.cast(pl.List(pl.Float64)) if is_vector else lists


def fields_of(records: Sequence[Record]) -> dict[str, Field]:
    """Those that any record has a value in. `{"card": {"id": 7}}` has the field `card_id`."""
    fields: dict[str, Field] = {}
    for title, field in _opened(records, None):
        if other := fields.get(title):
            cells = [b if a is None else a for a, b in zip(other.cells, field.cells, strict=True)]
            field = Field(cells, other.types | field.types)
        fields[title] = field
    return fields


def is_numbers(cell: Any) -> bool:
    return type(cell) is list and set(map(type, cell)) <= NUMBERS


def _opened(records: Sequence[Record], parent: str | None) -> Iterator[tuple[str, Field]]:
    keys = dict.fromkeys(chain.from_iterable(records))
    cell_count = len(keys) * len(records)
    if cell_count > _MOST_CELLS and cell_count > _MOST_CELLS_A_VALUE * sum(map(len, records), len(records)):
        raise TooSparse
    for key in keys:
        title = key if parent is None else nested_title(parent, key)
        cells = [record.get(key) for record in records]
        field = Field(cells, set(map(type, cells)) - {type(None)})
        if dict in field.types:
            yield from _opened([cell if type(cell) is dict else {} for cell in cells], title)
            field = field.only(field.types - {dict})
        if field.types:
            yield title, field


def _integers(cells: list[Any]) -> pa.Array | None:
    try:
        return pa.array(cells, pa.int64())
    except OverflowError:
        return None


def _text(cell: Any) -> str | None:
    match cell:
        case None | str():
            return cell
        case bool():
            return "true" if cell else "false"
        case float() if cell.is_integer() and abs(cell) <= LARGEST_WHOLE_FLOAT:
            return str(int(cell))
        case date() | time():
            return cell.isoformat()
        case bytes():
            return cell.hex()
        case list() | dict():
            return to_json(cell, bytes_mode="hex").decode()
    return str(cell)
