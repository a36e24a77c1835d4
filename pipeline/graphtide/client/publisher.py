"""Sends graph events, interactions and labels."""

import threading
import time
from collections.abc import Iterable
from multiprocessing.util import Finalize
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from graphtide.client.connection import as_settings, require_topics
from graphtide.client.forking import PerProcess
from graphtide.client.registry import framing_for
from graphtide.client.runs import Runs
from graphtide.client.sending import DeliveryError, Sender
from graphtide.client.verdicts import verdict_label
from graphtide.config.settings import Settings
from graphtide_schemas.codec import decode_events, encode_events
from graphtide_schemas.columns import EVENTS
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.event_rows import EventRows
from graphtide_schemas.formats import GRAPH_EVENT, INTERACTION, LABEL, BadRecord, Framing
from graphtide_schemas.headers import HISTORY_HEADER
from graphtide_schemas.records import Event
from graphtide_schemas.streams import new_publisher_stream
from graphtide_schemas.times import Time
from graphtide_schemas.validation import MAX_RECORD_BYTES, refusals, size_refusal

_GATHER_RECORDS = 2048
_GATHER_SECONDS = 0.01
_CLOSED = "The publisher is closed"


class RefusedRecords(BadRecord):
    """`refused` has each invalid record and its reason. The records round them were sent."""

    def __init__(self, refused: list[tuple[Event, str]]) -> None:
        record, reason = refused[0]
        more = f" (and {len(refused) - 1:,} more)" if len(refused) > 1 else ""
        super().__init__(f"{reason}: {record!r:.300}{more}")
        self.refused = refused


class RefusedRow(BadRecord):
    """No row of its batch was sent."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(f"row {row}: {reason}")
        self.row, self.reason = row, reason


class Publisher:
    """Keeps the order of its records, across threads and topics, and numbers them so that none counts twice.

    `settings` may be the bootstrap servers. With `history`, records build state and yield no predictions.
    Closing flushes, and so does the program's exit. A forked process goes on with a stream of its own.
    """

    def __init__(self, settings: Settings | str | None = None, *, history: bool = False) -> None:
        settings = as_settings(settings)
        require_topics(
            settings, settings.topics.graph_events, settings.topics.interactions, settings.topics.labels
        )
        self._framing = framing = framing_for(settings)
        for schema in (GRAPH_EVENT, INTERACTION, LABEL):
            framing.header(schema)  # looks it up now, so that a later registry outage stops nothing
        self._closed = False
        self._outbox = PerProcess(lambda: _Outbox(settings, framing, history))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            self.close()
        except DeliveryError as later:
            if isinstance(error, DeliveryError):  # or the caller would resend only the later ones
                raise DeliveryError(error.cause, error.undelivered + later.undelivered) from None
            raise

    @property
    def stream(self) -> str:
        return (self._outbox.existing() or self._open()).stream

    def publish(self, record: Event) -> None:
        """Send one record.

        Records that come within 10 ms of each other are checked and encoded together. So RefusedRecords, like
        DeliveryError, may be about an earlier record; it is raised by `flush` or `close` at the latest.
        """
        self._open().add(record)

    def publish_batch(self, events: pa.RecordBatch) -> None:
        """Send a batch of `graphtide_schemas.columns.EVENTS`: all of it or, if a row is invalid, none."""
        if not events.schema.equals(EVENTS):
            raise BadRecord("the batch's schema is not graphtide_schemas.columns.EVENTS")
        self._open().add_batch(events)

    def verdict(self, event_id: str, verdict: str | None, *, time: Time | None = None) -> None:
        """Tell the anomaly score that an event was an "attack" or "benign". None withdraws the verdict."""
        self.publish(verdict_label(event_id, verdict, time))

    def resend(self, undelivered: Iterable[tuple[str, bytes | None]]) -> None:
        """Send a DeliveryError's records again, from any publisher. They keep their ids and count once."""
        events, _, refused = decode_events([value for _, value in undelivered], framing=self._framing)
        if refused:
            raise RefusedRow(*refused[0])
        self.publish_batch(events)

    def flush(self) -> None:
        """Return when Kafka has confirmed every record so far."""
        if outbox := self._outbox.existing():
            outbox.flush()

    def close(self) -> None:
        self._closed = True
        if outbox := self._outbox.existing():
            outbox.close()

    def _open(self) -> "_Outbox":
        if self._closed:
            raise GraphtideError(_CLOSED)
        return self._outbox.get()


