"""A router or shard in a thread of its own, which starts again from its last commit after a failure."""

import logging
import time
from collections.abc import Callable
from threading import Event, Thread
from typing import Protocol

from confluent_kafka import KafkaError, KafkaException

from graphtide.client.registry import RegistryUnavailable
from graphtide.store.database import StoreUnavailable
from graphtide.store.snapshots import Fenced
from graphtide_schemas.errors import GraphtideError
from graphtide_workers.kafka.feed import Feed, Feeds
from graphtide_workers.runtime.isolation import Poisoned
from graphtide_workers.runtime.status import TaskStatus

IDLE_SECONDS = 0.25
_RETRY_SECONDS = (
    1.0  # longer than a heartbeat, so that a zombie learns what it has lost before it tries again
)
_FED_SECONDS = 5.0

# No number of tries mends these.
_REFUSALS = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.OFFSET_METADATA_TOO_LARGE,
}

log = logging.getLogger(__name__)

OpenFeed = Callable[[str, int, int], Feed]  # from a topic, a partition and an offset


class Job(Protocol):
    def step(self) -> float:
        """Do a bounded piece of work, and return how long to wait if nothing more is fetched."""

    def close(self, cleanly: bool) -> None:
        """`cleanly` says that all it has done is committed."""


class Task(Thread):
    def __init__(
        self,
        name: str,
        partition: int,
        open_job: Callable[[OpenFeed], Job],
        status: TaskStatus,
        feeds: Feeds,
        may_open: Callable[[], bool],
    ) -> None:
        super().__init__(name=f"{name} {partition}", daemon=True)
        self.failure: BaseException | None = None
        self.job: Job | None = None  # while it is open
        self._open_job = open_job
        self._status = status
        self._all_feeds = feeds
        self._may_open = may_open
        self._feeds: Feeds = {}
        self._arrival = Event()
        self._stopping = Event()

    def stop(self) -> None:
        self._stopping.set()
        self._arrival.set()

    def run(self) -> None:
        try:
            while not self._stopping.is_set():
                self._status.stepped = self._status.fed = time.monotonic()
                if self._may_open():
                    self._serve_or_note_why_not()
                self._stopping.wait(_RETRY_SECONDS)
        except BaseException as error:
            self.failure = error

    def _serve_or_note_why_not(self) -> None:
        try:
            self._serve()
        except (KafkaException, StoreUnavailable, RegistryUnavailable, Fenced, Poisoned) as error:
            cause = error.args[0].str() if isinstance(error, KafkaException) else str(error)
            if isinstance(error, KafkaException) and error.args[0].code() in _REFUSALS:
                raise GraphtideError(f"Kafka refused {self.name}: {cause}") from None
            if not self._stopping.is_set():  # or it was only fenced by the worker that took over
                log.warning("%s will start again from its last commit: %s", self.name, cause)
            self._status.state, self._status.error = "retrying", cause
            self._status.restarts += 1
        finally:
            for key, feed in self._feeds.items():
                if self._all_feeds.get(key) is feed:
                    del self._all_feeds[key]
            self._feeds = {}

    def _serve(self) -> None:
        self._status.state = "opening"
        with self._status.computing():
            job = self.job = self._open_job(self._open_feed)
        try:
            while not self._stopping.is_set():
                self._arrival.clear()
                pause = job.step()
                self._note_step()
                if pause and not self._stopping.is_set():
                    self._arrival.wait(pause)
        except BaseException:
            self.job = None
            job.close(cleanly=False)
            raise
        self.job = None
        job.close(cleanly=True)

    def _note_step(self) -> None:
        self._status.stepped = time.monotonic()
        if all(feed.heard > time.time() - _FED_SECONDS or not feed.has_room for feed in self._feeds.values()):
            self._status.fed = time.monotonic()

    def _open_feed(self, topic: str, partition: int, offset: int) -> Feed:
        key = (topic, partition)
        self._feeds[key] = self._all_feeds[key] = Feed(offset, self._arrival)
        return self._feeds[key]
