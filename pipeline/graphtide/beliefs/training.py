"""Trains all four aggregators against Eq. 21, in batch or event by event (Algorithm 1)."""

from collections.abc import Collection, Iterator
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from graphtide.beliefs.columns import PREFIX
from graphtide.beliefs.context import contexts_at
from graphtide.beliefs.engine import BeliefEngine, reader_for, rows_a_run
from graphtide.beliefs.examples import History, examples_for
from graphtide.beliefs.fitting import HeadFit, optimiser
from graphtide.beliefs.frames import Frame
from graphtide.beliefs.layout import NONE, BeliefLayout, Preset
from graphtide.beliefs.model import BeliefModel
from graphtide.beliefs.propagation import Trace, propagate
from graphtide.config.beliefs import BeliefError, configured
from graphtide.config.ontology import Ontology
from graphtide.config.options import Report
from graphtide.events.network import Network
from graphtide.state.eviction import NO_CAP
from graphtide.state.snapshots import borrowed
from graphtide.state.state import State
from graphtide_schemas.columns import EventSource
from graphtide_schemas.kinds import Kind

_STEPS = 96  # of end-to-end descent, unless one pass over the stream takes more
_RUNS_A_PASS = 32
_RATES = {"batch": 0.01, "event": 0.002}
_CURVE_SAMPLE = 30_000
_PIECE = 65_536
_HIDDEN_SHARE = 0.02  # of each attribute's values
_STAGE = "Learning beliefs"


class _Run(NamedTuple):
    """A stretch of the stream. For each fit: its examples there, and their rows among the wanted."""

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
    network: Network | None = None,
    only: Collection[str] | None = None,
) -> BeliefModel | None:
    """None without targets. A head that has no labels stays as it was.

    `preset` is "paper", "intrinsic", or anything else for the default. With `start`, training goes on from
    its weights and its state, which is left as it is, and the result keeps what that state has learned.
    An event's risk reads the intensities of `network`, with which it must then be served.
    With `only`, no head learns but those of these targets' own types.
    """
    if start is None and not ontology.targets:
        return None
    presets: dict[str, Preset] = {"paper": "paper", "intrinsic": "intrinsic"}
    model = (
        start.model.clone()
        if start
        else BeliefModel(BeliefLayout.fit(events, ontology, presets.get(preset, "full"), seed), seed)
    )
    if _has_labels(events):
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.manual_seed(seed)
            training = _Training(
                model, events, start, np.random.default_rng(seed), network, _HIDDEN_SHARE, only
            )
            training.run(effort, progress or (lambda *_: None))
    return model


def belief_loss(
    model: BeliefModel,
    start: BeliefEngine,
    events: EventSource,
    targets: Collection[str] | None = None,
    network: Network | None = None,
) -> float | None:
    """The mean loss on the labels among events that follow on from `start`, or None if there are none.

    Nothing changes. With `targets`, only those count.
    """
    if not _has_labels(events):
        return None
    return _Training(model.clone(), events, start, np.random.default_rng(0), network).loss(targets)


def _has_labels(events: EventSource) -> bool:
    pieces = (events.slice(first, _PIECE) for first in range(0, len(events), _PIECE))
    return any((piece["kind"].to_numpy() == Kind.LABEL).any() for piece in pieces)


def _hide_attributes(model: BeliefModel, frame: Frame, share: float, random: np.random.Generator) -> None:
    """A model that never saw an attribute missing would take it for its mean, which is seldom risky."""
    names, attribute = np.unique(model.framer.columns, return_inverse=True)
    hidden = random.random((len(frame.kind), len(names))) < share
    frame.values[hidden[:, attribute]] = 0
    frame.present[hidden[:, attribute]] = False
    frame.categories[hidden[:, np.searchsorted(names, model.layout.reads.categories)]] = 0


