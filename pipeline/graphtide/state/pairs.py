"""A hash index from (source, target, relation) slots to dense pair slots."""

from typing import Any, NamedTuple

import numpy as np

from graphtide.compiled.kernels import grown, kernel, mix
from graphtide.state.entities import ABSENT

_LOW = 0xFFFFFFFF


class PairIndex(NamedTuple):
    keys: np.ndarray  # [pairs, 3]
    cells: np.ndarray  # a hash's high bits over slot + 1, so that a miss rarely reads `keys`; 0 is empty
    filled: np.ndarray  # [1]

    @classmethod
    def of(cls, keys: np.ndarray, room: int = 0) -> "PairIndex":
        """An index of `keys`, in their order, that can take `room` more."""
        cells = np.zeros(1 << (2 * (len(keys) + room) + 16).bit_length(), np.int64)
        index = cls(grown(np.array(keys, np.int32), len(keys) + room), cells, np.zeros(1, np.int64))
        _insert_own_keys(index, len(keys))
        return index

    @classmethod
    def empty(cls) -> "PairIndex":
        return cls.of(np.zeros((0, 3), np.int32))

    @property
    def size(self) -> int:
        return int(self.filled[0])

    def with_room(self, room: int) -> "PairIndex":
        needed = self.size + room
        if 2 * needed > len(self.cells):
            return self.of(self.keys[: self.size], room)
        return self if needed <= len(self.keys) else self._replace(keys=grown(self.keys, needed))


@kernel
def _locate(index: PairIndex, source: int, target: int, relation: int) -> tuple[Any, Any]:
    digest = mix((np.int64(source) << 32) + target + np.int64(relation) * 0x2545F4914F6CDD1D)
    mask = len(index.cells) - 1
    cell = digest & mask
    while index.cells[cell]:
        if index.cells[cell] >> 32 == digest >> 32:
            slot = (index.cells[cell] & _LOW) - 1
            if (
                index.keys[slot, 0] == source
                and index.keys[slot, 1] == target
                and index.keys[slot, 2] == relation
            ):
                break
        cell = (cell + 1) & mask
    return cell, digest


@kernel
def find_pair(index: PairIndex, source: int, target: int, relation: int) -> int:
    """The pair's slot, or ABSENT."""
    cell, _ = _locate(index, source, target, relation)
    return (index.cells[cell] & _LOW) + ABSENT


@kernel
def intern_pair(index: PairIndex, source: int, target: int, relation: int) -> int:
    """The pair's slot, the next free one if it is new. The caller has made room."""
    cell, digest = _locate(index, source, target, relation)
    if not index.cells[cell]:
        slot = index.filled[0]
        index.keys[slot, 0], index.keys[slot, 1], index.keys[slot, 2] = source, target, relation
        index.cells[cell] = (digest >> 32 << 32) | (slot + 1)
        index.filled[0] += 1
    return (index.cells[cell] & _LOW) - 1


@kernel
def _insert_own_keys(index: PairIndex, count: int) -> None:
    for slot in range(count):
        intern_pair(index, index.keys[slot, 0], index.keys[slot, 1], index.keys[slot, 2])
