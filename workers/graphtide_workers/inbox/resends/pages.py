"""A long memory of streams: a few bits of the fingerprint that each position last had."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from graphtide.compiled.hashing import scramble
from graphtide.compiled.kernels import kernel
from graphtide.store.chunks import Arrays
from graphtide_workers.inbox.resends.table import Table, slot_of

_WORD_BITS = 32
_PAGE_WORDS = 64
_PAGE_BITS = _PAGE_WORDS * _WORD_BITS

# `used` counts calls of `see`. A check of 0 marks a position that this shard has not seen.
_PAGE = np.dtype([("key", np.uint64), ("used", np.int64), ("checks", np.uint32, _PAGE_WORDS)])


class _Records(NamedTuple):
    streams: np.ndarray
    positions: np.ndarray
    fingerprints: np.ndarray
    bits: int
    call: int


class Pages:
    """Room for so many `positions`, in pages of neighbouring ones. The pages that were used last are kept.

    `bits` is 32, or 1 to note only that a position was seen.
    """

    def __init__(self, positions: int, bits: int, pages: np.ndarray | None = None) -> None:
        self._positions = positions
        self._bits = bits
        self._most = positions * bits // _PAGE_BITS
        self._table = Table(np.zeros(0, _PAGE) if pages is None else pages)
        self._calls = int(self._table.used["used"].max(initial=0))

    def see(self, streams: np.ndarray, positions: np.ndarray, fingerprints: np.ndarray) -> np.ndarray:
        """Remember these records. Returns which of them their stream already had at that position."""
        repeats = np.zeros(len(streams), bool)
        if not len(streams):
            return repeats
        if self._table.count > self._most + self._most // 8:
            pages = self._table.used
            self._table = Table(pages[np.argsort(pages["used"], kind="stable")[-self._most :]])
        table = self._table
        table.reserve(len(streams))
        self._calls += 1
        records = _Records(streams, positions, fingerprints, self._bits, self._calls)
        table.count = _write(table.slots, table.records, table.count, records, repeats)
        return repeats

    def snapshot(self) -> Arrays:
        return {"pages": self._table.used.view(np.uint8).copy()}

    def restored(self, arrays: Arrays) -> "Pages":
        return Pages(self._positions, self._bits, arrays["pages"].view(_PAGE).copy())

    @classmethod
    def merged(cls, shards: Sequence["Pages"]) -> Self:
        keys = np.unique(np.concatenate([shard._table.used["key"] for shard in shards]))
        pages = np.zeros(len(keys), _PAGE)
        pages["key"] = keys
        calls = max(shard._calls for shard in shards)
        merge = np.bitwise_or if shards[0]._bits == 1 else np.maximum
        for shard in shards:
            own = shard._table.used
            at = keys.searchsorted(own["key"])
            pages["used"][at] = np.maximum(pages["used"][at], own["used"] + calls - shard._calls)
            pages["checks"][at] = merge(pages["checks"][at], own["checks"])
        return cls(shards[0]._positions, shards[0]._bits, pages)


@kernel
def _write(slots: Any, pages: Any, count: int, records: Any, repeats: Any) -> int:
    """Returns the number of pages in use afterwards."""
    mask = (1 << records.bits) - 1
    for row in range(len(repeats)):
        number, place = divmod(records.positions[row], _PAGE_BITS // records.bits)
        key = scramble(records.streams[row] + np.uint64(number))
        slot = slot_of(slots, pages, key)
        if not slots[slot]:
            pages[count].key = key
            count += 1
            slots[slot] = count
        page = pages[slots[slot] - 1]
        word, shift = divmod(place * records.bits, _WORD_BITS)
        before = (np.int64(page.checks[word]) >> shift) & mask
        check = max(1, np.int64(records.fingerprints[row]) & mask)
        repeats[row] = before == check
        page.checks[word] ^= (before ^ check) << shift
        page.used = records.call
    return count
