"""All that snapshots up to 0.2.0 say of resends: each stream's highest sequence in each input topic."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from graphtide.compiled.hashing import hashes
from graphtide.store.chunks import Arrays
from graphtide_workers.inbox.messages import EARLIEST


class Marks:
    """`keys` are sorted, each a stream's hash plus a lane. `until` is the last event time that they cover."""

    def __init__(self, keys: np.ndarray, sequences: np.ndarray, until: int) -> None:
        self._keys, which = np.unique(keys.astype(np.uint64), return_inverse=True)
        self._sequences = np.zeros(len(self._keys), np.int64)
        np.maximum.at(self._sequences, which, sequences.astype(np.int64))
        self.until = until

    def __len__(self) -> int:
        return len(self._keys)

    @classmethod
    def named(cls, marks: Mapping[str, int], until: int = EARLIEST) -> Self:
        """`marks` has the sequence for each "ROUTER LANE STREAM"."""
        parts = [name.split(" ", 2) for name in marks]
        lanes = np.array([int(lane) for _, lane, _ in parts], np.uint64)
        streams = hashes(pa.array([stream for _, _, stream in parts], pa.string()))
        return cls(streams + lanes, np.array(list(marks.values())), until)

    def cover(self, streams: np.ndarray, lanes: np.ndarray, sequences: np.ndarray) -> np.ndarray:
        keys = streams + lanes.astype(np.uint64)
        at = self._keys.searchsorted(keys) % len(self)
        return (self._keys[at] == keys) & (sequences <= self._sequences[at])

    def snapshot(self) -> Arrays:
        return {"keys": self._keys, "sequences": self._sequences, "until": np.array([self.until])}

    @classmethod
    def restored(cls, arrays: Arrays) -> Self:
        return cls(arrays["keys"], arrays["sequences"], int(arrays["until"][0]))

    @classmethod
    def merged(cls, shards: Sequence["Marks"]) -> Self:
        keys = np.concatenate([shard._keys for shard in shards])
        sequences = np.concatenate([shard._sequences for shard in shards])
        return cls(keys, sequences, max(shard.until for shard in shards))
