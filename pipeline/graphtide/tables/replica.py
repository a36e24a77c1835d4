"""A copy of some tables that is kept in step with them by taking only the rows that have changed."""

import math
import time
from typing import NamedTuple

import numpy as np

from graphtide.tables.columns import UNSAVED, Arrays, Table

_BYTES_AT_ONCE = 8 << 20


class Overwritten(NamedTuple):
    """What a table's copy held before it caught up."""

    size: int
    rows: np.ndarray
    values: Arrays


class Replica:
    """It clears the tables' `unsaved` marks, so they can have one replica at a time.

    It is of no use once their rows have been renumbered or their columns changed.
    """

    def __init__(self, originals: dict[str, Table]) -> None:
        self.tables = {name: Table(table.columns.values()) for name, table in originals.items()}

    def catch_up(self, originals: dict[str, Table], seconds: float = math.inf) -> bool:
        """Takes the changed rows, then new ones for about that long. Returns whether it is now whole."""
        deadline = time.monotonic() + seconds
        for name, original in originals.items():
            _transfer(original, self.tables[name], self._changed(name, original), original)
        for name, original in originals.items():
            copy = self.tables[name]
            copy.reserve(original.room)
            step = 1 + _BYTES_AT_ONCE // original.row_bytes
            while copy.size < original.size:
                first = copy.size
                copy.size = min(first + step, original.size)
                _transfer(original, copy, slice(first, copy.size), original)
                if time.monotonic() > deadline:
                    return False
        return True

    def rewind(self, originals: dict[str, Table]) -> None:
        """Puts the originals back as they were when it last caught up."""
        for name, original in originals.items():
            original.truncate(self.tables[name].size)
            _transfer(self.tables[name], original, self._changed(name, original), original)

    def about_to_overwrite(self, originals: dict[str, Table]) -> dict[str, Overwritten]:
        found = {}
        for name, copy in self.tables.items():
            rows = self._changed(name, originals[name])
            values = {column.name: copy[column.name][rows] for column in copy.stored()}
            found[name] = Overwritten(copy.size, rows, values)
        return found

    def fall_back(self, originals: dict[str, Table], overwritten: dict[str, Overwritten]) -> None:
        """Undoes a catching up, leaving the originals ahead again."""
        for name, (size, rows, values) in overwritten.items():
            self.tables[name].truncate(size)
            for column, array in values.items():
                self.tables[name][column][rows] = array
            originals[name][UNSAVED][rows] = True

    def _changed(self, name: str, original: Table) -> np.ndarray:
        return np.flatnonzero(original[UNSAVED][: self.tables[name].size])


def _transfer(source: Table, target: Table, rows: np.ndarray | slice, original: Table) -> None:
    for column in source.stored():
        target[column.name][rows] = source[column.name][rows]
    original[UNSAVED][rows] = False
