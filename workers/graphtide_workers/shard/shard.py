"""One shard at work. This file owns the order of commits.

1. Apply inbox messages to the state.
2. Commit what they yielded, with the inbox offset, in one Kafka transaction.
3. Now and then, snapshot. A snapshot therefore never leads the committed offset.

A new owner fences the old one, loads the snapshot, replays silently up to the committed offset, and goes on.

If applying fails, the state may be half changed. The shard notes in its offset how far to go carefully, and
starts again. Up to there it keeps a copy of the state to go back to, and leaves out the events that fail.
Every later replay does the same up to there, and so leaves out the same events.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Lock
from typing import Any, NamedTuple

import pyarrow as pa

from graphtide.cases.alerts import alerts_among
from graphtide.cases.encoding import encode_alerts
from graphtide.client.registry import framing_for
from graphtide.config.options import Shard
from graphtide.store.chunks import Arrays
from graphtide.store.snapshots import Snapshot
from graphtide_schemas.codec import prediction_keys
from graphtide_schemas.errors import GraphtideError
from graphtide_workers.control.deployment import lost_offset_error
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.inbox.messages import Switch, unpack
from graphtide_workers.inbox.pieces import pack_to_fit
from graphtide_workers.inbox.refusing import dead_letter
from graphtide_workers.kafka.fitting import fit_answer, fit_letter, fit_predictions
from graphtide_workers.kafka.offsets import with_note
from graphtide_workers.kafka.transactions import BY_KEY
from graphtide_workers.runtime.isolation import Poisoned, suspecting_records
from graphtide_workers.runtime.status import ShardStatus
from graphtide_workers.runtime.task import IDLE_SECONDS, OpenFeed
from graphtide_workers.shard.saver import Saver
from graphtide_workers.shard.state import Output, ShardState

OnCommit = Callable[[int, pa.RecordBatch, pa.RecordBatch], None]  # shard, events, their predictions

_SIZES_SECONDS = 1.0
_WARY_SECONDS = 30.0  # after an event has failed, since more may follow and starting again costs more

# A worker's shards share models and one interpreter. They take turns to compute, and overlap their waits.
_COMPUTING = Lock()


class _Send(NamedTuple):
    topic: str
    keys: Sequence[bytes | None]
    values: Sequence[bytes]
    partition: int = BY_KEY


def restore_shard(pipeline: Pipeline, number: int, snapshot: Snapshot | None) -> ShardState:
    shard = Shard(number, pipeline.deployment.shards)
    load_model = pipeline.store.models.load
    if snapshot:
        return ShardState.restore(shard, snapshot, pipeline.settings, load_model)
    return ShardState.empty(shard, pipeline.deployment.first_model, pipeline.settings, load_model)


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
        self._note = committed.note if committed else {}
        self._careful_until: int = self._note.get("careful_until", 0)
        self._wary_until = 0.0
        self._position = snapshot.notes["offset"] if snapshot else 0
        if self._position > self._committed:
            raise lost_offset_error(number)
        self._state = restore_shard(pipeline, number, snapshot)
        self._announced = self._state.model_version
        self._sized_at = 0.0
        self._is_whole = True  # false from a failure to apply, which may leave the state half changed
        self._reading = Lock()  # keeps `what_if` away while the state is read outside _COMPUTING
        self._feed = open_feed(pipeline.inbox, number, self._position)
        self._saver = Saver(snapshots, pipeline.settings.worker.snapshot_seconds, status)

    def step(self) -> float:
        records, end = self._fetched()
        replayed = [record for record in records if record.offset < self._committed]
        if replayed:
            self._apply(replayed, is_replay=True)
        if self._position < self._committed:
            self._position = min(end, self._committed)
        if self._position == self._committed:
            self._serve(records[len(replayed) :], end)
        self._saver.save_if_due(self._snapshot_gradually)
        self._report()
        return 0 if records or self._saver.is_copying else IDLE_SECONDS

    def close(self, cleanly: bool) -> None:
        self._transactions.close()
        self._saver.close(self._snapshot_gradually if cleanly else None)

    def what_if(self, events: pa.RecordBatch) -> pa.RecordBatch:
        """From any thread: the predictions that they would get now. The state is left as it was."""
        with self._reading, _COMPUTING:
            if self._position < self._committed or not self._is_whole:
                raise GraphtideError(f"Shard {self._number} is restoring its state. Try again.")
            return self._state.engine.what_if(events)

    def _fetched(self) -> tuple[list[Any], int]:
        """Records, and the offset after them. The feed's size bounds a transaction."""
        if not (fetch := self._feed.take()):
            return [], self._position
        self._status.lag = max(0, fetch.log_end - fetch.end)
        return fetch.records, fetch.end

    def _serve(self, records: list[Any], end: int) -> None:
        output, sends = self._apply(records, is_replay=False) if records else (Output(), [])
        if records:
            self._position = end
        # A switch goes through the inbox like all else, so that a replay makes it at the same place.
        live = self._pipeline.live_version
        if live != self._announced:
            self._announced = live
            output.messages.append((self._number, Switch(live)))
        if records or output.messages:
            self._commit(output, sends)
            self._count(output)
        if records:
            self._status.latency = time.time() - records[0].timestamp / 1000

    def _apply(self, records: list[Any], is_replay: bool) -> tuple[Output, list[_Send]]:
        before = self._state.model_version
        erased = self._state.erasing.finished
        is_careful = records[0].offset < self._careful_until or time.monotonic() < self._wary_until
        with self._status.computing(), _COMPUTING:
            started = time.perf_counter()
            self._is_whole = False
            result = self._apply_with_copy(records) if is_careful else self._apply_at_risk(records, is_replay)
            self._is_whole = True
            self._saver.add_work(time.perf_counter() - started)
        if self._state.model_version != before:
            self._announced = self._state.model_version
        if self._state.erasing.finished != erased:
            self._saver.add_work(math.inf)  # at once, as the older snapshots go only when this one is saved
        return result

    def _apply_at_risk(self, records: list[Any], is_replay: bool) -> tuple[Output, list[_Send]]:
        try:
            return self._attempt(self._state.apply, records, is_replay)
        except Poisoned:
            self._careful_until = max(self._committed, records[-1].offset + 1)
            self._transactions.begin()
            self._commit_offset(self._committed, self._note)
            raise

    def _apply_with_copy(self, records: list[Any]) -> tuple[Output, list[_Send]]:
        """It predicts even in a replay, since predicting may be what fails."""
        copy = self._snapshot(self._state.snapshot())
        with suppress(Poisoned):
            return self._attempt(self._state.apply, records, is_replay=False)
        self._state = restore_shard(self._pipeline, self._number, copy)
        self._careful_until = max(self._careful_until, records[-1].offset + 1)
        try:
            return self._attempt(self._state.apply_carefully, records, is_replay=False)
        except Poisoned as failure:
            raise RuntimeError(f"Shard {self._number} failed, and no one event is the cause") from failure
        finally:
            self._wary_until = time.monotonic() + _WARY_SECONDS

    def _attempt(
        self, apply: Callable[..., None], records: list[Any], is_replay: bool
    ) -> tuple[Output, list[_Send]]:
        output, resends = Output(), self._state.intake.resends
        with suspecting_records():
            apply((unpack(record.value) for record in records), None if is_replay else output)
            output.resends = self._state.intake.resends - resends
            return output, self._encoded(output)

    def _encoded(self, output: Output) -> list[_Send]:
        settings, limits, framing = self._pipeline.settings, self._transactions.limits, self._framing
        topic = settings.topics.predictions
        keys = [answer.query_id.encode() for answer in output.answers]
        values = [fit_answer(answer, framing, limits[topic]) for answer in output.answers]
        for _, predictions in output.scored:
            keys += prediction_keys(predictions)
            values += fit_predictions(predictions, framing, limits[topic])
        sends = [_Send(topic, keys, values)]
        ontology = self._state.engine.model.ontology
        for events, predictions in output.scored:
            if alerts := alerts_among(predictions, events, settings.cases, ontology):
                values = encode_alerts(alerts, framing)
                sends.append(_Send(settings.topics.alerts, prediction_keys(alerts), values, partition=0))
        for router, row, reason in output.refusals:
            topic = settings.topics.dead_letters
            letter = dead_letter(row, self._pipeline.partition_of(router, row["lane"][0].as_py()), reason)
            sends.append(_Send(topic, [None], [fit_letter(letter, framing, limits[topic])]))
        return sends

    def _commit(self, output: Output, sends: list[_Send]) -> None:
        inbox, transactions = self._pipeline.inbox, self._transactions
        transactions.begin()
        for send in sends:
            transactions.send_keyed(*send)
        for shard, message in output.messages:
            for value in pack_to_fit(message, f"shard {self._number}", transactions.limits[inbox]):
                transactions.send_to(inbox, shard, value)
        query_seconds = round(self._note.get("query_seconds", 0.0) + output.query_seconds, 4)
        self._commit_offset(self._position, self._state.intake.note() | {"query_seconds": query_seconds})

    def _commit_offset(self, position: int, note: dict[str, Any]) -> None:
        note = note | {"careful_until": self._careful_until}
        offset = with_note(self._pipeline.inbox, self._number, position, note)
        self._transactions.commit([offset], self._pipeline.offsets.group_metadata)
        self._committed = position
        self._note = note

    def _snapshot_gradually(self, seconds: float) -> Snapshot | None:
        with self._reading:
            arrays = self._state.snapshot_gradually(seconds)
        return self._snapshot(arrays) if arrays else None

    def _snapshot(self, arrays: Arrays) -> Snapshot:
        notes = {"offset": self._position, **self._state.notes()}
        return Snapshot(self._state.model_version, notes, arrays)

    def _count(self, output: Output) -> None:
        self._status.resends += output.resends
        self._status.dead_letters += len(output.refusals)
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
            with self._reading:
                status.sizes = self._state.engine.sizes()
            self._sized_at = time.monotonic()
