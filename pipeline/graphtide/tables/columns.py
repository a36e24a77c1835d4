"""Columns are declared by name, once. Growth, compaction, snapshots, summaries and upgrades follow from that.

In every column, zeros mean a row with no past. So a new row, or a new column, needs no setting up.
"""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal, Self, TypeVar
from zlib import crc32

import numpy as np

from graphtide.compiled.kernels import grown

Arrays = dict[str, np.ndarray]
Axis = int | tuple[str, ...]  # a length, or the name of each position
Units = tuple[tuple[float, float], ...]  # the centre and the scale of each position of the last axis
View = TypeVar("View", bound=tuple)

VERSIONS = ("latest", "earlier")
UNSAVED = "unsaved"


@dataclass(frozen=True)
class Column:
    """What each row of a table holds under one name."""

    name: str
    dtype: str
    axes: tuple[Axis, ...] = ()
    # How a mirror takes in its owner's value: not at all, as it comes, or by a rule in `state.mirrors`.
    merge: Literal["never", "copy", "combine"] = "never"
    refers_to: str = ""  # the table whose rows its values are. Row 0 stands for none
    is_time: bool = False  # on the stream's clock, unless it is 0
    is_stored: bool = True  # or it is working space, which no result depends on
    lineage: str = ""  # of the weights that a learned column belongs to. A fact has none
    units: Units = ()  # of values that are kept standardised
    basis: str = (
        ""  # whatever else its values are measured against. If that changes, their owner converts them
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis if isinstance(axis, int) else len(axis) for axis in self.axes)

    @property
    def is_versioned(self) -> bool:
        return self.axes[:1] == (VERSIONS,)

    @cached_property
    def signature(self) -> str:
        """Equal for columns whose values mean the same."""
        meaning = json.dumps([self.dtype, self.axes, self.lineage, self.units, self.basis])
        return f"{self.name}@{crc32(meaning.encode()):08x}"

    def blank(self, rows: int) -> np.ndarray:
        return np.zeros((rows, *self.shape), self.dtype)

    def describe(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def described_by(cls, description: dict[str, Any]) -> Self:
        return cls(**{name: _as_tuples(value) for name, value in description.items()})

    def carry(self, earlier: "Column", values: np.ndarray) -> np.ndarray:
        """The values of another declaration of this column, in this one's form. What is new starts empty."""
        if self.signature == earlier.signature:
            return values
        carried = self.blank(len(values))
        if self.lineage != earlier.lineage:
            return carried
        shared = [_shared_positions(*axes) for axes in zip(self.axes, earlier.axes, strict=True)]
        here = [positions for positions, _ in shared]
        there = [positions for _, positions in shared]
        rows = np.arange(len(values))
        taken = values[np.ix_(rows, *there)]
        if self.units and taken.size:
            centre, scale = np.array(self.units)[here[-1]].T
            old_centre, old_scale = np.array(earlier.units)[there[-1]].T
            factor = (old_scale / scale).astype(self.dtype)
            shift = ((old_centre - centre) / scale).astype(self.dtype)
            taken = np.where(taken == 0, 0, taken * factor + shift).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
        carried[np.ix_(rows, *here)] = taken
        return carried


MOST_DEVIATIONS = 100.0  # of a standardised value

# Set by whatever changes a row, so that a copy of the table need take only those rows again.
_UNSAVED = Column(UNSAVED, "bool", is_stored=False)


class Table:
    """Columns of one length. Their arrays have spare rows, which are zero."""

    def __init__(self, columns: Iterable[Column], size: int = 0) -> None:
        self.size = size
        self.room = size
        self.columns: dict[str, Column] = {}
        self.arrays: Arrays = {}
        self.declare([_UNSAVED, *columns])

    def __getitem__(self, name: str) -> np.ndarray:
        """The filled rows of a column."""
        return self.arrays[name][: self.size]

    @property
    def row_bytes(self) -> int:
        return sum(math.prod(array.shape[1:]) * array.itemsize for array in self.arrays.values())

    @property
    def nbytes(self) -> int:
        return self.size * self.row_bytes

    def stored(self) -> Iterator[Column]:
        return (column for column in self.columns.values() if column.is_stored)

    def declare(self, columns: Iterable[Column]) -> dict[str, tuple[Column, np.ndarray]]:
        """Adds columns, or changes their form. Returns what each changed one was, with its values.

        A column that is not mentioned stays, so a model that does not read it cannot lose it.
        """
        changed = {}
        for column in columns:
            earlier = self.columns.get(column.name, column)
            values = self[column.name] if column.name in self.columns else column.blank(self.size)
            if column.name not in self.columns or column.signature != earlier.signature:
                changed[column.name] = (earlier, values)
                self.arrays[column.name] = _with_room(column.carry(earlier, values), self.room)
            self.columns[column.name] = column
        self._views: dict[type, Any] = {}
        return changed

    def reserve(self, rows: int) -> None:
        """Makes room for this many rows in all."""
        if rows > self.room:
            self.room = max(rows, 2 * self.room)
            self.arrays = {name: _with_room(array, self.room) for name, array in self.arrays.items()}
            self._views = {}

    def append(self, count: int) -> np.ndarray:
        """The numbers of that many new rows."""
        self.reserve(self.size + count)
        self.size += count
        return np.arange(self.size - count, self.size)

    def truncate(self, size: int) -> None:
        for array in self.arrays.values():
            array[size : self.size] = 0
        self.size = size

    def keep(self, kept: np.ndarray) -> np.ndarray:
        """Drops the rows not marked in `kept`. Returns each old row's new number, or 0."""
        count = int(np.count_nonzero(kept))
        if count < self.size:
            for array in self.arrays.values():
                array[:count] = array[: self.size][kept]
            self.truncate(count)
        return np.where(kept, np.cumsum(kept) - 1, 0).astype(np.int32)

    def renumber(self, numbers: dict[str, np.ndarray]) -> None:
        """Follows other tables' rows to their new numbers."""
        for column in self.stored():
            if column.refers_to in numbers:
                self[column.name][:] = numbers[column.refers_to][self[column.name]]

    def view(self, fields: type[View], prefix: str = "", **others: Any) -> View:
        """The arrays that a named tuple asks for, as kernels take them. It lasts until the table grows."""
        if fields not in self._views:
            names = [name for name in fields._fields if name not in others]  # type: ignore[attr-defined]
            found = {name: self.arrays.get(prefix + name, self.arrays.get(name)) for name in names}
            self._views[fields] = fields(**found, **others)
        return self._views[fields]


def _with_room(array: np.ndarray, rows: int) -> np.ndarray:
    return array if len(array) == rows else grown(array, rows, exactly=True)


def _shared_positions(axis: Axis, earlier: Axis) -> tuple[np.ndarray, np.ndarray]:
    """Where each of two axes has what both have."""
    names, earlier_names = (range(each) if isinstance(each, int) else each for each in (axis, earlier))
    places = {name: place for place, name in enumerate(earlier_names)}
    pairs = [(place, places[name]) for place, name in enumerate(names) if name in places]
    here, there = np.array(pairs, np.int64).reshape(-1, 2).T
    return here, there


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
