"""The hand-over between Faust, which fetches, and the thread that works on a partition."""

from threading import Event, Lock
from typing import Any, NamedTuple

from graphtide_schemas.errors import GraphtideError

# Not a count of fetches: a few small ones would fill a feed, and a full feed delays every partition's next.
_BYTES_AHEAD = 1 << 20
_RECORD_OVERHEAD = 64


class LogExpired(GraphtideError):
    def __init__(self, topic: str, partition: int, offset: int) -> None:
        super().__init__(
            f"{topic} partition {partition} no longer holds offset {offset}, which is needed to go on: "
            "it has expired or was deleted. Nothing was skipped. "
            "To make new state from what the input topics still hold, run: graphtide rebuild"
        )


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
    """One partition's records, in order and without a gap. Fetches that wait here are joined into one."""

    def __init__(self, position: int, arrival: Event) -> None:
        self.fetch_from = position  # moved by the fetcher
        self.heard = 0.0
        self._delivered = position
        self._waiting: Fetch | None = None
        self._bytes = 0
        self._arrival = arrival
        self._lock = Lock()

    @property
    def has_room(self) -> bool:
        return self._bytes < _BYTES_AHEAD

    def deliver(self, fetch: Fetch) -> None:
        """Faust drops batches in a rebalance. The next one then does not fit, and the fetcher goes back."""
        with self._lock:
            if fetch.start != self._delivered:
                self.fetch_from = self._delivered
                return
            self._bytes += sum(_RECORD_OVERHEAD + len(record.value or b"") for record in fetch.records)
            if waiting := self._waiting:
                fetch = fetch._replace(records=waiting.records + fetch.records, start=waiting.start)
            self._waiting, self._delivered, self.heard = fetch, fetch.end, fetch.heard
        self._arrival.set()

    def take(self) -> Fetch | None:
        with self._lock:
            fetch, self._waiting, self._bytes = self._waiting, None, 0
            return fetch


Feeds = dict[tuple[str, int], Feed]  # by topic and partition
