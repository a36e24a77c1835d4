"""Beliefs at a stream's end, from a fifth of the labels, beside label propagation and attributes."""

from collections import defaultdict
from functools import partial

import numpy as np
import pyarrow as pa
from sklearn.metrics import f1_score

from graphtide.beliefs import BeliefEngine, BeliefModel
from graphtide.beliefs.ranking import beliefs_today
from graphtide.config.options import Report
from graphtide.evaluation.labelled import LabelledStream, Results, TargetLabels, Trainer
from graphtide.evaluation.results import Estimate, Measure, area_under_curve, reliability
from graphtide.evaluation.timeline import CannotEvaluate
from graphtide_schemas.kinds import Kind

RUNS = 5
_ALWAYS_KNOWN = -1
_STUDENT_95 = 2.776  # for the mean of five runs
_PROPAGATION_ROUNDS = 30
_STAGE = "Measuring beliefs"
_OURS = "model"


def five_runs(
    stream: LabelledStream, targets: list[TargetLabels], train: Trainer, history: int, report: Report
) -> dict[str, Results]:
    """Run k knows each target's labels at positions k mod 5, sorted by class, and is scored on the rest."""
    train = partial(train, only=[labels.name for labels in targets])
    runs = [_run_of_each(stream, labels, history) for labels in targets]
    truths: dict[str, list[np.ndarray]] = defaultdict(list)
    estimates: dict[str, dict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for run in range(RUNS):
        report(_STAGE, run, RUNS)
        known = [np.isin(each, (run, _ALWAYS_KNOWN)) for each in runs]
        shown = np.ones(len(stream.kinds), bool)
        for labels, is_known in zip(targets, known, strict=True):
            shown[labels.rows] = np.isin(stream.anchor[labels.rows], labels.entity[is_known])
        events = stream.batch.filter(shown)
        ours = _after(train(events), events)
        intrinsic = _after(train(events, preset="intrinsic"), events)
        for labels, is_known in zip(targets, known, strict=True):
            tested = labels.entity[~is_known]
            names = stream.names.column.take(tested)
            truths[labels.name].append(labels.value[~is_known])
            of_target = estimates[labels.name]
            of_target[_OURS].append(_believed(ours, names, labels))
            of_target["label propagation"].append(_propagated(stream, labels, is_known)[tested])
            of_target["intrinsic only"].append(_believed(intrinsic, names, labels))
    report(_STAGE, RUNS, RUNS)
    return {labels.name: _results(labels, truths[labels.name], estimates[labels.name]) for labels in targets}


def _run_of_each(stream: LabelledStream, labels: TargetLabels, history: int) -> np.ndarray:
    """The run that knows each label. No entity that is seen only in the first `history` rows is tested."""
    is_measured = np.ones(len(labels.entity), bool)
    if history:
        is_later = (stream.row >= history) & (stream.kinds[stream.row] != Kind.LABEL)
        is_measured = np.isin(labels.entity, stream.entity[is_later])
    if (count := int(is_measured.sum())) < 2 * RUNS:
        raise CannotEvaluate(f"measuring {labels.name!r} takes at least {2 * RUNS} labels, not {count}")
    runs = np.full(len(is_measured), _ALWAYS_KNOWN)
    runs[is_measured] = np.argsort(np.argsort(labels.value[is_measured], kind="stable")) % RUNS
    return runs


def _results(
    labels: TargetLabels, truths: list[np.ndarray], estimates: dict[str, list[np.ndarray]]
) -> Results:
    classes = labels.target.classes
    scores = {who: list(map(_score, truths, runs)) for who, runs in estimates.items()}
    ours = scores.pop(_OURS)
    mean = float(np.mean(ours))
    margin = float(_STUDENT_95 * np.std(ours, ddof=1) / RUNS**0.5)
    truth = np.concatenate(truths)
    high = min(mean + margin, 1.0 if classes else np.inf)
    estimate = Estimate(mean, max(mean - margin, 0.0), high, len(truth) // (RUNS - 1))
    baselines = {who: float(np.mean(runs)) for who, runs in scores.items()}
    measure = Measure({0: "belief_rmse", 2: "belief_auc"}.get(len(classes), "macro_f1"), estimate, baselines)
    if not classes:
        return [measure]
    stated = np.concatenate(estimates[_OURS])
    title = f"Belief in the likeliest class of {labels.name}"
    return [measure, reliability(title, stated.max(1), stated.argmax(1) == truth)]


def _score(truth: np.ndarray, estimates: np.ndarray) -> float:
    if estimates.shape[1] == 1:
        return float(np.sqrt(np.mean((estimates[:, 0] - truth) ** 2)))
    if estimates.shape[1] > 2:
        return f1_score(truth.astype(int), estimates.argmax(1), average="macro", zero_division=0)
    if len(np.unique(truth)) < 2:
        raise CannotEvaluate("measuring beliefs takes at least two labels of each class")
    return area_under_curve(truth == 1, estimates[:, 1].astype(np.float64) - estimates[:, 0]).value


def _after(model: BeliefModel | None, events: pa.RecordBatch) -> BeliefEngine:
    assert model is not None
    engine = BeliefEngine(model)
    engine.replay(events)
    return engine


def _believed(engine: BeliefEngine, names: pa.Array, labels: TargetLabels) -> np.ndarray:
    """What a `belief` query gives for each."""
    layout = engine.model.layout
    head = [layout.targets[each.target][0] for each in layout.heads].index(labels.name)
    return beliefs_today(engine.model, engine.view, head, engine.state.names.find(names).clip(0))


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
