"""One shard at work. This file owns the order of commits.

1. Apply inbox messages to the state.
2. Commit what they yielded, with the inbox offset, in one Kafka transaction.
3. Now and then, snapshot. A snapshot therefore never leads the committed offset.

A new owner fences the old one, loads the snapshot, replays silently up to the committed offset, and goes on.
"""

import time
from collections.abc import Callable
from threading import Lock
from typing import Any

import pyarrow as pa

from graphtide.client.registry import framing_for
from graphtide.config.options import Shard
from graphtide.store.snapshots import Snapshot
from graphtide_schemas.codec import encode, encode_predictions, prediction_keys
from graphtide_schemas.errors import GraphtideError
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.inbox.messages import Switch, pack, unpack
from graphtide_workers.kafka.offsets import with_note
from graphtide_workers.runtime.status import ShardStatus
from graphtide_workers.runtime.task import IDLE_SECONDS, OpenFeed
from graphtide_workers.shard.saver import Saver
from graphtide_workers.shard.state import Output, ShardState

OnCommit = Callable[[int, pa.RecordBatch, pa.RecordBatch], None]  # shard, events, their predictions

_SIZES_SECONDS = 1.0

# A worker's shards share models and one interpreter. They take turns to compute, and overlap their waits.
_COMPUTING = Lock()


class ShardJob:
    def __init__(
        self, pipeline: Pipeline, number: int, status: ShardStatus, on_commit: OnCommit, open_feed: OpenFeed
    ) -> None:
        self._pipeline = pipeline
        self._number = number
        self._status = status
        self._on_commit = on_commit
        self._framing = framing_for(pipeline.settings)
        self._transactions = pipeline.take_over(f"shard-{number}")

        snapshots = pipeline.snapshots(f"shard-{number}")
        snapshot = snapshots.latest()
        (committed,) = pipeline.offsets.read([(pipeline.inbox, number)])
        self._committed = committed.offset if committed else 0
        self._position = snapshot.notes["offset"] if snapshot else 0
        if self._position > self._committed:
            raise GraphtideError(
                f"Kafka has lost the committed offset of shard {number}, as it does after a long stop, "
                "so going on could repeat predictions. To make new state, run: graphtide rebuild"
            )
        self._state = self._restore(snapshot)
        self._announced = self._state.model_version
        self._sized_at = 0.0
        self._feed = open_feed(pipeline.inbox, self._position)
        self._saver = Saver(snapshots, pipeline.settings.worker.snapshot_seconds, status)

    def step(self) -> float:
        records, end = self._fetched()
        replayed = [record for record in records if record.offset < self._committed]
        if replayed:
            self._apply(replayed, None)
        if self._position < self._committed:
            self._position = min(end, self._committed)
        if self._position == self._committed:
            self._serve(records[len(replayed) :], end)
        self._saver.save_if_due(self._snapshot)
        self._report()
        return 0 if records else IDLE_SECONDS

    def close(self, cleanly: bool) -> None:
        self._saver.close(self._snapshot if cleanly else None)

    def _restore(self, snapshot: Snapshot | None) -> ShardState:
        pipeline = self._pipeline
        shard, load_model = Shard(self._number, pipeline.deployment.shards), pipeline.store.models.load
        if snapshot:
            return ShardState.restore(shard, snapshot, pipeline.settings, load_model)
        return ShardState.empty(shard, pipeline.deployment.first_model, pipeline.settings, load_model)

    def _fetched(self) -> tuple[list[Any], int]:
        """Records, and the offset after them. The feed's size bounds a transaction."""
        if not (fetch := self._feed.take()):
            return [], self._position
        self._status.lag = max(0, fetch.log_end - fetch.end)
        return fetch.records, fetch.end

    def _serve(self, records: list[Any], end: int) -> None:
        output, resends = Output(), self._state.intake.resends
        if records:
            self._apply(records, output)
            self._position = end
        # A switch goes through the inbox like all else, so that a replay makes it at the same place.
        live = self._pipeline.live_version
        if live != self._announced:
            self._announced = live
            output.messages.append((self._number, Switch(live)))
        if records or output.messages:
            self._commit(output)
            self._count(output, self._state.intake.resends - resends)
        if records:
            self._status.latency = time.time() - records[0].timestamp / 1000

    def _apply(self, records: list[Any], output: Output | None) -> None:
        before = self._state.model_version
        with _COMPUTING:
            started = time.perf_counter()
            self._state.apply((unpack(record.value) for record in records), output)
            self._saver.add_work(time.perf_counter() - started)
        if self._state.model_version != before:
            self._announced = self._state.model_version

    def _commit(self, output: Output) -> None:
        pipeline, transactions = self._pipeline, self._transactions
        keys = [answer.query_id.encode() for answer in output.answers]
        values = [encode(answer, self._framing) for answer in output.answers]
        for _, predictions in output.scored:
            keys += prediction_keys(predictions)
            values += encode_predictions(predictions, self._framing)

        transactions.begin()
        transactions.send_keyed(pipeline.settings.topics.predictions, keys, values)
        for shard, message in output.messages:
            transactions.send_to(pipeline.inbox, shard, pack(message))
        offset = with_note(pipeline.inbox, self._number, self._position, self._state.intake.note())
        transactions.commit([offset], pipeline.offsets.group_metadata)
        self._committed = self._position

    def _snapshot(self) -> Snapshot:
        notes = {"offset": self._position, **self._state.intake.note()}
        return Snapshot(self._state.model_version, notes, self._state.snapshot())

    def _count(self, output: Output, resends: int) -> None:
        self._status.resends += resends
        self._status.answers += len(output.answers)
        for events, predictions in output.scored:
            self._status.events += len(events)
            self._status.predictions += len(predictions)
            self._on_commit(self._number, events, predictions)

    def _report(self) -> None:
        status = self._status
        status.state = "replaying" if self._position < self._committed else "running"
        status.waiting, status.model_version = self._state.intake.waiting, self._state.model_version
        if time.monotonic() > self._sized_at + _SIZES_SECONDS:
            status.sizes, self._sized_at = self._state.engine.sizes(), time.monotonic()
