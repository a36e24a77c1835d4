"""Records in the order of their arrival, found by a 64-bit key."""

from typing import Any

import numpy as np

from graphtide.compiled.kernels import grown, kernel

_FEWEST_SLOTS = 1024


class Table:
    """`records` has a field `key`, which is a hash, and its first `count` are in use.

    `slots` is an open-addressing index that is at most half full. A slot has 0, or 1 plus the position of
    the latest record with its key. Kernels append records and fill slots, after `reserve`.
    """

    def __init__(self, records: np.ndarray) -> None:
        self.records = records
        self.count = len(records)
        self._index(self.count)

    @property
    def used(self) -> np.ndarray:
        return self.records[: self.count]

    def reserve(self, more: int) -> None:
        self.records = grown(self.records, self.count + more)
        if 2 * (self.count + more) > len(self.slots):
            self._index(self.count + more)

    def _index(self, room: int) -> None:
        self.slots = np.zeros(max(_FEWEST_SLOTS, 2 << room.bit_length()), np.int32)
        _fill(self.slots, self.records, self.count)


@kernel
def slot_of(slots: Any, records: Any, key: Any) -> int:
    """The slot that has the key, else the empty one where it belongs."""
    mask = len(slots) - 1
    slot = np.int64(key & np.uint64(mask))
    while slots[slot] and records[slots[slot] - 1].key != key:
        slot = (slot + 1) & mask
    return int(slot)


@kernel
def _fill(slots: Any, records: Any, count: int) -> None:
    for position in range(count):
        slots[slot_of(slots, records, records[position].key)] = position + 1
