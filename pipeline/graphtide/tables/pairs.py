"""Tables whose rows are found by two nodes and a code, through a hash index."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from graphtide.compiled.kernels import kernel, mix
from graphtide.tables.columns import Column, Table

ENDS = Column("ends", "int32", (("source", "target"),), refers_to="nodes")
PAIR_KEYS = (ENDS, Column("relation", "int32", refers_to="relations"))
_ROW_BITS = 0xFFFFFFFF


class PairIndex(NamedTuple):
    ends: np.ndarray
    relation: np.ndarray
    cells: np.ndarray  # a hash's high bits over row + 1, so that a miss rarely reads the keys; 0 is empty
    filled: np.ndarray  # [1]: how many rows are taken


class PairTable(Table):
    """Its columns include `ends` and `relation`. Row 0 has zeros for both, and is always blank."""

    def __init__(self, columns: Iterable[Column], size: int = 1) -> None:
        super().__init__(columns, size)
        self._cells = np.zeros(0, np.int64)
        self._filled = np.zeros(1, np.int64)

    @property
    def index(self) -> PairIndex:
        """After a kernel has added rows through it, call `note_new_rows`."""
        return PairIndex(self.arrays["ends"], self.arrays["relation"], self._cells, self._filled)

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._cells.nbytes

    def note_new_rows(self) -> None:
        self.size = int(self._filled[0])

    def make_room(self, more: int) -> None:
        self.reserve(self.size + more)
        if 2 * (self.size + more) > len(self._cells):
            self.reindex(more)

    def reindex(self, more: int = 0) -> None:
        """Call it once the keys have been filled in or changed by any other way."""
        self._cells = np.zeros(1 << int(2 * (self.size + more) + 16).bit_length(), np.int64)
        self._filled = np.zeros(1, np.int64)
        self._views = {}
        intern_pairs(self.index, self["ends"], self["relation"], np.empty(self.size, np.int64))

    def forget_from(self, row: int) -> None:
        """Takes back the rows that were added last, even by a kernel that failed."""
        self.note_new_rows()
        _unindex(self.index, row)
        self.truncate(row)


@kernel
def _locate(index: PairIndex, source: int, target: int, relation: int) -> tuple[Any, Any]:
    digest = mix((np.int64(source) << 32) + target + np.int64(relation) * 0x2545F4914F6CDD1D)
    mask = len(index.cells) - 1
    cell = digest & mask
    while index.cells[cell]:
        if index.cells[cell] >> 32 == digest >> 32:
            row = (index.cells[cell] & _ROW_BITS) - 1
            if (
                index.ends[row, 0] == source
                and index.ends[row, 1] == target
                and index.relation[row] == relation
            ):
                break
        cell = (cell + 1) & mask
    return cell, digest


@kernel
def find_pair(index: PairIndex, source: int, target: int, relation: int) -> int:
    """The pair's row, or row 0, which is always blank."""
    cell, _ = _locate(index, source, target, relation)
    return max((index.cells[cell] & _ROW_BITS) - 1, 0)


@kernel
def intern_pair(index: PairIndex, source: int, target: int, relation: int) -> int:
    """The pair's row, the next free one if it is new. The caller has made room."""
    cell, digest = _locate(index, source, target, relation)
    if not index.cells[cell]:
        row = index.filled[0]
        index.ends[row, 0] = source
        index.ends[row, 1] = target
        index.relation[row] = relation
        index.cells[cell] = (digest >> 32 << 32) | (row + 1)
        index.filled[0] += 1
    return (index.cells[cell] & _ROW_BITS) - 1


@kernel
def intern_pairs(index: PairIndex, ends: np.ndarray, relation: np.ndarray, rows: np.ndarray) -> None:
    """Fills `rows` with each given pair's."""
    for pair in range(len(rows)):
        rows[pair] = intern_pair(index, ends[pair, 0], ends[pair, 1], relation[pair])


@kernel
def _unindex(index: PairIndex, count: int) -> None:
    """Forgets the pairs from row `count` on, the latest first, so that no search is cut short."""
    for row in range(index.filled[0] - 1, count - 1, -1):
        cell, _ = _locate(index, index.ends[row, 0], index.ends[row, 1], index.relation[row])
        index.cells[cell] = 0
    index.filled[0] = count
