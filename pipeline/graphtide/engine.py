"""The one engine behind training, evaluation, file scoring and the workers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from graphtide.alerts.watch import Watch
from graphtide.beliefs import mirrors as belief_mirrors
from graphtide.beliefs.columns import GROUP
from graphtide.beliefs.context import Seen
from graphtide.beliefs.engine import BeliefEngine, MemberReadings, rows_a_run, targets_of
from graphtide.beliefs.model import keeper_of_facts
from graphtide.beliefs.takeover import recount
from graphtide.config.model_file import ModelError
from graphtide.config.options import Capacity, Outputs, Shard
from graphtide.events import stream
from graphtide.events.probe import Probe
from graphtide.events.screening import shortlist_size
from graphtide.features.paths import Paths
from graphtide.model import Model
from graphtide.queries import answer
from graphtide.state import erasure, eviction, mirrors, resharding, snapshots
from graphtide.state.admission import Admitted, admit
from graphtide.state.state import Reader, State
from graphtide.state.trial import on_trial
from graphtide.state.walk import Observations
from graphtide.tables.columns import Arrays
from graphtide.upgrades.state import load_old_snapshot, upgraded_summaries
from graphtide_schemas.columns import PREDICTIONS
from graphtide_schemas.kinds import Entity
from graphtide_schemas.queries import Answer, Query, Question

# Events are walked in pieces that spread the cost of each call, but stay in the processor's cache.
_MOST_EVENTS = 4096
_MOST_CANDIDATES = 16_384
_COLUMNS = PREDICTIONS.names
_repeated = lru_cache(maxsize=16)(pa.repeat)
_NO_PREDICTIONS = pa.RecordBatch.from_pylist([], PREDICTIONS)


class Engine:
    """One shard's state and the model that reads it. Results do not depend on batch sizes.

    Batches follow `graphtide_schemas.columns.EVENTS` and have passed validation. One caller at a time.
    """

    def __init__(
        self,
        model: Model,
        outputs: Outputs = Outputs(),
        capacity: Capacity = Capacity(),
        shard: Shard = Shard(),
        state: State | None = None,
    ) -> None:
        """A given `state` keeps its own capacity and shard."""
        self.outputs = outputs
        self.state = state or State(_reader(model), capacity, shard)
        self._paths = Paths.empty()
        self._outbox = mirrors.Outbox(self.state)
        self.switch(model)

    @property
    def capacity(self) -> Capacity:
        return self.state.capacity

    @property
    def shard(self) -> Shard:
        return self.state.shard

    @property
    def clock(self) -> int:
        """The time that the stream has reached, as its producers would state it, in microseconds."""
        return self.state.clock.now - self.state.clock.skew

    def process(self, events: Any) -> Any:
        """Apply events, and predict for each event, but no label, whose anchor this shard owns.

        A batch of EVENTS gives one of PREDICTIONS. A record gives its `Prediction` or None, and a list of
        them a list. A frame gives the flat table, and a dict one row of it.
        """
        if isinstance(events, pa.RecordBatch):
            return self._process(events)
        from graphtide.frames.scoring import process_any

        return process_any(self, events)

    def replay(self, events: Any, alerts: bool = True) -> None:
        """Apply events as `process` does, without predicting.

        Without `alerts` a batch is much quicker, but the anomaly score learns nothing from it.
        """
        if isinstance(events, pa.RecordBatch):
            return self._replay(events, alerts)
        from graphtide.frames.scoring import replay_any

        return replay_any(self, events)

    @torch.inference_mode()
    def observe(
        self, batch: pa.RecordBatch
    ) -> Iterator[tuple[Admitted, Observations, MemberReadings | None]]:
        """Apply a batch a piece at a time, and yield what the two models read instead of predictions."""
        for admitted in self._admitted(batch):
            seen = stream.observe(self.model.network, self.state, self._paths, admitted)
            self._keep_facts(admitted)
            yield admitted, seen, self.beliefs.observe(admitted) if self.beliefs else None

    @torch.inference_mode()
    def _process(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        predictions = [self._predict(admitted) for admitted in self._admitted(batch)]
        return predictions[0] if len(predictions) == 1 else pa.concat_batches([_NO_PREDICTIONS, *predictions])

    @torch.inference_mode()
    def what_if(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """What `process` would give for a few events. Changes no state."""
        if not len(batch):
            return _NO_PREDICTIONS
        with on_trial(self.state, batch) as admitted:
            return self._predict(admitted, is_trial=True)

    def _predict(self, admitted: Admitted, is_trial: bool = False) -> pa.RecordBatch:
        rows, columns, seen, assessment = stream.predict(
            self.model.network, self.state, self._paths, admitted, self.outputs
        )
        findings = self._watch.follow(admitted, seen, assessment, is_trial)
        self._keep_facts(admitted)
        beliefs = (
            self.beliefs.follow(admitted, Seen(seen, assessment), self.outputs.risk_reasons_above)
            if self.beliefs
            else None
        )
        if not len(rows):
            return _NO_PREDICTIONS
        columns |= self._watch.columns(findings, self.outputs.reasons_above)
        columns["beliefs"] = (
            stream.empty_lists("beliefs", len(rows)) if beliefs is None else beliefs.take(rows)
        )
        columns["model_version"] = _repeated(self.model.version, len(rows))
        return pa.RecordBatch.from_arrays([columns[name] for name in _COLUMNS], schema=PREDICTIONS)

    @torch.inference_mode()
    def _replay(self, batch: pa.RecordBatch, alerts: bool) -> None:
        for admitted in self._admitted(batch):
            walked = (self.model.network, self.state, self._paths, admitted)
            if alerts:
                self._watch.follow(admitted, *stream.observe_and_assess(*walked, admitted.events.owned))
            else:
                stream.replay(*walked)
            if self._follower:
                self._follower.follow_silently(admitted)

    def _keep_facts(self, admitted: Admitted) -> None:
        if self._follower and not self.beliefs:
            self._follower.follow_silently(admitted)

    def _admitted(self, batch: pa.RecordBatch) -> Iterator[Admitted]:
        events = rows_a_run(self.model.beliefs) if self.model.beliefs else _MOST_EVENTS
        while events > 1 and events * shortlist_size(self.outputs.next_partners) > _MOST_CANDIDATES:
            events //= 2
        batch = self._watch.take_verdicts(batch)
        for piece in eviction.pieces(self.state, batch, events, self._farewell):
            admitted = admit(self.state, piece)
            self._outbox.note(admitted.events.slots)
            yield admitted
        self._watch.finish()

    def _farewell(self, slots: np.ndarray) -> None:
        if self._follower:
            self._follower.view.forget(slots)

    @property
    def probe(self) -> Probe:
        return Probe(self.model.network, self.state, self._paths)

    def answer(self, query: Query) -> Answer:
        """Changes no state."""
        if self.beliefs and query.question in (Question.BELIEF, Question.RISKIEST):
            return replace(self.beliefs.answer(query), model_version=self.model.version)
        return answer(query, self.probe, self.model.version)

    def switch(self, model: Model) -> None:
        """Carry on with any other model. It keeps the facts, and what weights of its own lineage learned."""
        self.model = model
        self.state.take_over(_reader(model))
        self._watch = Watch(self.state)
        followed = model.beliefs or keeper_of_facts(model.ontology, model.design.layout.encoding)
        self._follower = BeliefEngine(followed, state=self.state) if followed else None
        self.beliefs = self._follower if model.beliefs else None

    @contextmanager
    def lent_to(self, model: Model) -> Iterator["Engine"]:
        """An engine for `model` on this state. What it does there is undone afterwards."""
        with snapshots.borrowed(self.state):
            yield Engine(model, self.outputs, state=self.state)

    def summaries(self) -> dict[int, bytes]:
        """News of this shard's entities since the last call, for each other shard. Changes no state."""
        beliefs = belief_mirrors.collect(self.state) if self._follower else {}
        return mirrors.bundle(
            graph=self._outbox.collect(), beliefs=beliefs, verdicts=self._watch.verdicts.collect()
        )

    def absorb(self, payload: bytes) -> None:
        """Refresh mirrors from another shard's `summaries`."""
        parts = mirrors.unbundle(payload)
        before = self.state.nodes.size
        if "graph" in parts:
            mirrors.absorb(self.state, upgraded_summaries(self.state, "graph", parts["graph"]))
        if self._follower and GROUP in parts:
            belief_mirrors.absorb(self._follower.view, upgraded_summaries(self.state, GROUP, parts[GROUP]))
        if "verdicts" in parts:
            self._watch.verdicts.absorb(parts["verdicts"])
        eviction.spend(self.state, self.state.nodes.size - before, self._farewell)

    def erase(self, entity: Entity) -> list[Entity]:
        """Removes an entity with its pairs, labels and transient entities. Returns all that went."""
        erased = erasure.erase(self.state, entity, self._farewell)
        self._watch.erase([entity, *erased])
        return erased

    def entities_hashed_to(self, digest: int) -> list[Entity]:
        """Those whose names have this hash, of `graphtide.state.ownership.digests`."""
        return erasure.entities_hashed_to(self.state, digest)

    def sizes(self) -> dict[str, int]:
        return self.state.sizes() | {"verdicts": int(np.count_nonzero(self._watch.verdicts.in_force()))}

    def snapshot(self) -> Arrays:
        """Copies of all state."""
        return snapshots.snapshot(self.state)

    @classmethod
    def restore(
        cls,
        model: Model,
        arrays: Arrays,
        outputs: Outputs = Outputs(),
        capacity: Capacity = Capacity(),
        shard: Shard = Shard(),
    ) -> "Engine":
        """Any model can take over a snapshot, but one of format 1 or 2 must first open under its own."""
        format_ = arrays["format"][0]
        if format_ > snapshots.FORMAT:
            raise ModelError(f"the snapshot has format {format_}, from a later graphtide: upgrade")
        if format_ == snapshots.FORMAT:
            state = State(_reader(model), capacity, shard)
            snapshots.load(state, arrays)
            return cls(model, outputs, state=state)
        if arrays["layout"].tobytes().decode() != model.design.lineage:
            raise ModelError(
                f"a snapshot of format {format_} opens only under the model that wrote it, which "
                f"{model.version} is not: restore it with that one, and then switch"
            )
        engine = cls(model, outputs, capacity, shard)
        load_old_snapshot(engine.state, arrays, model.beliefs.layout if model.beliefs else None)
        return engine

    @classmethod
    def resharded(
        cls, model: Model, engines: Sequence["Engine"], outputs: Outputs, capacity: Capacity, shard: Shard
    ) -> "Engine":
        """A shard of another count, from all the shards of this one, which have applied the same events."""
        parts = [
            each
            if each.model.version == model.version
            else cls.restore(model, each.snapshot(), shard=each.shard)
            for each in engines
        ]
        engine = cls(model, outputs, capacity, shard)
        resharding.join(engine.state, [part.state for part in parts])
        if engine._follower:
            recount(engine._follower.view)
            belief_mirrors.reassign(engine.state)
        engine._watch.join([part.state for part in parts])
        resharding.cut(engine.state, engine._farewell)
        return engine


def _reader(model: Model) -> Reader:
    return Reader(model.design.layout, model.design.lineage, targets_of(model.beliefs))