class _Training:
    def __init__(
        self,
        model: BeliefModel,
        events: EventSource,
        start: BeliefEngine | None,
        random: np.random.Generator,
        network: Network | None = None,
        hidden: float = 0,
        only: Collection[str] | None = None,
    ) -> None:
        self.model = model
        self._only = only
        self.schedule = configured().schedule
        with borrowed(start.state) if start else nullcontext():
            engine = BeliefEngine(model, state=start.state if start else None)
            engine.state.capacity = NO_CAP  # examples name slots, so nothing may expire
            self.view = engine.view
            length = (
                1 if self.schedule == "event" else min(-(-len(events) // _RUNS_A_PASS), rows_a_run(model))
            )
            frames = list(self._frames(engine, events, max(length, 1), strict=start is None))
            for frame in frames if hidden else ():
                _hide_attributes(model, frame, hidden, random)
            history = self._history(frames)
            self.fits = list(self._fits(history, start.model if start else model, random))
            self.runs = list(self._runs(frames)) if self.fits else []
            self._take_states()
        self._read_contexts(events, history, start, network, random, 2 * hidden)

    def _frames(
        self, engine: BeliefEngine, events: EventSource, length: int, strict: bool
    ) -> Iterator[Frame]:
        for first in range(0, len(events), length):
            for admitted in engine.walked(events.slice(first, length), length):
                frame = self.view.frame(admitted)
                if strict and engine.state.total("ignored_labels"):
                    row = np.flatnonzero((frame.kind == Kind.LABEL) & (frame.target == NONE))[0]
                    raise BeliefError(_misfit(admitted.batch.slice(row, 1), self.model.layout))
                yield frame

    def _history(self, frames: list[Frame]) -> History:
        given = np.split(self.view.state.entities[PREFIX + "labels"].any(0), self.model.rules.columns[1:-1])
        return History(frames, [np.flatnonzero(columns[1:]) for columns in given])

    def _fits(self, history: History, before: BeliefModel, random: np.random.Generator) -> Iterator[HeadFit]:
        model = self.model
        for head, estimator, earlier in zip(
            model.layout.heads, model.estimators, before.estimators, strict=True
        ):
            if self._only is not None and (
                head.derived or model.layout.targets[head.target][0] not in self._only
            ):
                continue
            examples = examples_for(history, model.layout, head, bool(earlier.timely), random)
            if len(examples.label):
                yield HeadFit(estimator, examples, model.rules, random)

    def _take_states(self) -> None:
        """Copies the learned states that are read, and points the runs at the copies."""
        ends = [self.view.details_of(fit.examples.slot[fit.examples.member == NONE]) for fit in self.fits]
        is_read = np.zeros(self.view.state.details.size, bool)
        for rows in (*ends, *(run.trace.detail for run in self.runs)):
            is_read[rows] = True
        places = np.cumsum(is_read) - 1
        self._ends = [places[rows] for rows in ends]
        for run in self.runs:
            run.trace.detail[:] = places[run.trace.detail]
        self._intrinsic = self.view.state.details[PREFIX + "intrinsic"][is_read]
        self._extrinsic = self.view.state.details[PREFIX + "extrinsic"][is_read]

    def _read_contexts(
        self,
        events: EventSource,
        history: History,
        start: BeliefEngine | None,
        network: Network | None,
        random: np.random.Generator,
        hidden: float,
    ) -> None:
        """Only now is it known which events are examples, so the stream is walked again."""
        fits = [fit for fit in self.fits if fit.estimator.context]
        if not fits:
            return
        shown = [(fit.examples.member != NONE) & (random.random(len(fit.held_out)) >= hidden) for fit in fits]
        wanted = [history.row[fit.examples.member[each]] for fit, each in zip(fits, shown, strict=True)]
        rows = np.unique(np.concatenate(wanted))
        with borrowed(start.state) if start else nullcontext():
            state = start.state if start else State(reader_for(self.model, network))
            contexts = contexts_at(rows, events, self.model.layout.reads, state, network)
        for fit, examples, own in zip(fits, shown, wanted, strict=True):
            fit.readings.numpy()[examples, self.model.rules.features :] = contexts[np.searchsorted(rows, own)]

    def _runs(self, frames: list[Frame]) -> Iterator[_Run]:
        """Applies the stream once, and reads each example as things stood at its moment."""
        first = 0
        for frame in frames:
            end = first + len(frame.slot)
            wanted = np.zeros(len(frame.slot), bool)
            spans = [np.arange(*np.searchsorted(each.examples.member, [first, end])) for each in self.fits]
            members = [
                each.examples.member[rows] - first for each, rows in zip(self.fits, spans, strict=True)
            ]
            wanted[np.concatenate(members)] = True
            trace, readings, _ = self.view.apply(frame, wanted)
            places = [(np.cumsum(wanted) - 1)[each] for each in members]
            for fit, rows, place in zip(self.fits, spans, places, strict=True):
                fit.readings[rows, : readings.shape[1]] = torch.from_numpy(readings[place])
            yield _Run(trace, list(zip(spans, places, strict=True)))
            first = end
        for fit in self.fits:
            last = fit.examples.member == NONE
            fit.readings[last, : self.model.rules.features] = torch.from_numpy(
                self.view.read(fit.examples.slot[last])
            )

    def run(self, effort: float, progress: Report) -> None:
        if not self.fits:
            return
        for fit in self.fits:
            fit.standardise()
        passes = 1 if self.schedule == "event" else max(round(effort * _STEPS / len(self.runs)), 1)
        total = passes + 1 + len(self.fits)
        descent = self._optimiser()
        for done in range(passes + 1):
            progress(_STAGE, done, total)
            # The last pass learns nothing: it gives the states that the final weights will serve.
            self._pass(descent if done < passes else None)
            self._note_losses()
        for done, fit in enumerate(self.fits, passes + 2):
            if self.schedule == "batch":
                fit.fit_readout(effort)
            else:
                fit.calibrate()
            progress(_STAGE, done, total)
        self._note_losses()
        for weights in self.model.parameters():
            # The prior drives unused weights so near zero that their products would be slow subnormals.
            weights.data[weights.abs() < 1e-8] = 0

    def _optimiser(self) -> torch.optim.Optimizer:
        model = self.model
        rate = _RATES[self.schedule]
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

    def loss(self, targets: Collection[str] | None = None) -> float | None:
        layout = self.model.layout
        counted = [
            estimator
            for head, estimator in zip(layout.heads, self.model.estimators, strict=True)
            if targets is None or layout.targets[head.target][0] in targets
        ]
        fits = [each for each in self.fits if each.estimator in counted]
        if not fits:
            return None
        self._pass(None)
        return float(np.mean([each.mean_loss(np.arange(len(each.held_out))) for each in fits]))

    def _pass(self, descent: torch.optim.Optimizer | None) -> None:
        self.model.train(descent is not None)
        intrinsic = self._intrinsic.copy()
        extrinsic = self._extrinsic.copy()
        for run in self.runs:
            with torch.set_grad_enabled(descent is not None and bool(run.trace.wanted.any())):
                states, _ = propagate(self.model, run.trace, intrinsic, extrinsic)
                losses = list(self._losses(run, states, descent is not None))
            if descent and losses:
                descent.zero_grad()
                torch.stack(losses).sum().backward()
                torch.nn.utils.clip_grad_norm_(self.model.parameters(), 5.0, foreach=True)
                descent.step()
        for fit, ends in zip(self.fits, self._ends, strict=True):
            fit.states[fit.examples.member == NONE] = self.model.stored_states(
                intrinsic[ends], extrinsic[ends]
            )
        self.model.eval()

    def _losses(self, run: _Run, states: torch.Tensor, learning: bool) -> Iterator[torch.Tensor]:
        for fit, (rows, places) in zip(self.fits, run.examples, strict=True):
            fit.states[rows] = states.detach()[places]
            taught = ~fit.held_out[rows]
            if learning and taught.any():
                usual = max(len(fit.held_out) / len(self.runs), 1)
                yield fit.loss(rows[taught], states[places[taught]]) / usual

    def _note_losses(self) -> None:
        point: dict[str, object] = {"stage": "beliefs", "step": len(self.model.learning_curve)}
        for name, held_out in (("training_loss", False), ("validation_loss", True)):
            parts = [(fit, np.flatnonzero(fit.held_out == held_out)) for fit in self.fits]
            losses = [
                fit.mean_loss(rows[:: 1 + len(rows) // _CURVE_SAMPLE]) for fit, rows in parts if len(rows)
            ]
            point[name] = float(np.mean(losses)) if losses else None
        self.model.learning_curve.append(point)


def _misfit(label: pa.RecordBatch, layout: BeliefLayout) -> str:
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
