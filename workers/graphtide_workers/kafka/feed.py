"""The hand-over between Faust, which fetches, and the thread that works on a partition."""

from collections import deque
from threading import Event, Lock
from typing import Any, NamedTuple

from graphtide_schemas.errors import GraphtideError

_FETCHES_AHEAD = 2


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
    """One partition's fetches, in order and without a gap, and never more than a few of them."""

    def __init__(self, position: int, arrival: Event) -> None:
        self.fetch_from = position  # moved by the fetcher
        self.heard = 0.0
        self._delivered = position
        self._fetches: deque[Fetch] = deque()
        self._arrival = arrival
        self._lock = Lock()

    @property
    def has_room(self) -> bool:
        with self._lock:
            return sum(bool(fetch.records) for fetch in self._fetches) < _FETCHES_AHEAD

    def deliver(self, fetch: Fetch) -> None:
        """Faust drops batches in a rebalance. The next one then does not fit, and the fetcher goes back."""
        with self._lock:
            if fetch.start != self._delivered:
                self.fetch_from = self._delivered
                return
            if self._fetches and not self._fetches[-1].records:
                self._fetches.pop()
            self._fetches.append(fetch)
            self._delivered, self.heard = fetch.end, fetch.heard
        self._arrival.set()

    def take(self) -> Fetch | None:
        with self._lock:
            return self._fetches.popleft() if self._fetches else None


Feeds = dict[tuple[str, int], Feed]  # by topic and partition
