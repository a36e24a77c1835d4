"""A consumer of one topic that sees only committed records."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self, TypeVar

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from graphtide.client.connection import CONNECT_SECONDS, KafkaUnavailable, client_config
from graphtide.client.forking import PerProcess
from graphtide.config.settings import Settings
from graphtide_schemas.errors import GraphtideError

_FETCH_RECORDS = 4096
_WAIT_SECONDS = 0.1
_STALL_SECONDS = 60
_NOT_ASSIGNED = -1
_KEEP_UP_SECONDS = 0.5
# A member that has died is noticed by its heartbeats. One that is slow over a record must not lose its place.
_MEMBERSHIP = {"max.poll.interval.ms": 86_400_000}
_NO_LEADER_YET = (
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.OFFSET_NOT_AVAILABLE,
)
_CLIENT_SIDE = 0  # librdkafka's own errors have negative codes; it recovers from those that are not fatal


Result = TypeVar("Result")


def once_served(request: Callable[[], Result], timeout: float = CONNECT_SECONDS) -> Result:
    """One broker lists a new or moved partition a while before another knows of it, or serves it."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return request()
        except KafkaException as error:
            if error.args[0].code() not in _NO_LEADER_YET or time.monotonic() > deadline:
                raise
        time.sleep(0.05)


class Reader:
    """Without a `group`, it reads every partition and remembers no offset."""

    def __init__(
        self,
        settings: Settings,
        topic: str,
        group: str | None = None,
        latest: bool = False,
        tuning: Mapping[str, Any] | None = None,
    ) -> None:
        self.topic = topic
        self._group = group
        config = (
            client_config(settings)
            | _MEMBERSHIP
            | {
                "group.id": group or settings.topics.named("readers"),  # never joined without `group`
                "isolation.level": "read_committed",
                "auto.offset.reset": "latest" if latest and group else "earliest",
                "enable.auto.commit": group is not None,
                "enable.auto.offset.store": False,
                "enable.partition.eof": True,
                "fetch.wait.max.ms": 100,
                "fetch.queue.backoff.ms": 10,
                **(tuning or {}),
            }
        )
        self._own = PerProcess(lambda: Consumer(config))
        self.revocations = 0  # after each, the group hands out again what was fetched and is not done with
        self._held: list[Message] = []
        self._polled_at = time.monotonic()
        self._unfinished = {_NOT_ASSIGNED}  # the partitions whose end has not been reached yet
        if group:
            self._consumer.subscribe([topic], on_assign=self._on_assign, on_revoke=self._on_revoke)
        elif latest:
            self.skip_to_end()
        else:
            self._assign([TopicPartition(topic, each, OFFSET_BEGINNING) for each in self._partitions])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if (consumer := self._own.existing()) is not None:
            consumer.close()

    def fetch(self, timeout: float = _WAIT_SECONDS) -> list[Message]:
        """All that has arrived, as soon as anything has."""
        if not self._held:
            self._poll(max(0.0, min(timeout, _WAIT_SECONDS)))
        if not self._held:
            return []
        more = self._consumer.consume(_FETCH_RECORDS - 1, 0)
        messages = self._held + more
        self._held = []
        return [each for each in messages if each.error() is None or self._note_error(each)]

    def keep_up(self) -> None:
        """Call between records, so that a group can deal its partitions anew without waiting for a fetch."""
        if self._group and time.monotonic() > self._polled_at + _KEEP_UP_SECONDS:
            self._poll(0)

    def batches(self, idle: float | None = None) -> Iterator[list[Message]]:
        """Ends when it has caught up, and nothing has come for `idle` seconds."""
        last = time.monotonic()
        while True:
            if messages := self.fetch():
                yield messages
                last = time.monotonic()
            elif idle is None:
                continue
            elif time.monotonic() - last >= idle + (_STALL_SECONDS if self._unfinished else 0):
                if self._unfinished:
                    raise KafkaUnavailable(f"Kafka stopped answering before the end of {self.topic}")
                return

    def done_with(self, message: Message) -> None:
        """The group goes on after this record next time."""
        if self._group:
            try:
                self._consumer.store_offsets(message)
            except KafkaException as error:
                if error.args[0].code() != KafkaError._STATE:  # another member has the partition now
                    raise

    def skip_to_end(self, timeout: float = CONNECT_SECONDS) -> None:
        """Read exactly what is committed from now on."""
        # Asked for now: left to the consumer, the end would be looked up some time later.
        places = [TopicPartition(self.topic, each, OFFSET_END) for each in self._partitions]
        with self._explained():
            self._assign(once_served(lambda: self._consumer.offsets_for_times(places, timeout), timeout))

    @property
    def _consumer(self) -> Consumer:
        if (consumer := self._own.existing()) is None:
            raise GraphtideError(f"A reader of {self.topic} cannot cross a fork. Make it in the new process.")
        return consumer

    def _poll(self, timeout: float) -> None:
        if (message := self._consumer.poll(timeout)) is not None:
            self._held.append(message)
        self._polled_at = time.monotonic()

    def _on_revoke(self, *_: object) -> None:
        self.revocations += 1
        self._held = []

    def _assign(self, places: list[TopicPartition]) -> None:
        self._consumer.assign(places)
        self._on_assign(self._consumer, places)

    @cached_property
    def _partitions(self) -> list[int]:
        def partitions() -> list[int]:
            found = self._consumer.list_topics(self.topic, CONNECT_SECONDS).topics[self.topic]
            if found.error:
                raise KafkaException(found.error)
            return list(found.partitions)

        with self._explained():
            return once_served(partitions)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise KafkaUnavailable(f"Cannot read {self.topic}: {error.args[0].str()}") from None

    def _on_assign(self, _: Consumer, places: list[TopicPartition]) -> None:
        self._unfinished = {place.partition for place in places}

    def _note_error(self, message: Message) -> bool:
        error = message.error()
        assert error is not None
        if error.code() == KafkaError._PARTITION_EOF:
            self._unfinished.discard(message.partition())
        elif error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED and not self._group:
            pass  # librdkafka looks for the coordinator of a group that is never used
        elif error.fatal() or error.code() > _CLIENT_SIDE:
            raise KafkaUnavailable(f"Cannot read {self.topic}: {error.str()}")
        return False


def place_of(message: Message) -> str:
    return f"{message.topic()}/{message.partition()}@{message.offset()}"
