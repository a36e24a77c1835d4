"""Deals events out to the input topics, noting for the router where their order crosses topics."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from graphtide.config.settings import TopicSettings
from graphtide_schemas.event_columns import carriers
from graphtide_schemas.ordering import after_header, partition_key

_KEYS_KEPT = 10_000


class Runs:
    def __init__(self, topics: TopicSettings) -> None:
        self._topics = (topics.graph_events, topics.interactions, topics.labels)
        self._latest: dict[bytes, tuple[str, str, int]] = {}  # by key: its last topic, stream and sequence

    def split(self, events: pa.RecordBatch) -> Iterator[tuple[str, bytes, slice, Any]]:
        """Each run of rows with one topic and stream: topic, key, rows, and its first record's headers."""
        streams = events["stream"].dictionary_encode()
        names, codes = streams.dictionary.to_pylist(), streams.indices.to_numpy()
        topics, sequences = carriers(events), events["sequence"].to_numpy()
        starts = np.diff(codes * len(self._topics) + topics, prepend=-1).nonzero()[0]
        for start, end in pairwise([*starts.tolist(), len(events)]):
            topic, stream = self._topics[topics[start]], names[codes[start]]
            key = partition_key(stream)
            before = self._latest.pop(key, None)
            self._latest[key] = (topic, stream, int(sequences[end - 1]))
            headers = after_header(*before[1:]) if before and before[0] != topic else None
            yield topic, key, slice(start, end), headers
        while len(self._latest) > _KEYS_KEPT:
            del self._latest[next(iter(self._latest))]
