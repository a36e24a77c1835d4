"""A hash index from (source, target, relation) slots to rows of the table of pairs."""

from typing import Any, NamedTuple

import numpy as np

from graphtide.compiled.kernels import kernel, mix
from graphtide.tables.columns import Column

PAIR_KEYS = (
    Column("ends", "int32", (("source", "target"),), refers_to="nodes"),
    Column("relation", "int32", refers_to="relations"),
)
_ROW_BITS = 0xFFFFFFFF


class PairIndex(NamedTuple):
    ends: np.ndarray
    relation: np.ndarray
    cells: np.ndarray  # a hash's high bits over row + 1, so that a miss rarely reads the keys; 0 is empty
    filled: np.ndarray  # [1]: how many rows are taken


def cells_for(pairs: int) -> np.ndarray:
    """Empty cells, enough for this many pairs."""
    return np.zeros(1 << int(2 * pairs + 16).bit_length(), np.int64)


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
def truncate(index: PairIndex, count: int) -> None:
    """Forgets the pairs from row `count` on, the latest first, so that no search is cut short."""
    for row in range(index.filled[0] - 1, count - 1, -1):
        cell, _ = _locate(index, index.ends[row, 0], index.ends[row, 1], index.relation[row])
        index.cells[cell] = 0
    index.filled[0] = count
