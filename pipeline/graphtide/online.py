"""Learning from a running stream: score new events, learn from them, and propose only a better model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.beliefs.model import BeliefModel
from graphtide.beliefs.training import belief_loss, train_beliefs
from graphtide.config.event_members import with_event_members
from graphtide.config.model_file import ModelError
from graphtide.config.ontology import Ontology
from graphtide.config.options import Capacity
from graphtide.engine import Engine
from graphtide.events.network import Network
from graphtide.model import Model
from graphtide.training import TrainingError, TrainingSettings, held_out_loss, train
from graphtide.training.backlog import Backlog, Lesson, label_delay, under
from graphtide.training.erasing import hashed_to, names_any, transients_met
from graphtide.training.extending import lacks_something, with_new_attributes, with_new_beliefs
from graphtide_schemas.columns import EVENTS
from graphtide_schemas.kinds import Entity
from graphtide_schemas.verdicts import VERDICT_TARGET

FORMAT = 1
_ENGINE = "engine."
_BACKLOG = "backlog."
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
    backlog: int = 8_000_000  # how many earlier ones may wait for their labels
    effort: float = 0.4
    seed: int = 0


class OnlineTrainer:
    """Keeps a window of recent rows and the graph as it stood before them. One caller at a time.

    The window holds, in order: rows that were learned from before; new rows, which a round scores and then
    learns from; and the newest, on which it judges its candidate, and which the next round learns from.
    If events' labels come too late for the window, beliefs learn from a `Backlog` instead.
    """

    def __init__(
        self, live: Model, settings: OnlineSettings = OnlineSettings(), capacity: Capacity = Capacity()
    ) -> None:
        self.settings = settings
        self.live_loss: float | None = None
        self.last_report: dict[str, Any] = {}
        self._base = Engine(live, capacity=capacity)
        self._ontology = live.ontology
        self._rounds = 0
        self._backlog: Backlog | None = None
        self._label_delay: int | None = None  # in microseconds, once a label has shown it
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
        batch = batch.filter(pc.not_equal(batch["relation"], VERDICT_TARGET))  # no model learns from those
        self._window.append(with_event_members(batch, self._ontology.transient_types))
        self._seen += len(batch)
        if self._seen - self._first > 2 * self.settings.window:
            self._trim()

    def set_live(self, model: Model) -> None:
        """Follows a switch, promotion or rollback."""
        for engine in self._engines():
            engine.switch(model)
        self.extend(model.ontology)

    def _engines(self) -> list[Engine]:
        return [self._base] if self._backlog is None else [self._base, self._backlog.engine]

    def extend(self, ontology: Ontology) -> None:
        """Later candidates have this ontology's targets and classes, if it adds to the one that they had."""
        if not ontology.conflicts_with(self._ontology) or self._ontology.conflicts_with(self.live.ontology):
            self._ontology = ontology

    def learn(self) -> Model | None:
        """One round. Returns a candidate that is finite and beat the live model, but does not adopt it."""
        window = self._trim()
        held_out = min((self._seen - max(self._last_round, self._first)) // _HELD_OUT, _MOST_SCORED)
        if not held_out:
            return None
        taught = window.slice(0, len(window) - held_out)
        self._score_new_rows(taught, max(self._learned - self._first, 0))
        self._learned = self._first + len(taught)
        self._last_round = self._seen
        self.last_report = {"events": self._seen, "held_out": held_out, "live": self.live.version}

        rival = with_new_attributes(self.live, self._ontology, taught)
        if self._backlog is not None and self._label_delay is not None:
            return self._learn_apart(self._backlog, self._label_delay, rival, window, len(taught))
        return self._winner(rival, self._starting_model(rival, taught), window, len(taught))

    def _winner(self, rival: Model, start: Model, window: pa.RecordBatch, cut: int) -> Model | None:
        """Trains `start` on the rows before `cut`, and returns it if it beats `rival` on the rest."""
        taught = window.slice(0, cut)
        candidate = self._train(start, taught)
        if candidate is None or not candidate.is_finite():
            return None
        # Only what both have learned can be compared. Beliefs that have learned nothing are no rival.
        targets = _trained_targets(rival) or None
        rivals = {
            "live_loss": _on_equal_terms(rival if targets else start, candidate),
            "candidate_loss": candidate,
        }
        for name, model in rivals.items():
            loss = self._loss(model, taught, window.slice(cut), targets if start is not rival else None)
            if math.isfinite(loss):
                self.last_report[name] = loss
        wins = self.last_report.get("candidate_loss", math.inf) < self.last_report.get("live_loss", math.inf)
        return candidate if wins else None

    def _learn_apart(
        self, backlog: Backlog, delay: int, rival: Model, window: pa.RecordBatch, cut: int
    ) -> Model | None:
        """The event model learns from the window, and beliefs from the latest rows whose labels have come."""
        alone = Model(rival.network, rival.ontology)
        of_events = self._winner(alone, alone, window, cut)
        network = (of_events or alone).network
        model = Model(network, rival.ontology, beliefs=rival.beliefs)
        until = int(np.median(window["time"][cut:])) - delay
        lesson = backlog.lesson(window, until, self.settings.window, self.settings.first_round)
        beliefs = self._better_beliefs(backlog.engine, model, lesson) if lesson else None
        if of_events is None and beliefs is None:
            return None
        candidate = Model(
            network, rival.ontology, (of_events or alone).learning_curve, beliefs or rival.beliefs
        )
        return candidate if candidate.is_finite() else None

    def _better_beliefs(self, behind: Engine, rival: Model, lesson: Lesson) -> BeliefModel | None:
        start = self._starting_model(rival, lesson.taught)
        with behind.lent_to(start) as engine:
            beliefs = train_beliefs(
                lesson.taught,
                start.ontology,
                seed=self.settings.seed + self._seen,
                effort=self.settings.effort,
                start=engine.beliefs,
                network=start.network,
            )
        targets = _trained_targets(rival) or None
        losses = {}
        for name, each in (
            ("live_belief_loss", (rival if targets else start).beliefs),
            ("belief_loss", beliefs),
        ):
            with behind.lent_to(Model(start.network, start.ontology, beliefs=each)) as engine:
                assert each and engine.beliefs
                engine.replay(lesson.before_held_out, alerts=False)
                losses[name] = belief_loss(each, engine.beliefs, lesson.held_out, targets, start.network)
        self.last_report |= {name: loss for name, loss in losses.items() if loss and math.isfinite(loss)}
        wins = self.last_report.get("belief_loss", math.inf) < self.last_report.get(
            "live_belief_loss", math.inf
        )
        return beliefs if wins else None

    def _starting_model(self, model: Model, rows: pa.RecordBatch) -> Model:
        """Beliefs that lack something start afresh, in every other round if the old ones are trained."""
        self._rounds += 1
        may_restart = self._rounds % 2 or not _trained_targets(model)
        if may_restart and lacks_something(model.beliefs, model.ontology, rows):
            return with_new_beliefs(model, rows, self.settings.seed + self._seen)
        return model

    def _score_new_rows(self, rows: pa.RecordBatch, known: int) -> None:
        """Sets `live_loss` from the rows after the first `known`."""
        if self.live.trained:
            loss = self._loss(self.live, rows.slice(0, known), rows.slice(known))
            self.live_loss = loss if math.isfinite(loss) else None

    def _loss(
        self, model: Model, before: pa.RecordBatch, rows: pa.RecordBatch, targets: set[str] | None = None
    ) -> float:
        with self._base.lent_to(model) as engine:
            engine.replay(before, alerts=False)
            return held_out_loss(engine, rows, self._seen, targets)

    def _train(self, start: Model, rows: pa.RecordBatch) -> Model | None:
        settings = TrainingSettings(seed=self.settings.seed + self._seen, effort=self.settings.effort)
        validation_from = len(rows) - len(rows) // _VALIDATION
        try:
            with self._base.lent_to(start) as engine:
                return train(rows, start.ontology, settings, validation_from=validation_from, start=engine)
        except TrainingError:  # nothing to learn from yet, such as a start graph alone
            return None

    def erase(self, entity: Entity) -> list[Entity]:
        """Removes an entity from the graphs and the rows kept, with its events. Returns all that went."""
        transient = self.live.design.layout.transient
        from_graphs = [each for engine in self._engines() for each in engine.erase(entity)]
        from_rows = [each for rows in self._kept_rows() for each in transients_met(rows, entity, transient)]
        erased = list(dict.fromkeys([entity, *from_graphs, *from_rows]))
        if self._backlog is not None:
            self._backlog.keep(lambda rows: ~names_any(rows, erased))
        rows = self._rows()
        gone = names_any(rows, erased)
        self._window = [rows.filter(~gone)]
        # The window's end stays where it is in the stream.
        self._learned += int(np.count_nonzero(gone[max(self._learned - self._first, 0) :]))
        self._last_round += int(np.count_nonzero(gone[max(self._last_round - self._first, 0) :]))
        self._first += int(np.count_nonzero(gone))
        return erased

    def entities_hashed_to(self, digest: int) -> list[Entity]:
        """Those in the graphs or the rows kept whose names have this hash."""
        in_graphs = [each for engine in self._engines() for each in engine.entities_hashed_to(digest)]
        in_rows = [each for rows in self._kept_rows() for each in hashed_to(rows, digest)]
        return list(dict.fromkeys([*in_graphs, *in_rows]))

    def _trim(self) -> pa.RecordBatch:
        """Moves what is too old for the window into the graph, and returns the window."""
        rows = self._rows()
        old = max(len(rows) - self.settings.window, 0)
        self._hold_back(rows, old)
        self._base.replay(rows.slice(0, old), alerts=False)
        self._window = [rows.slice(old)]
        self._first = self._first + old
        return self._window[0]

    def _hold_back(self, rows: pa.RecordBatch, old: int) -> None:
        """Keeps the first `old` rows in the backlog, unless labels are known to come within the window."""
        if not old or not self.live.ontology.labels_events:
            return
        if (delay := label_delay(rows, self._base.state)) is not None:
            self._label_delay = delay
        quarter, three_quarters = np.quantile(rows["time"][old:], [0.25, 0.75])
        if self._label_delay is not None and self._label_delay <= three_quarters - quarter:
            self._backlog = None
            return
        if self._backlog is None:
            self._backlog = Backlog(
                Engine.restore(self.live, self._base.snapshot(), capacity=self._base.capacity)
            )
        self._backlog.push(rows.slice(0, old), self.settings.backlog)

    def _kept_rows(self) -> Iterator[pa.RecordBatch]:
        yield self._rows()
        if self._backlog is not None:
            yield from self._backlog.batches()

    def _rows(self) -> pa.RecordBatch:
        return pa.concat_batches(self._window) if self._window else pa.RecordBatch.from_pylist([], EVENTS)

    def snapshot(self) -> dict[str, np.ndarray]:
        backlog = {} if self._backlog is None else self._backlog.snapshot()
        return {
            "format": np.array([FORMAT]),
            "positions": np.array([self._first, self._learned, self._last_round, self._seen]),
            "rounds": np.array([self._rounds]),
            "label_delay": np.array([] if self._label_delay is None else [self._label_delay], np.int64),
            "window": np.frombuffer(self._rows().serialize(), np.uint8),
            **{_ENGINE + name: array for name, array in self._base.snapshot().items()},
            **{_BACKLOG + name: array for name, array in backlog.items()},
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
        trainer._base = Engine.restore(live, under(_ENGINE, arrays), capacity=capacity)
        if backlog := under(_BACKLOG, arrays):
            trainer._backlog = Backlog.restore(live, backlog, capacity)
        trainer._label_delay = next(map(int, arrays.get("label_delay", [])), None)
        trainer._window = [pa.ipc.read_record_batch(pa.py_buffer(arrays["window"]), EVENTS)]
        trainer._window[0].validate(full=True)
        trainer._first, trainer._learned, trainer._last_round, trainer._seen = arrays["positions"].tolist()
        trainer._rounds = int(arrays.get("rounds", [0])[0])
        return trainer


def _trained_targets(model: Model) -> set[str]:
    if model.beliefs is None:
        return set()
    layout = model.beliefs.layout
    heads = zip(layout.heads, model.beliefs.estimators, strict=True)
    return {layout.targets[head.target][0] for head, estimator in heads if estimator.trained}


def _on_equal_terms(live: Model, candidate: Model) -> Model:
    """The live weights, answerable for all that the candidate knows: a loss skips kinds never seen."""
    network = Network.seeded(candidate.design, 0)
    network.load_state_dict(live.network.state_dict() | {"kind_counts": candidate.network.kind_counts})
    return Model(network, live.ontology, beliefs=live.beliefs)
