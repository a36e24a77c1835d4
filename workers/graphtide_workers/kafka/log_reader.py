"""Reads one partition up to its present end, for the commands that work without Faust."""

import time
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from graphtide.config.settings import KafkaSettings
from graphtide_workers.kafka.feed import Fetch, LogExpired
from graphtide_workers.kafka.limits import SMALL_FETCHES
from graphtide_workers.kafka.offsets import PATIENCE_SECONDS, client_config

_FETCH_BYTES = 1 << 20
_STALL_SECONDS = 3 * PATIENCE_SECONDS  # an abandoned transaction holds a reader up until it times out


class Record(NamedTuple):
    offset: int
    value: bytes
    timestamp: int  # in milliseconds since 1970


class Span(NamedTuple):
    """The offsets from `start` up to `end`."""

    topic: str
    partition: int
    start: int
    end: int


class LogReader:
    """It stands in for a Feed, but `take` waits for records, and gives None only at the end of the span."""

    def __init__(self, kafka: KafkaSettings, group: str, span: Span) -> None:
        self._consumer = Consumer(
            {
                **client_config(kafka),
                **SMALL_FETCHES,
                "group.id": group,  # never joined
                "isolation.level": "read_committed",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "auto.offset.reset": "error",
                "fetch.wait.max.ms": 20,
            }
        )
        self.move_to(span)

    def move_to(self, span: Span) -> None:
        self._span = span
        self._position = span.start
        self._consumer.assign([TopicPartition(span.topic, span.partition, span.start)])

    def take(self) -> Fetch | None:
        topic, partition, _, end = self._span
        start = self._position
        if start >= end:
            return None
        records = []
        size = 0
        while self._position < end and size < _FETCH_BYTES:
            if record := self._next():
                records.append(record)
                size += len(record.value)
        if self._position >= end:
            self._consumer.unassign()  # or it would go on fetching
        return Fetch(topic, partition, records, start, self._position, end, time.time())

    def close(self) -> None:
        self._consumer.close()

    def _next(self) -> Record | None:
        """None if only the position moved, past transaction markers or aborted records."""
        topic, partition, *_ = self._span
        message = self._consumer.poll(_STALL_SECONDS)
        if message is None:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, f"{topic} was not read to its end"))
        offset = message.offset() or 0
        if not (error := message.error()):
            self._position = offset + 1
            return Record(offset, message.value() or b"", message.timestamp()[1])
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise LogExpired(topic, partition, self._position)
        if error.code() != KafkaError._PARTITION_EOF:
            raise KafkaException(error)
        self._position = offset
        return None
