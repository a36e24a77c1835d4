"""Trains all four aggregators against Eq. 21, in batch or event by event (Algorithm 1)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from graphtide.beliefs.engine import BeliefEngine, rows_a_run
from graphtide.beliefs.examples import History, examples_for
from graphtide.beliefs.fitting import Lesson, optimiser
from graphtide.beliefs.frames import Frame
from graphtide.beliefs.layout import NONE, Layout, Preset
from graphtide.beliefs.model import BeliefModel
from graphtide.beliefs.propagation import Trace, propagate
from graphtide.beliefs.state import BeliefState
from graphtide.config.beliefs import BeliefError, configured
from graphtide.config.ontology import Ontology
from graphtide.config.options import Capacity, Report, Shard
from graphtide_schemas.columns import EventSource
from graphtide_schemas.kinds import Kind

_STEPS = 96  # of end-to-end descent, unless one pass over the stream takes more
_RUNS_A_PASS = 32
_RATES = {"batch": 0.01, "event": 0.002}
_CURVE_SAMPLE = 30_000
_PIECE = 65_536
_STAGE = "Learning beliefs"


class _Run(NamedTuple):
    """A stretch of the stream. For each lesson: its examples there, and their rows among the wanted."""

    trace: Trace
    examples: list[tuple[np.ndarray, np.ndarray]]


def train_beliefs(
    events: EventSource,
    ontology: Ontology,
    *,
    preset: str = "full",
    seed: int = 0,
    effort: float = 1.0,
    progress: Report | None = None,
    start: BeliefEngine | None = None,
) -> BeliefModel | None:
    """None without targets. A head that has no labels stays as it was.

    `preset` is "paper", "intrinsic", or anything else for the default. With `start`, training goes on from
    its weights and a copy of its state, and the result can replace its model in place.
    """
    if start is None and not ontology.targets:
        return None
    presets: dict[str, Preset] = {"paper": "paper", "intrinsic": "intrinsic"}
    model = (
        start.model.clone()
        if start
        else BeliefModel(Layout.fit(events, ontology, presets.get(preset, "full")), seed)
    )
    if _has_labels(events):
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.manual_seed(seed)
            _Training(model, events, start, np.random.default_rng(seed)).run(
                effort, progress or (lambda *_: None)
            )
    return model


def belief_loss(model: BeliefModel, start: BeliefEngine, events: EventSource) -> float | None:
    """The mean loss on the labels among events that follow on from `start`, or None if there are none.

    Nothing changes. Models that share a state format meet the same examples.
    """
    if not _has_labels(events):
        return None
    return _Training(model.clone(), events, start, np.random.default_rng(0)).loss()


def _has_labels(events: EventSource) -> bool:
    pieces = (events.slice(first, _PIECE) for first in range(0, len(events), _PIECE))
    return any((piece["kind"].to_numpy() == Kind.LABEL).any() for piece in pieces)


class _Training:
    def __init__(
        self, model: BeliefModel, events: EventSource, start: BeliefEngine | None, random: np.random.Generator
    ) -> None:
        self.model, self.schedule = model, configured().schedule
        # Examples name slots, so nothing may expire before training ends.
        self.state = BeliefState(model, Capacity(entities=2**31), start.state.shard if start else Shard())
        if start:
            self.state.restore(start.snapshot())
        length = 1 if self.schedule == "event" else min(-(-len(events) // _RUNS_A_PASS), rows_a_run(model))
        frames = list(self._frames(events, max(length, 1), strict=start is None))
        given = np.split(self.state.entities.labels.any(0), model.rules.columns[1:-1])
        history = History(frames, [np.flatnonzero(columns[1:]) for columns in given])
        chosen = (
            examples_for(history, model.layout, head, bool(estimator.timely), random)
            for head, estimator in zip(
                model.layout.heads, (start.model if start else model).estimators, strict=True
            )
        )
        self.lessons = [
            Lesson(estimator, examples, model.rules, random)
            for estimator, examples in zip(model.estimators, chosen, strict=True)
            if len(examples.label)
        ]
        self.runs = list(self._runs(frames)) if self.lessons else []

    def _frames(self, events: EventSource, length: int, strict: bool) -> Iterator[Frame]:
        for first in range(0, len(events), length):
            for batch, frame in self.state.frames(events.slice(first, length)):
                if strict and self.state.ignored_labels:
                    row = np.flatnonzero((frame.kind == Kind.LABEL) & (frame.target == NONE))[0]
                    raise BeliefError(_misfit(batch.slice(row, 1), self.model.layout))
                yield frame

    def _runs(self, frames: list[Frame]) -> Iterator[_Run]:
        """Applies the stream once, and reads each example as things stood at its moment."""
        first = 0
        for frame in frames:
            end, wanted = first + len(frame.slot), np.zeros(len(frame.slot), bool)
            spans = [np.arange(*np.searchsorted(each.examples.member, [first, end])) for each in self.lessons]
            members = [
                each.examples.member[rows] - first for each, rows in zip(self.lessons, spans, strict=True)
            ]
            wanted[np.concatenate(members)] = True
            trace, readings, _ = self.state.apply(frame, wanted)
            places = [(np.cumsum(wanted) - 1)[each] for each in members]
            for lesson, rows, place in zip(self.lessons, spans, places, strict=True):
                lesson.readings[rows] = torch.from_numpy(readings[place])
            yield _Run(trace, list(zip(spans, places, strict=True)))
            first = end
        for lesson in self.lessons:
            last = lesson.examples.member == NONE
            lesson.readings[last] = torch.from_numpy(self.state.read(lesson.examples.slot[last]))

    def run(self, effort: float, progress: Report) -> None:
        if not self.lessons:
            return
        for lesson in self.lessons:
            lesson.standardise()
        passes = 1 if self.schedule == "event" else max(round(effort * _STEPS / len(self.runs)), 1)
        total, descent = passes + 1 + len(self.lessons), self._optimiser()
        for done in range(passes + 1):
            progress(_STAGE, done, total)
            # The last pass learns nothing: it gives the states that the final weights will serve.
            self._pass(descent if done < passes else None)
            self._note_losses()
        for done, lesson in enumerate(self.lessons, passes + 2):
            if self.schedule == "batch":
                lesson.fit_readout(effort)
            else:
                lesson.calibrate()
            progress(_STAGE, done, total)
        self._note_losses()
        for weights in self.model.parameters():
            # The prior drives unused weights so near zero that their products would be slow subnormals.
            weights.data[weights.abs() < 1e-8] = 0

    def _optimiser(self) -> torch.optim.Optimizer:
        model, rate = self.model, _RATES[self.schedule]
        if any(estimator.trained for estimator in model.estimators):
            rate /= 4  # stored states came from the old weights, and must go on meaning much the same
        aggregators = [
            *model.intrinsic.parameters(),
            *model.space.parameters(),
            *model.extrinsic.parameters(),
        ]
        readouts = {
            "params": list(model.heads.parameters()),
            "lr": rate * min(4 / model.rules.features**0.5, 1),
        }
        return optimiser([{"params": aggregators}, readouts], rate)

    def loss(self) -> float | None:
        if not self.lessons:
            return None
        self._pass(None)
        return float(np.mean([each.mean_loss(np.arange(len(each.held_out))) for each in self.lessons]))

    def _pass(self, descent: torch.optim.Optimizer | None) -> None:
        self.model.train(descent is not None)
        intrinsic, extrinsic = self.state.entities.intrinsic.copy(), self.state.entities.extrinsic.copy()
        for run in self.runs:
            with torch.set_grad_enabled(descent is not None and bool(run.trace.wanted.any())):
                states, _ = propagate(self.model, run.trace, intrinsic, extrinsic)
                losses = list(self._losses(run, states, descent is not None))
            if descent and losses:
                descent.zero_grad()
                torch.stack(losses).sum().backward()
                torch.nn.utils.clip_grad_norm_(self.model.parameters(), 5.0, foreach=True)
                descent.step()
        for lesson in self.lessons:
            last = lesson.examples.member == NONE
            slots = lesson.examples.slot[last]
            lesson.states[last] = self.model.stored_states(intrinsic[slots], extrinsic[slots])
        self.model.eval()

    def _losses(self, run: _Run, states: torch.Tensor, learning: bool) -> Iterator[torch.Tensor]:
        for lesson, (rows, places) in zip(self.lessons, run.examples, strict=True):
            lesson.states[rows] = states.detach()[places]
            taught = ~lesson.held_out[rows]
            if learning and taught.any():
                usual = max(len(lesson.held_out) / len(self.runs), 1)
                yield lesson.loss(rows[taught], states[places[taught]]) / usual

    def _note_losses(self) -> None:
        point: dict[str, object] = {"stage": "beliefs", "step": len(self.model.learning_curve)}
        for name, held_out in (("training_loss", False), ("validation_loss", True)):
            parts = [(lesson, np.flatnonzero(lesson.held_out == held_out)) for lesson in self.lessons]
            losses = [
                lesson.mean_loss(rows[:: 1 + len(rows) // _CURVE_SAMPLE])
                for lesson, rows in parts
                if len(rows)
            ]
            point[name] = float(np.mean(losses)) if losses else None
        self.model.learning_curve.append(point)


def _misfit(label: pa.RecordBatch, layout: Layout) -> str:
    row = label.to_pylist()[0]
    entity = row["participants"][0]
    values = [
        value
        for each in row["attributes"]
        for sort, value in each.items()
        if sort != "name" and value is not None
    ]
    declared = "; ".join(
        f"{name!r} of {target.entity!r} is {', '.join(map(repr, target.classes)) or 'a number'}"
        for name, target in layout.targets
    )
    return (
        f"the label {row['relation']!r} = {next(iter(values), None)!r} of {entity['type']!r} "
        f"{entity['id']!r} fits no target of the ontology: {declared}"
    )
