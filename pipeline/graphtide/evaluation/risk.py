"""Risk as it happens, beside window features with boosted trees, and what a review budget then buys."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.metrics import average_precision_score

from graphtide.beliefs import BeliefEngine, BeliefModel
from graphtide.config.options import Report
from graphtide.evaluation import window_features
from graphtide.evaluation.labelled import LabelledStream, Results, TargetLabels, Trainer
from graphtide.evaluation.results import (
    Estimate,
    Measure,
    reliability,
    share_of,
)
from graphtide.evaluation.timeline import CannotEvaluate
from graphtide.events.network import Network
from graphtide.tables.arrow import entity_names, to_numpy
from graphtide.tables.names import Vocabulary
from graphtide_schemas.kinds import MICROSECONDS, Kind

_RESAMPLES = 50
_STAGE = "Measuring risk"
_DAY = 86_400 * MICROSECONDS


class RiskProtocol(NamedTuple):
    test_from: int | None  # by default, the last 15% of events
    budget: float | None  # how many a team can review a day
    model: BeliefModel | None  # to measure in place of a newly trained one
    network: Network | None
    baselines: bool


def as_it_happens(
    stream: LabelledStream, labels: TargetLabels, train: Trainer, protocol: RiskProtocol, report: Report
) -> Results:
    """Trains on what is known when the test starts, then scores each later entity at its first event.

    `train` takes the number of rows to learn from. No result unless those entities show both classes.
    """
    is_event = stream.kinds != Kind.LABEL
    start = np.quantile(stream.times[is_event], 0.85) if protocol.test_from is None else protocol.test_from
    first_row = np.full(len(stream.names), len(is_event))
    np.minimum.at(first_row, stream.entity[is_event[stream.row]], stream.row[is_event[stream.row]])
    cut = int(np.searchsorted(stream.times, start))
    end = int(np.flatnonzero(is_event)[-1]) + 1
    labels = _with_silence(stream, labels, first_row)
    tested = (first_row[labels.entity] >= cut) & (first_row[labels.entity] < end)
    rare = int(np.bincount(labels.value.astype(int), minlength=2).argmin())
    entities = labels.entity[tested]
    truth = labels.value[tested] == rare
    if truth.all() or not truth.any():
        return []

    def risks_under(model: BeliefModel | None) -> np.ndarray:
        assert model is not None
        engine = BeliefEngine(model, network=protocol.network)
        engine.replay(stream.batch[:cut])
        return first_beliefs(
            engine.process(stream.batch[cut:end], reasons_above=2), labels.name, rare, stream.names
        )

    report(_STAGE, 0, 3)
    everyone = risks_under(protocol.model or train(cut))
    report(_STAGE, 1, 3)
    rivals = {}
    if protocol.baselines:
        rivals["label propagation"] = _share_nearby(stream, labels, rare, first_row[entities])
        rivals["intrinsic only"] = risks_under(train(cut, preset="intrinsic", only=(labels.name,)))[entities]
        report(_STAGE, 2, 3)
        if (by_trees := _by_window_features(stream, labels, rare, first_row, cut, tested)) is not None:
            rivals["window features and trees"] = by_trees
    report(_STAGE, 3, 3)

    risks = everyone[entities]
    low, high = np.quantile(list(_resampled(truth, risks)), [0.025, 0.975]).tolist()
    estimate = Estimate(average_precision_score(truth, risks), low, high, len(truth))
    baselines = {who: average_precision_score(truth, scores) for who, scores in rivals.items()}
    name = labels.target.classes[rare]
    results: Results = [Measure("belief_ap", estimate, baselines, note=name)]
    if protocol.budget:
        days = (stream.times[end - 1] - stream.times[cut]) / _DAY
        scored = everyone[(first_row >= cut) & (first_row < end) & stream.has_type(labels.target.entity)]
        results += _within_budget(scored, round(protocol.budget * days), risks, truth, rivals)
    return [*results, reliability(f"Belief in {name}", risks, truth)]


def _with_silence(stream: LabelledStream, labels: TargetLabels, first_row: np.ndarray) -> TargetLabels:
    """If only one class is reported, the rest have the other, once nine tenths of labels would have come."""
    has_come = first_row < len(stream.times)
    seen = has_come[labels.entity]
    if len(np.unique(labels.value)) != 1 or not seen.any():
        return labels
    delay = np.quantile(labels.time[seen] - stream.times[first_row[labels.entity[seen]]], 0.9)
    silent = np.setdiff1d(np.flatnonzero(has_come & stream.has_type(labels.target.entity)), labels.entity)
    times = stream.times[first_row[silent]] + int(delay)
    settled = times <= stream.times[-1]
    return replace(
        labels,
        entity=np.append(labels.entity, silent[settled]),
        value=np.append(labels.value, np.full(settled.sum(), 1 - labels.value[0])),
        time=np.append(labels.time, times[settled]),
        row=np.append(labels.row, np.searchsorted(stream.times, times[settled], "right")),
    )


def _by_window_features(
    stream: LabelledStream,
    labels: TargetLabels,
    rare: int,
    first_row: np.ndarray,
    cut: int,
    tested: np.ndarray,
) -> np.ndarray | None:
    """None unless both classes are known when the test starts."""
    rows = first_row[labels.entity]
    is_risky = labels.value == rare
    known = (labels.row < cut) & (rows < cut)
    if len(np.unique(is_risky[known])) < 2:
        return None
    event_rows = np.flatnonzero(stream.kinds != Kind.LABEL)
    event = np.searchsorted(event_rows, rows)
    before = np.maximum(np.searchsorted(event_rows, labels.row), event + 1)
    order = np.argsort(before, kind="stable")
    arrivals = window_features.Arrivals(event[order], before[order], is_risky[order])
    table = window_features.window_features(stream.batch.take(event_rows), stream.transient_types, arrivals)
    return window_features.risks(table, event[known], is_risky[known], event[tested])


def _within_budget(
    scored: np.ndarray, reviews: int, risks: np.ndarray, truth: np.ndarray, rivals: dict[str, np.ndarray]
) -> list[Measure]:
    """The risk that so many of all those `scored` reach, and how the labelled ones that reach it turn out."""
    threshold = float(np.sort(scored)[-np.clip(reviews, 1, len(scored))])
    reviewed = risks >= threshold
    if not reviewed.any():
        raise CannotEvaluate("the budget reaches no labelled entity in the test period: raise it")
    theirs = {
        who: truth[np.argsort(-scores, kind="stable")[: reviewed.sum()]] for who, scores in rivals.items()
    }
    return [
        Measure(
            "review_threshold",
            Estimate(threshold, threshold, threshold, len(scored)),
            note="review from this risk",
        ),
        Measure(
            "review_precision",
            share_of(truth[reviewed]),
            {who: float(each.mean()) for who, each in theirs.items()},
        ),
        Measure(
            "review_recall",
            share_of(reviewed[truth]),
            {who: float(each.sum() / truth.sum()) for who, each in theirs.items()},
        ),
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


def _share_nearby(stream: LabelledStream, labels: TargetLabels, rare: int, rows: np.ndarray) -> np.ndarray:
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
