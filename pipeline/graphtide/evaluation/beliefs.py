"""The belief measures, beside label propagation and a model that sees only an entity's own attributes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from sklearn.metrics import average_precision_score, f1_score

from graphtide.beliefs import BeliefEngine, BeliefModel, train_beliefs
from graphtide.beliefs.frames import label_values
from graphtide.beliefs.layout import MEETINGS
from graphtide.config.ontology import Ontology, Target
from graphtide.config.options import Report
from graphtide.evaluation.results import Calibration, Estimate, Measure, area_under_curve, reliability
from graphtide.evaluation.timeline import CannotEvaluate
from graphtide.state.labels import as_texts, text_codes
from graphtide.tables.arrow import entity_names, entity_of, flattened, to_numpy
from graphtide.tables.names import Vocabulary
from graphtide_schemas.columns import EventSource
from graphtide_schemas.kinds import Kind
from graphtide_schemas.queries import Query, Question

RUNS = 5
_STUDENT_95 = 2.776  # for the mean of five runs
_PROPAGATION_ROUNDS = 30
_RESAMPLES = 50
_STAGE = "Measuring beliefs"

Trainer = Callable[..., BeliefModel | None]
Results = list[Measure | Calibration]


def evaluate_beliefs(
    events: EventSource,
    ontology: Ontology,
    *,
    label_delay: float = 0,
    history: int = 0,
    test_from: int | None = None,
    label_order: np.ndarray | None = None,
    preset: str = "full",
    seed: int = 0,
    progress: Report | None = None,
) -> Results:
    """Measures each target of `ontology` that has labels among `events`.

    With late labels, two classes give `belief_ap` on the entities that first appear from the time
    `test_from` on (by default the last 15% of events). Anything else gets the five runs, which test no
    entity that is seen only in the first `history` rows.
    `label_order` is each label row's position in its file, which decides the runs; by default, the stream's.
    """
    stream, results = _Stream(events.slice(0, len(events)), label_order), []
    train = partial(train_beliefs, ontology=ontology, seed=seed, preset=preset)
    report = progress or (lambda *_: None)
    labelled = [each for name in ontology.targets if len((each := stream.labels(name, ontology)).entity)]
    for labels in labelled:
        found = None
        is_event = ontology.is_transient(labels.target.entity)
        if (label_delay or (is_event and stream.comes_late(labels))) and len(labels.target.classes) == 2:
            found = _as_it_happens(stream, labels, train, test_from, report)
        for result in found or _five_runs(stream, labels, train, history, report):
            if len(labelled) > 1 and isinstance(result, Measure):
                result = replace(result, name=f"{result.name}_{labels.name}")
            results.append(result)
    return results


@dataclass(frozen=True)
class _Labels:
    """One target's label rows, and each entity's last label, in the order of the labels' file."""

    name: str
    target: Target
    rows: np.ndarray
    entity: np.ndarray
    value: np.ndarray
    time: np.ndarray


class _Stream:
    def __init__(self, batch: pa.RecordBatch, label_order: np.ndarray | None) -> None:
        self.batch, self.names = batch, Vocabulary()
        self.kinds, self.times = batch["kind"].to_numpy(), batch["time"].to_numpy()
        offsets, members = flattened(batch["participants"])
        self.row = np.repeat(np.arange(len(batch)), np.diff(offsets))
        self.entity = self.names.intern(entity_names(members))
        self.anchor = self.entity[offsets[:-1]]
        self._order = np.arange(len(batch))
        if label_order is not None:
            self._order[self.kinds == Kind.LABEL] = label_order

    def labels(self, name: str, ontology: Ontology) -> _Labels:
        target = ontology.targets[name]
        named = to_numpy(
            pc.is_in(self.batch["relation"], pa.array([name, ""][: 1 + (len(ontology.targets) == 1)]))
        )
        rows = np.flatnonzero((self.kinds == Kind.LABEL) & named)
        last = rows[::-1][np.unique(self.anchor[rows[::-1]], return_index=True)[1]]
        last = last[np.argsort(self._order[last])]
        attributes = self.batch["attributes"].take(last)
        last, given = last[to_numpy(pc.list_value_length(attributes)) > 0], attributes.flatten()
        value = label_values(
            target, text_codes(as_texts(given).fill_null("")), to_numpy(given.field("number"))
        )
        return _Labels(name, target, rows, self.anchor[last], value, self.times[last])

    def comes_late(self, labels: _Labels) -> bool:
        """Whether most of them come after their entity's first row."""
        _, firsts = np.unique(self.entity, return_index=True)
        return bool(np.mean(labels.time > self.times[self.row[firsts[labels.entity]]]) > 0.5)

    def incidence(self) -> sparse.csr_array:
        """[rows, entities]: who took part in each interaction."""
        met = np.isin(self.kinds, MEETINGS)[self.row]
        shape = len(self.kinds), len(self.names)
        return sparse.csr_array((np.ones(met.sum()), (self.row[met], self.entity[met])), shape)


