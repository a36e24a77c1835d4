"""Learning from a running stream: score new events, learn from them, and propose only a better model."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from graphtide.config.options import Capacity
from graphtide.engine import Engine
from graphtide.events.network import Network
from graphtide.model import Model
from graphtide.model_file import ModelError
from graphtide.training import TrainingError, TrainingSettings, held_out_loss, train
from graphtide_schemas.columns import EVENTS

FORMAT = 1
_ENGINE = "engine."
_GROWTH = 4  # a round is due when the stream has grown by one part in this many
_HELD_OUT = 4  # and it holds out one part in this many of the new events
_VALIDATION = 12
_MOST_SCORED = 8192


@dataclass(frozen=True)
class OnlineSettings:
    """Counts are of rows, labels included."""

    first_round: int = 2000  # also the shortest gap between rounds
    longest_gap: int = 25_000
    window: int = 100_000  # how many of the latest rows are learned from
    effort: float = 0.4
    seed: int = 0


class OnlineTrainer:
    """Keeps a window of recent rows and the graph as it stood before them. One caller at a time.

    The window holds, in order: rows that were learned from before; new rows, which a round scores and then
    learns from; and the newest, on which it judges its candidate, and which the next round learns from.
    """

    def __init__(
        self, live: Model, settings: OnlineSettings = OnlineSettings(), capacity: Capacity = Capacity()
    ) -> None:
        self.settings = settings
        self.live_loss: float | None = None
        self.last_report: dict[str, Any] = {}
        self._base = Engine(live, capacity=capacity)
        self._window: list[pa.RecordBatch] = []
        # Positions in the stream: the window's first row, the first never learned from, the end at the last
        # round, and the end.
        self._first = self._learned = self._last_round = self._seen = 0

    @property
    def live(self) -> Model:
        return self._base.model

    @property
    def due(self) -> bool:
        gap = max(self.settings.first_round, min(self._last_round // _GROWTH, self.settings.longest_gap))
        return self._seen - self._last_round >= gap

    def observe(self, batch: pa.RecordBatch) -> None:
        """Takes each row once, in about the order of time."""
        self._window.append(batch)
        self._seen += len(batch)
        if self._seen - self._first > 2 * self.settings.window:
            self._trim()

    def set_live(self, model: Model) -> None:
        """Follows a switch, promotion or rollback. A model that cannot read the graph starts an empty one."""
        if model.state_format == self.live.state_format:
            self._base.switch(model)
        else:
            self._base = Engine(model, capacity=self._base.capacity)

    def learn(self) -> Model | None:
        """One round. Returns a candidate that is finite and beat the live model, but does not adopt it."""
        window = self._trim()
        held_out = min((self._seen - max(self._last_round, self._first)) // _HELD_OUT, _MOST_SCORED)
        if not held_out:
            return None
        known, end = max(self._learned - self._first, 0), len(window) - held_out
        self._learned, self._last_round = self._first + end, self._seen
        engine = Engine.restore(self.live, self._base.snapshot(), capacity=self._base.capacity)
        self._score_and_apply(engine, window.slice(0, end), known)
        candidate = self._train(window.slice(0, end))
        self.last_report = {"events": self._seen, "held_out": held_out, "live": self.live.version}
        if candidate is None or not candidate.is_finite():
            return None
        rivals = {"live_loss": _on_equal_terms(self.live, candidate), "candidate_loss": candidate}
        losses = {
            name: held_out_loss(model, engine, window.slice(end), self._seen)
            for name, model in rivals.items()
        }
        self.last_report |= {name: loss for name, loss in losses.items() if math.isfinite(loss)}
        wins = self.last_report.get("candidate_loss", math.inf) < self.last_report.get("live_loss", math.inf)
        return candidate if wins else None

    def _score_and_apply(self, engine: Engine, rows: pa.RecordBatch, known: int) -> None:
        """Sets `live_loss` from the rows after the first `known`."""
        engine.replay(rows.slice(0, known))
        if self.live.trained:
            loss = held_out_loss(self.live, engine, rows.slice(known), self._seen)
            self.live_loss = loss if math.isfinite(loss) else None
        engine.replay(rows.slice(known))

    def _train(self, rows: pa.RecordBatch) -> Model | None:
        settings = TrainingSettings(seed=self.settings.seed + self._seen, effort=self.settings.effort)
        validation_from = len(rows) - len(rows) // _VALIDATION
        try:
            return train(
                rows, self.live.ontology, settings, validation_from=validation_from, start=self._base
            )
        except TrainingError:  # nothing to learn from yet, such as a start graph alone
            return None

    def _trim(self) -> pa.RecordBatch:
        """Moves what is too old for the window into the graph, and returns the window."""
        rows = self._rows()
        old = max(len(rows) - self.settings.window, 0)
        self._base.replay(rows.slice(0, old))
        self._window, self._first = [rows.slice(old)], self._first + old
        return self._window[0]

    def _rows(self) -> pa.RecordBatch:
        return pa.concat_batches(self._window) if self._window else pa.RecordBatch.from_pylist([], EVENTS)

    def snapshot(self) -> dict[str, np.ndarray]:
        return {
            "format": np.array([FORMAT]),
            "positions": np.array([self._first, self._learned, self._last_round, self._seen]),
            "window": np.frombuffer(self._rows().serialize(), np.uint8),
            **{_ENGINE + name: array for name, array in self._base.snapshot().items()},
        }

    @classmethod
    def restore(
        cls,
        live: Model,
        arrays: dict[str, np.ndarray],
        settings: OnlineSettings = OnlineSettings(),
        capacity: Capacity = Capacity(),
    ) -> "OnlineTrainer":
        if arrays["format"][0] > FORMAT:
            raise ModelError(
                f"the trainer's progress has format {arrays['format'][0]}, from a later graphtide"
            )
        trainer = cls(live, settings, capacity)
        state = {
            name.removeprefix(_ENGINE): array for name, array in arrays.items() if name.startswith(_ENGINE)
        }
        trainer._base = Engine.restore(live, state, capacity=capacity)
        trainer._window = [pa.ipc.read_record_batch(pa.py_buffer(arrays["window"]), EVENTS)]
        trainer._window[0].validate(full=True)
        trainer._first, trainer._learned, trainer._last_round, trainer._seen = arrays["positions"].tolist()
        return trainer


def _on_equal_terms(live: Model, candidate: Model) -> Model:
    """The live weights, answerable for all that the candidate knows: a loss skips kinds never seen."""
    network = Network.seeded(candidate.design, 0)
    network.load_state_dict(live.network.state_dict() | {"kind_counts": candidate.network.kind_counts})
    return Model(network, live.ontology, beliefs=live.beliefs)
