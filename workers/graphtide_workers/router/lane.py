"""One input partition in a router: decoded rows in offset order, and the refusals among them."""

from collections import deque
from typing import Any

import numpy as np
import pyarrow as pa

from graphtide.features.numbers import read_numbers
from graphtide_schemas.codec import decode_events, decode_query, encode
from graphtide_schemas.columns import EVENTS
from graphtide_schemas.event_ids import Fetched, with_event_ids
from graphtide_schemas.formats import BadRecord, Framing
from graphtide_schemas.headers import Headers, header_refusal, is_history
from graphtide_schemas.ordering import predecessor
from graphtide_schemas.records import DeadLetter
from graphtide_schemas.validation import Sifted
from graphtide_workers.inbox.due import DueQueue
from graphtide_workers.inbox.messages import LATEST, QUERY_KIND, QUERY_LANE, ROWS, joined
from graphtide_workers.kafka.batches import LARGEST_RECORD_BYTES, Salvaged
from graphtide_workers.kafka.feed import Feed, Fetch
from graphtide_workers.kafka.limits import MOST_BYTES
from graphtide_workers.runtime.isolation import isolate

BLOCK_ROWS = 8192  # the most that pass in one transaction
_REFUSED_BYTES = 8 << 20
_QUERIES_AT_ONCE = 128  # they are decoded one by one, while events wait

# While it waits here, a row also has the record that must pass first, and the time of its fetch.
WAITING = pa.schema(
    [
        *(ROWS.field(name) for name in [*EVENTS.names, "lane", "offset", "query"]),
        ("after_stream", pa.string()),
        ("after_sequence", pa.int64()),
        ("history", pa.bool_()),  # null counts as false
        ("arrived", pa.float64()),
        ("has_time", pa.bool_()),  # of a query
    ]
)


