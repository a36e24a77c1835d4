"""Every shard's inbox as one stream of events: each once, on its anchor's shard, and in order of time."""

from typing import Any

import numpy as np
import pyarrow as pa
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from graphtide.store.chunks import Arrays, nested, part_of
from graphtide.store.snapshots import Snapshot
from graphtide_schemas.kinds import Kind
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.inbox.dealing import anchor_owners
from graphtide_workers.inbox.intake import Intake
from graphtide_workers.inbox.messages import (
    EARLIEST,
    LATEST,
    NO_ROWS,
    QUERY_LANE,
    Block,
    events_of,
    joined,
    pack_rows,
    unpack,
    unpack_rows,
)
from graphtide_workers.kafka.offsets import client_config

_MOST_WAITING = 100_000
_POLL_MESSAGES, _POLL_SECONDS = 200, 0.5


class Follower:
    """It holds no one up. If it falls behind the inbox's retention, it goes on from what is left."""

    def __init__(self, pipeline: Pipeline, snapshot: Snapshot | None) -> None:
        self._inbox = pipeline.inbox
        shards = range(pipeline.deployment.shards)
        self.offsets = snapshot.notes["offsets"] if snapshot else [OFFSET_BEGINNING for _ in shards]
        arrays = part_of(snapshot.arrays, "follower") if snapshot else {}
        self._intakes = [
            Intake.restore(part_of(arrays, str(shard))) if arrays else Intake() for shard in shards
        ]
        self._waiting = unpack_rows(arrays["waiting"].tobytes()) if arrays else NO_ROWS
        self._reached = [EARLIEST for _ in shards]
        self._behind = set(shards)
        self._paused: set[int] = set()
        self._consumer = Consumer(
            {
                **client_config(pipeline.settings.kafka),
                "group.id": pipeline.named("trainer"),  # never joined
                "isolation.level": "read_committed",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "auto.offset.reset": "earliest",
            }
        )
        self._consumer.assign([TopicPartition(self._inbox, *place) for place in enumerate(self.offsets)])

    @property
    def is_caught_up(self) -> bool:
        return not self._behind

    def poll(self) -> pa.RecordBatch:
        arrived = [self._admit(message) for message in self._consumer.consume(_POLL_MESSAGES, _POLL_SECONDS)]
        rows = joined([self._waiting, *arrived])
        if len(self._intakes) == 1:
            return events_of(rows)
        reached = min((self._reached[shard] for shard in self._behind), default=LATEST)
        due, sequence = rows["due"].to_numpy(), rows["sequence"].fill_null(0).to_numpy()
        order = np.lexsort((sequence, rows["kind"].to_numpy() == Kind.LABEL, due))
        count = max(int((due <= reached).sum()), len(rows) - 4 * _MOST_WAITING)
        self._waiting = rows.take(order[count:])
        is_full = len(self._waiting) > _MOST_WAITING
        self._pause({shard for shard in self._behind if is_full and self._reached[shard] > reached})
        return events_of(rows.take(order[:count]))

    def snapshot(self) -> Arrays:
        intakes = nested(**{str(shard): intake.snapshot() for shard, intake in enumerate(self._intakes)})
        return intakes | {"waiting": np.frombuffer(pack_rows(self._waiting), np.uint8)}

    def close(self) -> None:
        self._consumer.close()

    def _admit(self, message: Any) -> pa.RecordBatch:
        shard = message.partition()
        if message.error():
            if message.error().code() == KafkaError._PARTITION_EOF:
                self._behind.discard(shard)
            return NO_ROWS
        self._behind.add(shard)
        self.offsets[shard] = message.offset() + 1
        block = unpack(message.value())
        if not isinstance(block, Block):
            return NO_ROWS
        rows = self._intakes[shard].admit(block)
        rows = rows.filter(rows["lane"].to_numpy() != QUERY_LANE)
        if len(rows):
            self._reached[shard] = rows["due"][-1].as_py()
        return rows.filter(anchor_owners(rows, len(self._intakes)) == shard)

    def _pause(self, shards: set[int]) -> None:
        self._consumer.resume([TopicPartition(self._inbox, shard) for shard in self._paused - shards])
        self._consumer.pause([TopicPartition(self._inbox, shard) for shard in shards - self._paused])
        self._paused = shards