class _Outbox:
    """One process's stream, its connection, and the records that it has not sent yet."""

    def __init__(self, settings: Settings, framing: Framing, history: bool) -> None:
        self.stream = new_publisher_stream()
        self._sequence = 0
        self._framing = framing
        self._runs = Runs(settings.topics)
        self._sender = Sender(settings, [(HISTORY_HEADER, b"")] if history else [])
        self._lock = threading.Lock()
        self._gathered = EventRows()
        self._refused: list[tuple[Event, str]] = []
        self._last_sent = 0.0
        self._closed = False
        self._has_gathered = threading.Event()
        threading.Thread(target=self._send_leftovers, name="graphtide-publisher", daemon=True).start()
        # Unlike atexit, this also runs when a child of multiprocessing ends, and only in its own process.
        self._at_exit = Finalize(None, self.close, exitpriority=0)

    def add(self, record: Event) -> None:
        with self._lock:
            self._check_open()
            self._gathered.append(record)
            count = len(self._gathered.records)
            if count == 1 and time.monotonic() - self._last_sent < _GATHER_SECONDS:
                self._has_gathered.set()
            elif count in (1, _GATHER_RECORDS):
                self._send_gathered()
            self._raise_problems()

    def add_batch(self, events: pa.RecordBatch) -> None:
        with self._lock:
            self._check_open()
            self._send_gathered()
            if refused := refusals(events) or self._send(events):
                raise RefusedRow(*refused[0])
            self._raise_problems()

    def flush(self) -> None:
        with self._lock:
            if not self._closed:
                self._send_gathered()
                self._sender.wait()
            self._raise_problems()

    def close(self) -> None:
        self._at_exit.cancel()
        with self._lock:
            if not self._closed:
                self._closed = True
                self._has_gathered.set()
                with self._sender:
                    self._send_gathered()
                    self._sender.wait()
            self._raise_problems()

    def _check_open(self) -> None:
        if self._closed:
            raise GraphtideError(_CLOSED)

    def _raise_problems(self) -> None:
        """Undelivered records come first: were this the last call, they would be lost without a word."""
        self._sender.raise_failures()
        if refused := self._refused:
            self._refused = []
            raise RefusedRecords(refused)

    def _send_leftovers(self) -> None:
        """The end of a burst must not wait for the next call."""
        while self._has_gathered.wait() and not self._closed:
            time.sleep(_GATHER_SECONDS)
            with self._lock:
                if not self._closed:
                    self._has_gathered.clear()
                    self._send_gathered()

    def _send_gathered(self) -> None:
        gathered, self._gathered = self._gathered, EventRows()
        if not gathered.records:
            return
        sifted = gathered.finish()
        while oversized := self._send(sifted.events):
            sifted = sifted.without(oversized)
        self._refused += [(gathered.records[place], reason) for place, reason in sifted.refused]
        self._last_sent = time.monotonic()

    def _send(self, events: pa.RecordBatch) -> list[tuple[int, str]]:
        """Send valid events, or nothing if some are too large: then return those, and use up no number."""
        unnumbered = events["stream"].null_count
        if unnumbered:
            events = self._numbered(events)
        values = encode_events(events, self._framing)
        if max(map(len, values), default=0) > MAX_RECORD_BYTES:
            return [(row, reason) for row, value in enumerate(values) if (reason := size_refusal(value))]
        self._sequence += unnumbered
        for topic, key, rows, headers in self._runs.split(events):
            self._sender.send(topic, key, values[rows], headers)
        self._sender.poll()
        return []

    def _numbered(self, events: pa.RecordBatch) -> pa.RecordBatch:
        """Rows that bring their own origin, as a file's do, keep it."""
        numbers = events["stream"].is_null().to_numpy(zero_copy_only=False).cumsum() + (self._sequence - 1)
        for name, own in (("stream", pa.scalar(self.stream, pa.string())), ("sequence", pa.array(numbers))):
            events = events.set_column(EVENTS.get_field_index(name), name, pc.coalesce(events[name], own))
        return events