class Lane:
    def __init__(self, number: int, topic: str, feed: Feed, framing: Framing) -> None:
        self.declared_numbers: tuple[str, ...] = ()  # the attributes that the ontology declares as such
        self.number = number
        self.topic = topic
        self.feed = feed
        self.heard = 0.0
        # Queries may be about any time, so those that have passed say nothing of the next.
        self.queue = DueQueue(WAITING, 0, _QUERIES_AT_ONCE) if number == QUERY_LANE else DueQueue(WAITING)
        self._framing = framing
        self._refused: deque[DeadLetter] = deque()
        self._refused_bytes = 0
        self._undecoded: Fetch | None = None
        self._position = feed.fetch_from
        self._log_end = LATEST

    @property
    def rows(self) -> pa.RecordBatch:
        return self.queue.rows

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
        return self.queue.is_full or len(self._refused) > BLOCK_ROWS or self._refused_bytes > _REFUSED_BYTES

    @property
    def settled(self) -> int:
        """How many of its first rows may pass."""
        return self.queue.settled(self.has_backlog and (self.queue.is_full or not self.is_full))

    def fill(self, reached: int) -> None:
        """Decode what has been fetched, unless full. A query with no time is due just after `reached`."""
        while not self.is_full and (fetch := self._undecoded or self.feed.take()):
            self._undecoded = None
            if self.number == QUERY_LANE and (later := fetch.records[_QUERIES_AT_ONCE:]):
                self._undecoded = fetch._replace(records=later, start=later[0].offset)
                fetch = fetch._replace(records=fetch.records[:_QUERIES_AT_ONCE], end=later[0].offset)
            self.add(fetch, reached)

    def add_mapped(self, fetch: Fetch, mapped: Sifted) -> None:
        """For a source, whose mapping has made these events of the records."""
        for position, reason in mapped.refused:
            self._refuse(_dead_letter(fetch, fetch.records[position], reason))
        if len(mapped.events):
            offsets = _offsets(fetch.records)[mapped.positions]
            events = with_event_ids(mapped.events, Fetched(fetch.topic, fetch.partition, offsets))
            columns = dict(zip(EVENTS.names, events.columns, strict=True))
            self.queue.add(self._as_waiting(columns | {"offset": offsets}, fetch))
        self._reach(fetch)

    def add(self, fetch: Fetch, reached: int) -> None:
        decoded: list[pa.RecordBatch] = []
        refused: dict[int, str] = {}

        def decode(start: int, end: int) -> None:
            part = fetch._replace(records=fetch.records[start:end])
            columns, reasons = (
                self._queries(part, reached) if self.number == QUERY_LANE else self._events(part)
            )
            decoded.append(self._as_waiting(columns, fetch))
            refused.update((start + position, reason) for position, reason in reasons)

        if fetch.records:
            for position, failure in isolate(decode, 0, len(fetch.records)).items():
                refused[position] = str(failure)
        for position, reason in sorted(refused.items()):
            self._refuse(_dead_letter(fetch, fetch.records[position], reason))
        if decoded:
            self.queue.add(joined(decoded))
        self._reach(fetch)

    def _reach(self, fetch: Fetch) -> None:
        self._position = fetch.end
        self._log_end = fetch.log_end
        self.heard = fetch.heard

    def resume(self, partition: int, feed: Feed) -> None:
        """Go on from a later offset, as the records before it have expired. One dead letter tells of them."""
        reason = (
            f"the records at offsets {self._position} to {feed.fetch_from - 1} expired before they were read"
        )
        self._refuse(DeadLetter(self.topic, partition, self._position, reason))
        self.feed = feed
        self._position = feed.fetch_from

    def advance(self, count: int) -> list[DeadLetter]:
        """Let the first rows go, and return the refusals that the offset has now passed."""
        self.queue.take(count)
        passed, offset = [], self.offset
        while self._refused and self._refused[0].offset < offset:
            passed.append(self._refused.popleft())
        self._refused_bytes -= sum(map(_size, passed))
        return passed

    def _events(self, fetch: Fetch) -> tuple[dict[str, Any], list[tuple[int, str]]]:
        records = fetch.records
        offsets = _offsets(records)
        origin = Fetched(fetch.topic, fetch.partition, offsets)
        events, positions, refused = decode_events([each.value for each in records], origin, self._framing)
        refused = [(at, header_refusal(records[at].headers or ()) or reason) for at, reason in refused]
        events, unreadable = read_numbers(events, self.declared_numbers)
        if unreadable:
            refused = sorted(
                [*refused, *((int(positions[row]), reason) for row, reason in unreadable.items())]
            )
            kept = np.setdiff1d(np.arange(len(events)), list(unreadable))
            events = events.take(kept)
            positions = positions[kept]
        columns = dict(zip(EVENTS.names, events.columns, strict=True))
        return {**columns, **_header_columns(records, positions), "offset": offsets[positions]}, refused

    def _queries(self, fetch: Fetch, reached: int) -> tuple[dict[str, Any], list[tuple[int, str]]]:
        columns: dict[str, list[Any]] = {"time": [], "offset": [], "query": [], "has_time": []}
        refused = []
        for position, record in enumerate(fetch.records):
            try:
                query = decode_query(record.value, self._framing)
            except BadRecord as error:
                refused.append((position, str(error)))
                continue
            columns["time"].append(reached + 1 if query.time is None else query.time)
            columns["offset"].append(record.offset)
            columns["query"].append(encode(query))
            columns["has_time"].append(query.time is not None)
        return {**columns, "kind": np.full(len(columns["offset"]), QUERY_KIND, np.int8)}, refused

    def _refuse(self, letter: DeadLetter) -> None:
        self._refused.append(letter)
        self._refused_bytes += _size(letter)

    def _as_waiting(self, columns: dict[str, Any], fetch: Fetch) -> pa.RecordBatch:
        count = len(columns["offset"])
        columns |= {"lane": np.full(count, self.number, np.int8), "arrived": np.full(count, fetch.heard)}
        arrays = [
            columns[each.name] if each.name in columns else pa.nulls(count, each.type) for each in WAITING
        ]
        return pa.RecordBatch.from_arrays(arrays, schema=WAITING)


def _dead_letter(fetch: Fetch, record: Any, reason: str) -> DeadLetter:
    omitted = record.omitted_bytes if isinstance(record, Salvaged) else 0
    if omitted:
        reason = f"the record has more than {LARGEST_RECORD_BYTES:,} bytes"
    letter = DeadLetter(
        fetch.topic, fetch.partition, record.offset, reason, record.key, record.value, omitted
    )
    return letter.cut_to(MOST_BYTES) if _size(letter) > MOST_BYTES else letter


def _size(letter: DeadLetter) -> int:
    return len(letter.key or b"") + len(letter.value or b"")


def _offsets(records: list[Any]) -> np.ndarray:
    first, last = records[0].offset, records[-1].offset
    if last - first == len(records) - 1:
        return np.arange(first, last + 1)
    return np.array([record.offset for record in records])


def _header_columns(records: list[Any], positions: np.ndarray) -> dict[str, pa.Array]:
    headers = [record.headers for record in records]
    if not any(headers):
        return {}
    distinct: dict[Headers, int] = {}  # a run of records has the same, and each is read once
    codes = np.array([distinct.setdefault(tuple(each or ()), len(distinct)) for each in headers])[positions]
    streams, sequences = zip(*(predecessor(each) or (None, None) for each in distinct), strict=True)
    return {
        "after_stream": pa.array(streams, pa.string()).take(codes),
        "after_sequence": pa.array(sequences, pa.int64()).take(codes),
        "history": pa.array(list(map(is_history, distinct))).take(codes),
    }