def _five_runs(stream: _Stream, labels: _Labels, train: Trainer, history: int, report: Report) -> Results:
    """Run k knows the labels at positions k mod 5, sorted by class, and is scored on the rest at the end."""
    classes = labels.target.classes
    is_measured = np.ones(len(labels.entity), bool)
    if history:
        is_later = (stream.row >= history) & (stream.kinds[stream.row] != Kind.LABEL)
        is_measured = np.isin(labels.entity, stream.entity[is_later])
    count = int(is_measured.sum())
    if count < 2 * RUNS:
        raise CannotEvaluate(f"measuring {labels.name!r} takes at least {2 * RUNS} labels, not {count}")
    run_of = np.zeros(len(is_measured), np.int64)
    run_of[is_measured] = np.argsort(np.argsort(labels.value[is_measured], kind="stable")) % RUNS
    scores: dict[str, list[float]] = {"model": [], "label propagation": [], "intrinsic only": []}
    stated, right = [], []
    for run in range(RUNS):
        report(_STAGE, run, RUNS)
        known = (run_of == run) | ~is_measured
        shown = np.ones(len(stream.kinds), bool)
        shown[labels.rows] = np.isin(stream.anchor[labels.rows], labels.entity[known])
        events, names, truth = (
            stream.batch.filter(shown),
            stream.names.names[labels.entity[~known]],
            labels.value[~known],
        )
        estimates = {
            "model": _at_the_end(train(events), events, names, labels),
            "label propagation": _propagated(stream, labels, known)[labels.entity[~known]],
            "intrinsic only": _at_the_end(train(events, preset="intrinsic"), events, names, labels),
        }
        for who, estimate in estimates.items():
            scores[who].append(_score(truth, estimate))
        stated.append(estimates["model"].max(1))
        right.append(estimates["model"].argmax(1) == truth)
    report(_STAGE, RUNS, RUNS)
    mean, margin = np.mean(scores["model"]), _STUDENT_95 * np.std(scores["model"], ddof=1) / RUNS**0.5
    high = min(mean + margin, 1.0 if classes else np.inf)
    estimate = Estimate(float(mean), float(max(mean - margin, 0.0)), float(high), count)
    baselines = {who: float(np.mean(runs)) for who, runs in scores.items() if who != "model"}
    measure = Measure({0: "belief_rmse", 2: "belief_auc"}.get(len(classes), "macro_f1"), estimate, baselines)
    title = f"Belief in the likeliest class of {labels.name}"
    return (
        [measure, reliability(title, np.concatenate(stated), np.concatenate(right))] if classes else [measure]
    )


def _score(truth: np.ndarray, estimates: np.ndarray) -> float:
    if estimates.shape[1] == 1:
        return float(np.sqrt(np.mean((estimates[:, 0] - truth) ** 2)))
    if estimates.shape[1] > 2:
        return f1_score(truth.astype(int), estimates.argmax(1), average="macro", zero_division=0)
    if len(np.unique(truth)) < 2:
        raise CannotEvaluate("measuring beliefs takes at least two labels of each class")
    return area_under_curve(truth == 1, estimates[:, 1].astype(np.float64) - estimates[:, 0]).value


def _at_the_end(
    model: BeliefModel | None, events: pa.RecordBatch, names: np.ndarray, labels: _Labels
) -> np.ndarray:
    assert model is not None
    engine, rows = BeliefEngine(model), []
    engine.replay(events)
    for name in names:
        answer = engine.answer(Query(Question.BELIEF, (entity_of(name),), relation=labels.name, top=0))
        stated = {each.name: each.score for each in answer.ranked}
        rows.append([stated[each] for each in labels.target.classes] if stated else np.array([answer.value]))
    return np.array(rows)


def _propagated(stream: _Stream, labels: _Labels, known: np.ndarray) -> np.ndarray:
    """Each entity repeatedly takes the mean of those it met, by contacts. Known ones keep their labels."""
    incidence, classes = stream.incidence(), len(labels.target.classes)
    others = incidence.sum(1)[:, None] - 1
    spread, own = (others > 0) / np.maximum(others, 1), incidence.power(2)
    given = np.eye(classes)[labels.value[known].astype(int)] if classes else labels.value[known, None]
    held = np.tile(given.mean(0), (len(stream.names), 1))
    contacts, echo = incidence.T @ (spread * others), own.T @ spread
    for _ in range(_PROPAGATION_ROUNDS):
        held[labels.entity[known]] = given
        heard = incidence.T @ (spread * (incidence @ held)) - echo * held
        held = np.where(contacts > 0, heard / np.maximum(contacts, 1e-9), held)
    return held


