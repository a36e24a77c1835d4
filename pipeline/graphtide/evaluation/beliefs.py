"""The belief measures, beside label propagation and a model that sees only an entity's own attributes."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from sklearn.metrics import f1_score

from graphtide.beliefs import BeliefEngine, BeliefModel, train_beliefs
from graphtide.config.ontology import Ontology
from graphtide.config.options import Report
from graphtide.evaluation.labelled import LabelledStream, TargetLabels
from graphtide.evaluation.results import Calibration, Estimate, Measure, area_under_curve, reliability
from graphtide.evaluation.risk import RiskProtocol, Trainer, as_it_happens
from graphtide.evaluation.timeline import CannotEvaluate
from graphtide.tables.arrow import entity_of
from graphtide_schemas.columns import EventSource
from graphtide_schemas.kinds import Kind
from graphtide_schemas.queries import Query, Question

RUNS = 5
_STUDENT_95 = 2.776  # for the mean of five runs
_PROPAGATION_ROUNDS = 30
_STAGE = "Measuring beliefs"

Results = list[Measure | Calibration]


def evaluate_beliefs(
    events: EventSource,
    ontology: Ontology,
    *,
    label_delay: float = 0,
    history: int = 0,
    effort: float = 1.0,
    budget: float | None = None,
    model: BeliefModel | None = None,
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
    `budget` is how many a team can review a day. A given `model` is measured only as it happens.
    """
    stream, results = LabelledStream(events.slice(0, len(events)), ontology, label_order), []
    train = partial(train_beliefs, ontology=ontology, seed=seed, preset=preset, effort=effort)
    report = progress or (lambda *_: None)
    labelled = [each for name in ontology.targets if len((each := stream.labels(name, ontology)).entity)]
    for labels in labelled:
        found = None
        is_event = ontology.is_transient(labels.target.entity)
        if (label_delay or (is_event and stream.comes_late(labels))) and len(labels.target.classes) == 2:
            found = as_it_happens(stream, labels, train, RiskProtocol(test_from, budget, model), report)
        if found is None and model:
            continue  # it has learned from the labels that the five runs would hide
        for result in found or _five_runs(stream, labels, train, history, report):
            if len(labelled) > 1 and isinstance(result, Measure):
                result = replace(result, name=f"{result.name}_{labels.name}")
            results.append(result)
    return results


def _five_runs(
    stream: LabelledStream, labels: TargetLabels, train: Trainer, history: int, report: Report
) -> Results:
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
    model: BeliefModel | None, events: pa.RecordBatch, names: np.ndarray, labels: TargetLabels
) -> np.ndarray:
    assert model is not None
    engine, rows = BeliefEngine(model), []
    engine.replay(events)
    for name in names:
        answer = engine.answer(Query(Question.BELIEF, (entity_of(name),), relation=labels.name, top=0))
        stated = {each.name: each.score for each in answer.ranked}
        rows.append([stated[each] for each in labels.target.classes] if stated else np.array([answer.value]))
    return np.array(rows)


def _propagated(stream: LabelledStream, labels: TargetLabels, known: np.ndarray) -> np.ndarray:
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
