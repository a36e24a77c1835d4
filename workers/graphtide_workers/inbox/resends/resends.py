"""A resend is a record with the fingerprint of an earlier one. Only hashes are kept, never ids.

All copies of an event have the same participants, so they go to the same shards, and each shard drops them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.compiled.hashing import combined, event_hashes, hashes
from graphtide.store.chunks import Arrays, nested, part_of
from graphtide_schemas.event_ids import origin_ids
from graphtide_schemas.streams import FILE_ROW_BITS, file_stream, is_digest, is_publisher_stream
from graphtide_workers.inbox.messages import QUERY_LANE
from graphtide_workers.inbox.resends.marks import Marks
from graphtide_workers.inbox.resends.pages import Pages
from graphtide_workers.inbox.resends.recent import Recent

_LANES = 128  # all that an int8 can number


class _Origins(NamedTuple):
    """Where rows stand in their streams. For all but files, `whole` is `stream` and `rank` is `position`."""

    stream: np.ndarray  # the hash of a name that a file keeps as it grows
    position: np.ndarray  # in the file
    whole: np.ndarray  # the hash of a file's digest
    rank: np.ndarray  # in time order
    is_file: np.ndarray
    has_digest: np.ndarray  # also true for the files that 0.2.0 published


@dataclass
class Resends:
    """`recent` knows any record within the horizon. The pages know whole streams that come again later.

    Files have pages of their own, so that live traffic never displaces them. `digests` knows a file whose
    rows have other ids than before, because they are in another order or were first published by 0.2.0.
    """

    recent: Recent = field(default_factory=Recent)
    streams: Pages = field(default_factory=lambda: Pages(8_000_000, bits=32))
    files: Pages = field(default_factory=lambda: Pages(64_000_000, bits=32))
    digests: Pages = field(default_factory=lambda: Pages(512_000_000, bits=1))
    marks: Marks = field(default_factory=lambda: Marks.named({}))

    def drop(self, router: int, rows: pa.RecordBatch) -> pa.RecordBatch:
        """The rows of one router's block that are new. A query is always new."""
        is_event = rows["lane"].to_numpy() != QUERY_LANE
        if not is_event.any():
            return rows
        repeats = np.zeros(len(rows), bool)
        repeats[is_event] = self._see(router, rows if is_event.all() else rows.filter(is_event))
        return rows.filter(~repeats) if repeats.any() else rows

    def snapshot(self) -> Arrays:
        return nested(**{name: part.snapshot() for name, part in vars(self).items()})

    @classmethod
    def restore(cls, arrays: Arrays) -> Self:
        return cls(**{name: part.restored(part_of(arrays, name)) for name, part in vars(cls()).items()})

    @classmethod
    def merged(cls, shards: Sequence["Resends"]) -> Self:
        """One that remembers all that these do. It suits any shard of any new layout."""
        parts = vars(cls()).items()
        return cls(**{name: part.merged([getattr(each, name) for each in shards]) for name, part in parts})

    def _see(self, router: int, events: pa.RecordBatch) -> np.ndarray:
        prints = fingerprints(events)
        lanes = events["lane"].to_numpy()
        repeats = self.recent.see(prints, lanes.astype(int) + router * _LANES, events["offset"].to_numpy())
        streams = pc.dictionary_encode(events["stream"], null_encoding="encode")
        names = streams.dictionary.to_pylist()
        # A Publisher's own stream is never sent again from its start, so the horizon is enough for it.
        lasts = np.array([name is not None and not is_publisher_stream(name) for name in names])
        if lasts.any():
            codes = streams.indices.to_numpy()
            rows = np.flatnonzero(lasts[codes])
            origins = _origins([name or "" for name in names], codes[rows], events["sequence"].take(rows))
            repeats[rows] |= self._in_pages(origins, prints[rows])
            if len(self.marks):
                is_old = origins.has_digest | (events["time"].to_numpy()[rows] <= self.marks.until)
                repeats[rows] |= is_old & self.marks.cover(origins.whole, lanes[rows], origins.rank)
        return repeats

    def _in_pages(self, origins: _Origins, prints: np.ndarray) -> np.ndarray:
        repeats = np.zeros(len(prints), bool)
        own = origins.has_digest
        repeats[own] = self.digests.see(origins.whole[own], origins.rank[own], prints[own])
        repeats &= origins.is_file  # another producer's stream may only look like a digest
        for pages, own in ((self.files, origins.is_file), (self.streams, ~origins.is_file)):
            repeats[own] |= pages.see(origins.stream[own], origins.position[own], prints[own])
        return repeats


def fingerprints(events: pa.RecordBatch) -> np.ndarray:
    """Of each event's id, time, kind, relation and participants.

    An id that was made from the stream and sequence vouches for nothing, as a producer may have restarted.
    Such an event's attributes count too.
    """
    parts = [hashes(events["event_id"]), event_hashes(events)]
    is_made = pc.equal(events["event_id"], origin_ids(events))
    if is_made.true_count:
        parts.append(hashes(events["attributes"]) * is_made.fill_null(False).to_numpy(zero_copy_only=False))
    return combined(parts)


def _origins(names: list[str], codes: np.ndarray, sequences: pa.Array) -> _Origins:
    """`codes` has each row's stream, as an index into `names`."""
    files = [file_stream(name) for name in names]
    heads = [file.head if file else name for file, name in zip(files, names, strict=True)]
    wholes = [file.digest if file else name for file, name in zip(files, names, strict=True)]
    is_file = np.array([file is not None for file in files])[codes]
    numbers = sequences.to_numpy()
    return _Origins(
        stream=hashes(pa.array(heads))[codes],
        position=np.where(is_file, numbers % (1 << FILE_ROW_BITS), numbers),
        whole=hashes(pa.array(wholes))[codes],
        rank=np.where(is_file, numbers >> FILE_ROW_BITS, numbers),
        is_file=is_file,
        has_digest=np.array([is_digest(whole) for whole in wholes])[codes],
    )