def _as_it_happens(
    stream: _Stream, labels: _Labels, train: Trainer, test_from: int | None, report: Report
) -> Results | None:
    """Trains on what is known at `test_from`, then scores each later entity at its first event.

    None if those entities do not show both classes.
    """
    is_event = stream.kinds != Kind.LABEL
    start = np.quantile(stream.times[is_event], 0.85) if test_from is None else test_from
    first_row = np.full(len(stream.names), len(is_event))
    np.minimum.at(first_row, stream.entity[is_event[stream.row]], stream.row[is_event[stream.row]])
    cut, end = int(np.searchsorted(stream.times, start)), int(np.flatnonzero(is_event)[-1]) + 1
    tested = (first_row[labels.entity] >= cut) & (first_row[labels.entity] < end)
    rare = int(np.bincount(labels.value.astype(int), minlength=2).argmin())
    entities, truth = labels.entity[tested], labels.value[tested] == rare
    if truth.all() or not truth.any():
        return None
    scores = []
    for done, choice in enumerate(({}, {"preset": "intrinsic"})):
        report(_STAGE, done, 2)
        model = train(stream.batch.slice(0, cut), **choice)
        assert model is not None
        engine = BeliefEngine(model)
        engine.replay(stream.batch.slice(0, cut))
        scores.append(
            first_beliefs(engine.process(stream.batch[cut:end]), labels.name, rare, stream.names)[entities]
        )
    report(_STAGE, 2, 2)
    nearby = _share_nearby(stream, labels, rare, first_row[entities])
    baselines = {
        who: average_precision_score(truth, score)
        for who, score in (("label propagation", nearby), ("intrinsic only", scores[1]))
    }
    low, high = np.quantile(list(_resampled(truth, scores[0])), [0.025, 0.975]).tolist()
    estimate = Estimate(average_precision_score(truth, scores[0]), low, high, len(truth))
    name = labels.target.classes[rare]
    return [
        Measure("belief_ap", estimate, baselines, note=name),
        reliability(f"Belief in {name}", scores[0], truth),
    ]


def first_beliefs(beliefs: pa.ListArray, target: str, class_number: int, names: Vocabulary) -> np.ndarray:
    """For each of `names`, the class's probability in its first belief about `target`, or 0."""
    flat = beliefs.flatten()
    flat = flat.filter(pc.equal(flat.field("target"), target))
    stated = to_numpy(pc.list_element(flat.field("classes"), class_number).field("probability"))
    entities, first = np.unique(names.find(entity_names(flat)), return_index=True)
    scores = np.zeros(len(names) + 1)
    scores[entities] = stated[first]
    return scores[:-1]


def _resampled(truth: np.ndarray, scores: np.ndarray) -> Iterator[float]:
    random, order = np.random.default_rng(0), np.argsort(-scores)
    for _ in range(_RESAMPLES):
        weights = random.exponential(size=len(truth))
        yield average_precision_score(truth[order], scores[order], sample_weight=weights)


def _share_nearby(stream: _Stream, labels: _Labels, rare: int, rows: np.ndarray) -> np.ndarray:
    """Label propagation in time: over a row's participants, the sum of the rare class's share among the
    labels, known by then, of the interactions that each took part in."""
    arrival, is_rare = np.full(len(stream.names), -1), np.zeros(len(stream.names))
    arrival[labels.entity], is_rare[labels.entity] = labels.time, labels.value == rare
    incidence = stream.incidence()
    voters = np.flatnonzero(arrival >= 0)
    votes = (incidence[:, voters].T @ incidence).tocoo()
    voter, hearer = voters[votes.row], votes.col.astype(np.int64)
    when = np.searchsorted(stream.times, arrival[voter], "right")
    keys = (hearer * (len(stream.times) + 1) + np.maximum(when, 1))[voter != hearer]
    order = np.argsort(keys)
    keys, rares = keys[order], np.append(0, np.cumsum(is_rare[voter[voter != hearer]][order]))
    asked = incidence[rows].tocoo()
    base = asked.col.astype(np.int64) * (len(stream.times) + 1)
    first, end = np.searchsorted(keys, base), np.searchsorted(keys, base + rows[asked.row], "right")
    return np.bincount(asked.row, (rares[end] - rares[first]) / (end - first + 1), len(rows))
