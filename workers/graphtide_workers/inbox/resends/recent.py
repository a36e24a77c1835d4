"""The fingerprints of each input partition's latest records.

The horizon counts offsets, which every shard reads alike, whatever share of the records it gets.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from graphtide.compiled.kernels import grown, kernel
from graphtide.store.chunks import Arrays
from graphtide_workers.inbox.resends.table import Table, slot_of

HORIZON = 1_000_000

_RECORD = np.dtype([("key", np.uint64), ("offset", np.int64), ("partition", np.int32)])
_FEWEST_TO_SWEEP = 1 << 16


class Recent:
    def __init__(self, records: np.ndarray | None = None, reached: np.ndarray | None = None) -> None:
        self._table = Table(np.zeros(0, _RECORD) if records is None else records)
        self._reached = np.zeros(0, np.int64) if reached is None else reached  # by partition: the last offset
        self._sweep_at = 2 * max(self._table.count, _FEWEST_TO_SWEEP)

    def see(self, fingerprints: np.ndarray, partitions: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Remember these records. Returns which of them repeat one within the horizon."""
        if self._table.count > self._sweep_at:
            self._table = Table(self._live())
            self._sweep_at = 3 * max(self._table.count, _FEWEST_TO_SWEEP) // 2
        table = self._table
        table.reserve(len(fingerprints))
        self._reached = grown(self._reached, int(partitions.max()) + 1)
        added = table.records[table.count : table.count + len(fingerprints)]
        added["key"] = fingerprints
        added["offset"] = offsets
        added["partition"] = partitions
        repeats = np.zeros(len(added), bool)
        _index(table.slots, table.records, table.count, self._reached, HORIZON, repeats)
        table.count += len(added)
        return repeats

    def snapshot(self) -> Arrays:
        return {"records": self._live().view(np.uint8), "reached": np.trim_zeros(self._reached, "b").copy()}

    @classmethod
    def restored(cls, arrays: Arrays) -> Self:
        return cls(arrays["records"].view(_RECORD).copy(), arrays["reached"].copy())

    @classmethod
    def merged(cls, shards: Sequence["Recent"]) -> Self:
        size = max(len(shard._reached) for shard in shards)
        reached = np.max([grown(shard._reached, size)[:size] for shard in shards], axis=0)
        records = np.concatenate([shard._live() for shard in shards])
        records = records[np.lexsort((records["partition"], records["offset"]))]
        is_first = np.ones(len(records), bool)
        is_first[1:] = records[1:] != records[:-1]
        return cls(records[is_first], reached)

    def _live(self) -> np.ndarray:
        live = np.empty_like(self._table.used)
        return live[: _copy_live(self._table.used, self._reached, HORIZON, live)]


@kernel
def _is_live(record: Any, reached: Any, horizon: int) -> bool:
    return 0 <= reached[record.partition] - record.offset <= horizon


@kernel
def _index(slots: Any, records: Any, first: int, reached: Any, horizon: int, repeats: Any) -> None:
    for row in range(len(repeats)):
        record = records[first + row]
        reached[record.partition] = record.offset
        slot = slot_of(slots, records, record.key)
        repeats[row] = slots[slot] > 0 and _is_live(records[slots[slot] - 1], reached, horizon)
        slots[slot] = first + row + 1


@kernel
def _copy_live(records: Any, reached: Any, horizon: int, live: Any) -> int:
    count = 0
    for position in range(len(records)):
        if _is_live(records[position], reached, horizon):
            live[count] = records[position]
            count += 1
    return count
