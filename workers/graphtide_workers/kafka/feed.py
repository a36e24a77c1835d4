"""The hand-over between Faust, which fetches, and the thread that works on a partition."""

from collections import deque
from collections.abc import Iterator
from threading import Event, Lock
from typing import Any, NamedTuple

from graphtide_schemas.errors import GraphtideError
from graphtide_workers.kafka.batches import Part, parts

# Not a count of fetches: a few small ones would fill a feed, and a full feed delays every partition's next.
_BYTES_AHEAD = 1 << 20
_BYTES_TAKEN = 4 << 20  # at a time, decompressed
_RECORD_OVERHEAD = 64


class LogExpired(GraphtideError):
    def __init__(self, topic: str, partition: int, offset: int) -> None:
        super().__init__(
            f"{topic} partition {partition} no longer holds offset {offset}, which is needed to go on: "
            "it has expired or was deleted. Nothing was skipped. "
            "To go on from the snapshots without it, run: graphtide reshard --allow-expired"
        )


class Delivery(NamedTuple):
    """A `Fetch` as the broker sent it."""

    topic: str
    partition: int
    batches: list[bytes]
    start: int
    end: int
    log_end: int
    heard: float


class Fetch(NamedTuple):
    """All the committed records from offset `start` up to `end`. With none, it still tells of progress."""

    topic: str
    partition: int
    records: list[Any]  # each has an offset, a key and a value
    start: int
    end: int
    log_end: int
    heard: float  # when the broker said so, in seconds since 1970


class Feed:
    """One partition's records, in order and without a gap.

    They wait here compressed. The thread that takes them decompresses a bounded amount each time.
    """

    def __init__(self, position: int, arrival: Event) -> None:
        self.fetch_from = position  # moved by the fetcher
        self.heard = 0.0
        self._taken = position
        self._delivered = position
        self._latest: Delivery | None = None  # None once all that it brought has been taken
        self._batches: deque[bytes] = deque()
        self._bytes = 0
        self._parts: Iterator[Part] = iter(())  # the rest of the batch that is being read
        self._expired: LogExpired | None = None
        self._arrival = arrival
        self._lock = Lock()

    @property
    def has_room(self) -> bool:
        return self._bytes < _BYTES_AHEAD and not self._expired

    def deliver(self, delivery: Delivery) -> None:
        """Faust drops some in a rebalance. The next one then does not fit, and the fetcher goes back."""
        with self._lock:
            if delivery.start != self._delivered:
                self.fetch_from = self._delivered
                return
            self._batches += delivery.batches
            self._bytes += sum(map(len, delivery.batches))
            self._latest = delivery._replace(batches=[])
            self._delivered = delivery.end
            self.heard = delivery.heard
        self._arrival.set()

    def expire(self, error: LogExpired) -> None:
        """`take` will raise it, after the records that came in time."""
        self._expired = error
        self._arrival.set()

    def take(self) -> Fetch | None:
        records: list[Any] = []
        size = 0
        while size < _BYTES_TAKEN:
            if part := next(self._parts, None):
                records += _from_offset(part.records, self._taken)
                size += part.size + _RECORD_OVERHEAD * len(part.records)
                continue
            with self._lock:
                if not self._batches:
                    return self._take_the_rest(records)
                batch = self._batches.popleft()
                self._bytes -= len(batch)
            self._parts = parts(batch)
        self._arrival.set()  # there is more
        return self._fetch(records, records[-1].offset + 1 if records else self._taken)

    def _take_the_rest(self, records: list[Any]) -> Fetch | None:
        if self._latest is None:
            if self._expired:
                raise self._expired
            return None
        fetch = self._fetch(records, self._latest.end)
        self._latest = None
        return fetch

    def _fetch(self, records: list[Any], end: int) -> Fetch:
        latest, start = self._latest, self._taken
        assert latest is not None
        self._taken = end
        return Fetch(latest.topic, latest.partition, records, start, end, latest.log_end, latest.heard)


def _from_offset(records: list[Any], offset: int) -> list[Any]:
    """A broker sends the whole batch that an offset lies in."""
    if records and records[0].offset < offset:
        return [record for record in records if record.offset >= offset]
    return records


Feeds = dict[tuple[str, int], Feed]  # by topic and partition
