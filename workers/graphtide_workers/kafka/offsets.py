"""Committed offsets, each with a small note that is committed in the same transaction."""

import base64
import json
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from graphtide.config.settings import KafkaSettings
from graphtide_schemas.errors import GraphtideError

PATIENCE_SECONDS = 10
_NOTE_FORMAT = "1:"


class Committed(NamedTuple):
    offset: int
    note: dict[str, Any]


def client_config(kafka: KafkaSettings) -> dict[str, Any]:
    """Quiet, as the workers report outages themselves, and quick to reconnect."""
    return {**kafka.confluent_config(), "log_level": 2, "reconnect.backoff.max.ms": 1000}


def with_note(topic: str, partition: int, offset: int, note: dict[str, Any] | None = None) -> TopicPartition:
    """Compressed, because brokers take 4 KB at most."""
    packed = base64.b64encode(zlib.compress(json.dumps(note or {}, separators=(",", ":")).encode()))
    return TopicPartition(topic, partition, offset, _NOTE_FORMAT + packed.decode())


class Offsets:
    """The group that holds routers' and shards' offsets. It has no members, so no rebalance touches it."""

    def __init__(self, kafka: KafkaSettings, group: str) -> None:
        config = {**client_config(kafka), "group.id": group, "enable.auto.commit": False}
        self._settled = Consumer({**config, "isolation.level": "read_committed"})
        self._prompt = Consumer({**config, "isolation.level": "read_uncommitted"})
        self.group_metadata = self._settled.consumer_group_metadata()

    def read(self, partitions: Iterable[tuple[str, int]], *, settled: bool = True) -> list[Committed | None]:
        """With `settled`, wait for open transactions to end. Without, give the last commit at once."""
        consumer = self._settled if settled else self._prompt
        asked = [TopicPartition(*partition) for partition in partitions]
        return list(map(_committed, consumer.committed(asked, PATIENCE_SECONDS)))

    def bounds(self, topic: str, partition: int) -> tuple[int, int]:
        """The first offset that the log still holds, and its end."""
        return _watermarks(self._settled, topic, partition)

    def partitions(self, topic: str) -> list[int]:
        return list(self._prompt.list_topics(topic, PATIENCE_SECONDS).topics[topic].partitions)

    def end(self, topic: str, partition: int) -> int:
        """The log's end with its open transactions, which `bounds` leaves out."""
        return _watermarks(self._prompt, topic, partition)[1]

    def at_time(self, topic: str, partition: int, milliseconds: int) -> int | None:
        """The first offset that was written from then on, if any was."""
        asked = [TopicPartition(topic, partition, milliseconds)]
        (found,) = self._prompt.offsets_for_times(asked, PATIENCE_SECONDS)
        return found.offset if found.offset >= 0 else None

    def close(self) -> None:
        self._settled.close()
        self._prompt.close()


def _watermarks(consumer: Consumer, topic: str, partition: int) -> tuple[int, int]:
    try:
        return consumer.get_watermark_offsets(TopicPartition(topic, partition), PATIENCE_SECONDS)
    except KafkaException as error:
        if error.args[0].code() != KafkaError._UNKNOWN_PARTITION:
            raise
    consumer.list_topics(topic, PATIENCE_SECONDS)  # the partition is newer than what it knew of the topic
    return consumer.get_watermark_offsets(TopicPartition(topic, partition), PATIENCE_SECONDS)


def _committed(found: TopicPartition) -> Committed | None:
    if found.error:
        raise KafkaException(found.error)
    if found.offset < 0:
        return None
    note = found.metadata or ""
    if not note.startswith(_NOTE_FORMAT):
        raise GraphtideError(
            f"The committed offset of {found.topic} partition {found.partition} was not written by this "
            "version of graphtide. Upgrade it, and never set the offsets of its groups by hand."
        )
    return Committed(found.offset, json.loads(zlib.decompress(base64.b64decode(note[len(_NOTE_FORMAT) :]))))
