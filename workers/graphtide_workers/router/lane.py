"""One input partition in a router: decoded rows in offset order, and the refusals among them."""

from collections import deque
from typing import Any

import numpy as np
import pyarrow as pa

from graphtide_schemas.codec import decode_events, decode_query, encode
from graphtide_schemas.columns import EVENTS
from graphtide_schemas.event_ids import Fetched
from graphtide_schemas.formats import BadRecord, Framing
from graphtide_schemas.ordering import predecessor
from graphtide_schemas.records import DeadLetter
from graphtide_workers.inbox.messages import LATEST, QUERY_KIND, QUERY_LANE, ROWS, joined
from graphtide_workers.kafka.feed import Feed, Fetch

BLOCK_ROWS = 8192  # the most that pass in one transaction

# While it waits here, a row also has the record that must pass first, and the time of its fetch.
WAITING = pa.schema(
    [
        *(ROWS.field(name) for name in [*EVENTS.names, "lane", "offset", "query"]),
        ("after_stream", pa.string()),
        ("after_sequence", pa.int64()),
        ("arrived", pa.float64()),
    ]
)


class Lane:
    def __init__(self, number: int, topic: str, feed: Feed, framing: Framing) -> None:
        self.number = number
        self.topic = topic
        self.feed = feed
        self.rows = pa.RecordBatch.from_pylist([], WAITING)
        self.heard = 0.0
        self._framing = framing
        self._refused: deque[DeadLetter] = deque()
        self._position = feed.fetch_from
        self._log_end = LATEST

    @property
    def has_backlog(self) -> bool:
        """Whether the broker holds more than has been read. Until it has said, assume so."""
        return self._position < self._log_end

    @property
    def offset(self) -> int:
        """Of the first record that has not passed."""
        return self.rows["offset"][0].as_py() if len(self.rows) else self._position

    @property
    def lag(self) -> int:
        return max(0, self._log_end - self.offset) if self.heard else 0

    @property
    def is_full(self) -> bool:
        return len(self.rows) + len(self._refused) > BLOCK_ROWS

    def fill(self, reached: int) -> None:
        """Decode what has been fetched, unless full. A query with no time is due just after `reached`."""
        if not self.is_full and (fetch := self.feed.take()):
            if fetch.records:
                is_queries = self.number == QUERY_LANE
                columns = self._queries(fetch, reached) if is_queries else self._events(fetch)
                self.rows = joined([self.rows, self._as_waiting(columns, fetch)])
            self._position, self._log_end, self.heard = fetch.end, fetch.log_end, fetch.heard

    def advance(self, count: int) -> list[DeadLetter]:
        """Let the first rows go, and return the refusals that the offset has now passed."""
        self.rows = self.rows.slice(count)
        passed, offset = [], self.offset
        while self._refused and self._refused[0].offset < offset:
            passed.append(self._refused.popleft())
        return passed

    def _events(self, fetch: Fetch) -> dict[str, Any]:
        records = fetch.records
        offsets = _offsets(records)
        origin = Fetched(fetch.topic, fetch.partition, offsets)
        events, positions, refused = decode_events([each.value for each in records], origin, self._framing)
        for position, reason in refused:
            self._refuse(fetch, records[position], reason)
        columns = dict(zip(EVENTS.names, events.columns, strict=True))
        return {**columns, **_predecessors(records, positions), "offset": offsets[positions]}

    def _queries(self, fetch: Fetch, reached: int) -> dict[str, Any]:
        columns: dict[str, list[Any]] = {"time": [], "offset": [], "query": []}
        for record in fetch.records:
            try:
                query = decode_query(record.value, self._framing)
            except BadRecord as error:
                self._refuse(fetch, record, str(error))
                continue
            columns["time"].append(reached + 1 if query.time is None else query.time)
            columns["offset"].append(record.offset)
            columns["query"].append(encode(query))
        return {**columns, "kind": np.full(len(columns["offset"]), QUERY_KIND, np.int8)}

    def _refuse(self, fetch: Fetch, record: Any, reason: str) -> None:
        letter = DeadLetter(fetch.topic, fetch.partition, record.offset, reason, record.key, record.value)
        self._refused.append(letter)

    def _as_waiting(self, columns: dict[str, Any], fetch: Fetch) -> pa.RecordBatch:
        count = len(columns["offset"])
        columns |= {"lane": np.full(count, self.number, np.int8), "arrived": np.full(count, fetch.heard)}
        arrays = [
            columns[each.name] if each.name in columns else pa.nulls(count, each.type) for each in WAITING
        ]
        return pa.RecordBatch.from_arrays(arrays, schema=WAITING)


def _offsets(records: list[Any]) -> np.ndarray:
    first, last = records[0].offset, records[-1].offset
    if last - first == len(records) - 1:
        return np.arange(first, last + 1)
    return np.array([record.offset for record in records])


def _predecessors(records: list[Any], positions: np.ndarray) -> dict[str, pa.Array]:
    headers = [record.headers for record in records]
    if not any(headers):
        return {}
    streams, sequences = zip(*((each and predecessor(each)) or (None, None) for each in headers), strict=True)
    return {
        "after_stream": pa.array(streams, pa.string()).take(positions),
        "after_sequence": pa.array(sequences, pa.int64()).take(positions),
    }
