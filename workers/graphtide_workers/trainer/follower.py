"""Every shard's inbox as one stream of events: each once, on its anchor's shard, and in order of time."""

import time
from typing import Any

import numpy as np
import pyarrow as pa
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from graphtide.store.chunks import Arrays, nested, part_of
from graphtide.store.erasures import Erasure
from graphtide.store.snapshots import Snapshot
from graphtide_schemas.columns import EVENTS
from graphtide_schemas.kinds import Kind
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.inbox.dealing import anchor_owners
from graphtide_workers.inbox.due import DueQueue, by_majority
from graphtide_workers.inbox.erased import naming
from graphtide_workers.inbox.intake import Intake
from graphtide_workers.inbox.messages import (
    EARLIEST,
    LATEST,
    NO_ROWS,
    QUERY_LANE,
    ROWS,
    Block,
    events_of,
    joined,
    pack_rows,
    unpack,
    unpack_rows,
)
from graphtide_workers.kafka.limits import SMALL_FETCHES
from graphtide_workers.kafka.offsets import client_config

_POLL_BYTES = 4 << 20
_POLL_SECONDS = 0.5


class Follower:
    """It holds no one up. If it falls behind the inbox's retention, it goes on from what is left."""

    def __init__(self, pipeline: Pipeline, snapshot: Snapshot | None) -> None:
        self._pipeline = pipeline
        self._inbox = pipeline.inbox
        shards = range(pipeline.deployment.shards)
        self.offsets = snapshot.notes["offsets"] if snapshot else [OFFSET_BEGINNING for _ in shards]
        arrays = part_of(snapshot.arrays, "follower") if snapshot else {}
        clock = _clock_of_0_2_0(snapshot) if snapshot and "erased" not in snapshot.notes else EARLIEST
        self._intakes = [
            Intake.restore(part_of(arrays, str(shard)), clock) if arrays else Intake() for shard in shards
        ]
        self._queues = [DueQueue(ROWS) for _ in shards]  # by the shard of each event's anchor
        if arrays and len(waiting := unpack_rows(arrays["waiting"].tobytes())):
            for shard, queue in enumerate(self._queues):
                queue.add(waiting.filter(anchor_owners(waiting, len(shards)) == shard))
        self._reached = [EARLIEST for _ in shards]
        self._behind = set(shards)
        self._paused: set[int] = set()
        self._consumer = Consumer(
            {
                **client_config(pipeline.settings.kafka),
                **SMALL_FETCHES,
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
        arrived = self._read()
        if len(self._queues) == 1:
            return events_of(joined(arrived[0]))
        for queue, batches in zip(self._queues, arrived, strict=True):
            if len(rows := joined(batches)):
                queue.add(rows)
        rows = self._merged()
        self._pause({shard for shard, queue in enumerate(self._queues) if queue.is_full})
        return events_of(rows)

    def erase(self, erasure: Erasure) -> None:
        """Drops the waiting rows that name its entities. Those still to come are kept out as they arrive."""
        for intake in self._intakes:
            intake.take_out(lambda rows, _: naming(erasure, rows))
        for queue in self._queues:
            if len(rows := queue.take(len(queue.rows))):
                queue.add(rows.filter(~naming(erasure, rows)))

    def flush(self) -> pa.RecordBatch:
        """Every event that still waits, for when the inbox has ended."""
        for shard, intake in enumerate(self._intakes):
            rows = intake.take_out(lambda rows, _: np.ones(len(rows), bool))
            self._queues[shard].add(self._anchored_in(shard, rows))
        self._behind.clear()
        return events_of(self._merged())

    def snapshot(self) -> Arrays:
        waiting = joined([queue.rows for queue in self._queues])
        return _as_arrays([intake.snapshot() for intake in self._intakes], waiting)

    def successor(self, shards: int) -> Arrays:
        """The snapshot of a follower of the next generation's inbox. Call `flush` first."""
        return _as_arrays([Intake.succeeding(self._intakes).snapshot()] * shards, NO_ROWS)

    def close(self) -> None:
        self._consumer.close()

    def _read(self) -> list[list[pa.RecordBatch]]:
        """By shard, the events that have come."""
        arrived: list[list[pa.RecordBatch]] = [[] for _ in self._intakes]
        deadline = time.monotonic() + _POLL_SECONDS
        size = 0
        while (
            (left := deadline - time.monotonic()) > 0 and size < _POLL_BYTES
        ) or self._is_within_a_message():
            message = self._consumer.poll(left if left > 0 else _POLL_SECONDS)
            if message is not None and len(rows := self._admit(message)):
                arrived[message.partition() or 0].append(rows)
                size += rows.nbytes
        return arrived

    def _is_within_a_message(self) -> bool:
        """Half a message cannot be searched for an erased entity, so a snapshot must never hold one."""
        return any(self._intakes[shard].pieces.is_unfinished for shard in self._behind - self._paused)

    def _merged(self) -> pa.RecordBatch:
        """The events up to the time that every shard with a backlog has reached."""
        settled = [
            queue.due[: queue.settled(shard in self._behind)] for shard, queue in enumerate(self._queues)
        ]
        for shard, due in enumerate(settled):
            if len(due):
                self._reached[shard] = int(due[-1])
        reached = min((self._reached[shard] for shard in self._behind), default=LATEST)
        passing = [due[: np.searchsorted(due, reached, side="right")] for due in settled]
        rows = joined([queue.take(len(due)) for queue, due in zip(self._queues, passing, strict=True)])
        sequence = rows["sequence"].fill_null(0).to_numpy()
        return rows.take(
            np.lexsort((sequence, rows["kind"].to_numpy() == Kind.LABEL, np.concatenate(passing)))
        )

    def _admit(self, message: Any) -> pa.RecordBatch:
        shard = message.partition()
        if message.error():
            if message.error().code() == KafkaError._PARTITION_EOF:
                self._behind.discard(shard)
            return NO_ROWS
        self._behind.add(shard)
        self.offsets[shard] = message.offset() + 1
        block = self._intakes[shard].pieces.whole(unpack(message.value()))
        if not isinstance(block, Block):
            return NO_ROWS
        is_query = block.rows["lane"].to_numpy() == QUERY_LANE
        unwanted = is_query | self._pipeline.blocklist.blocks(block.rows, block.router)
        if unwanted.any():
            block = block._replace(rows=block.rows.filter(~unwanted))
        return self._anchored_in(shard, self._intakes[shard].admit(block))

    def _anchored_in(self, shard: int, rows: pa.RecordBatch) -> pa.RecordBatch:
        rows = rows.filter(
            rows["lane"].to_numpy() != QUERY_LANE
        )  # an earlier release's snapshot can hold some
        return rows.filter(anchor_owners(rows, len(self._intakes)) == shard)

    def _pause(self, shards: set[int]) -> None:
        self._consumer.resume([TopicPartition(self._inbox, shard) for shard in self._paused - shards])
        self._consumer.pause([TopicPartition(self._inbox, shard) for shard in shards - self._paused])
        self._paused = shards


def _clock_of_0_2_0(snapshot: Snapshot) -> int:
    """The event time that the trainer had reached, up to which that release's marks tell resends."""
    window = pa.ipc.read_record_batch(pa.py_buffer(snapshot.arrays["trainer/window"]), EVENTS)
    return int(by_majority(window["time"].to_numpy())[-1]) if len(window) else EARLIEST


def _as_arrays(intakes: list[Arrays], waiting: pa.RecordBatch) -> Arrays:
    arrays = nested(**{str(shard): intake for shard, intake in enumerate(intakes)})
    return arrays | {"waiting": np.frombuffer(pack_rows(waiting), np.uint8)}
