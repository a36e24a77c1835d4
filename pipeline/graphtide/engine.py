"""The one engine behind training, evaluation, file scoring and the workers."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch

from graphtide.answers import answer
from graphtide.beliefs.engine import BeliefEngine
from graphtide.config.options import Capacity, Outputs, Shard
from graphtide.events import stream
from graphtide.events.forecasts import shortlist_size
from graphtide.events.probe import Probe
from graphtide.model import Model
from graphtide.model_file import ModelError
from graphtide.state.capacity import CHECK_EVERY, enforce
from graphtide.state.events import without_labels
from graphtide.state.overhearing import overheard
from graphtide.state.paths import Paths
from graphtide.state.state import EVENTS_SEEN, GraphState
from graphtide.state.summaries import Outbox, absorb, bundle, unbundle
from graphtide.upgrades import state_from_1
from graphtide_schemas.columns import PREDICTIONS
from graphtide_schemas.kinds import Kind
from graphtide_schemas.queries import Answer, Query, Question

STATE_FORMAT = 2
# Events are walked in pieces that spread the cost of each call, but hold at most this many candidates.
_CANDIDATES = 32_768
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
    ) -> None:
        self.model, self.outputs, self.capacity, self.shard = model, outputs, capacity, shard
        self.state = GraphState(model.design.layout)
        self._paths = Paths.empty()
        self._outbox = Outbox(shard)
        self.beliefs = BeliefEngine(model.beliefs, capacity, shard) if model.beliefs else None

    @torch.inference_mode()
    def process(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Apply a batch. Returns a prediction for each event, but no label, whose anchor this shard owns."""
        predictions, first = [], 0
        beliefs = self._process_beliefs(self.beliefs, batch) if self.beliefs else None
        for piece in self._pieces(without_labels(batch)):
            rows, columns = stream.predict(
                self.model.network, self.state, self._paths, piece, self.shard, self.outputs
            )
            if len(rows):
                columns["beliefs"] = (
                    stream.empty_lists("beliefs", len(rows))
                    if beliefs is None
                    else beliefs.take(first + rows)
                )
                columns["model_version"] = pa.repeat(self.model.version, len(rows))
                predictions.append(pa.RecordBatch.from_pydict(columns, PREDICTIONS))
            first += len(piece)
        return predictions[0] if len(predictions) == 1 else pa.concat_batches([_NO_PREDICTIONS, *predictions])

    @torch.inference_mode()
    def replay(self, batch: pa.RecordBatch) -> None:
        """Apply a batch as `process` does, without predicting."""
        if self.beliefs:
            self.beliefs.replay(batch.filter(~overheard(batch, self.shard)))
        for piece in self._pieces(without_labels(batch)):
            stream.replay(self.model.network, self.state, self._paths, piece, self.shard)

    def _process_beliefs(self, beliefs: BeliefEngine, batch: pa.RecordBatch) -> pa.Array:
        """Beliefs take no notice of overheard events, which get a null."""
        foreign = overheard(batch, self.shard)
        if not foreign.any():
            return beliefs.process(batch)
        lists = beliefs.process(batch.filter(~foreign))
        foreign = foreign[batch["kind"].to_numpy() != Kind.LABEL]
        return lists.take(pa.array(np.cumsum(~foreign) - 1, mask=foreign))

    def _pieces(self, events: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Cuts at fixed counts of events, where the cap is enforced, wherever the batches happen to end."""
        totals, first, size = self.state.graph.totals, 0, CHECK_EVERY
        while size > 1 and size * shortlist_size(self.outputs.next_partners) > _CANDIDATES:
            size //= 2
        while first < len(events):
            piece = events.slice(first, size - totals[EVENTS_SEEN] % size)
            yield piece
            self._outbox.note(self.state, piece)
            first += len(piece)
            totals[EVENTS_SEEN] += len(piece)
            if totals[EVENTS_SEEN] % CHECK_EVERY == 0:
                enforce(self.state, self.capacity)

    @property
    def probe(self) -> Probe:
        return Probe(self.model.network, self.state, self._paths)

    def answer(self, query: Query) -> Answer:
        """Changes no state."""
        if self.beliefs and query.question == Question.BELIEF:
            return replace(self.beliefs.answer(query), model_version=self.model.version)
        return answer(query, self.probe, self.shard, self.model.version)

    def switch(self, model: Model) -> None:
        """Carry on with other weights."""
        if model.state_format != self.model.state_format:
            raise ModelError(
                f"model {model.version} was not trained from {self.model.version}, "
                "so it cannot read its state: run `graphtide rebuild`"
            )
        self.model = model
        if self.beliefs and model.beliefs:
            self.beliefs.switch(model.beliefs)

    def summaries(self) -> dict[int, bytes]:
        """News of this shard's entities since the last call, for each other shard. Changes no state."""
        beliefs = self.beliefs.summaries() if self.beliefs else {}
        return bundle(graph=self._outbox.collect(self.state), beliefs=beliefs)

    def absorb(self, payload: bytes) -> None:
        """Refresh mirrors from another shard's `summaries`."""
        parts = unbundle(payload)
        if "graph" in parts:
            absorb(self.state, parts["graph"])
        if self.beliefs and "beliefs" in parts:
            self.beliefs.absorb(parts["beliefs"])

    def sizes(self) -> dict[str, int]:
        return self.state.sizes() | (self.beliefs.sizes() if self.beliefs else {})

    def snapshot(self) -> dict[str, np.ndarray]:
        """Copies of all state."""
        header = {"format": np.array([STATE_FORMAT]), "layout": _text(self.model.state_format)}
        return header | self.state.snapshot() | (self.beliefs.snapshot() if self.beliefs else {})

    @classmethod
    def restore(
        cls, model: Model, arrays: dict[str, np.ndarray], outputs: Outputs = Outputs(),
        capacity: Capacity = Capacity(), shard: Shard = Shard(),
    ) -> "Engine":  # fmt: skip
        if arrays["format"][0] > STATE_FORMAT:
            raise ModelError(
                f"the snapshot has format {arrays['format'][0]}, from a later graphtide: upgrade"
            )
        if not np.array_equal(arrays["layout"], _text(model.state_format)):
            raise ModelError(f"model {model.version} cannot read this snapshot: run `graphtide rebuild`")
        if arrays["format"][0] == 1:
            arrays = state_from_1(arrays)
        engine = cls(model, outputs, capacity, shard)
        engine.state = GraphState.restore(model.design.layout, arrays)
        if model.beliefs:
            engine.beliefs = BeliefEngine.restore(model.beliefs, arrays, capacity, shard)
        return engine


def _text(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8)
