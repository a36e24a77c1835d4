"""Whether alerts are right: `anomaly_auc`, `anomaly_ap`, and how often each threshold is passed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.stats import binomtest
from sklearn.metrics import average_precision_score

from graphtide.evaluation.results import Calibration, Estimate, Measure, area_under_curve, share_of
from graphtide.evaluation.timeline import CannotEvaluate, Period, Timeline
from graphtide_schemas.kinds import MICROSECONDS

BURST_SECONDS = 600.0
ALERT_THRESHOLD = 0.999
PERCENTILES = [0.1, 0.25, 0.5, 0.75, 0.9, 0.99]


class Judged(NamedTuple):
    rows: np.ndarray  # those that have a verdict
    without_verdicts: np.ndarray  # each row's score


@njit(cache=True)
def _burst(keys: np.ndarray, seconds: np.ndarray, scale: float) -> np.ndarray:
    size = keys.max() + 1
    recent, total, latest = np.zeros(size), np.zeros(size), np.zeros(size)
    scores = np.empty(len(keys))
    for index, key in enumerate(keys):
        recent[key] = recent[key] * np.exp((latest[key] - seconds[index]) / scale) + 1
        total[key] += 1
        latest[key] = seconds[index]
        expected = total[key] * scale / (seconds[index] + scale)
        scores[index] = (recent[key] - expected) / np.sqrt(expected)
    return scores


def burst_rule(timeline: Timeline) -> np.ndarray:
    """By how many standard deviations the source's last ten minutes exceed its long-run rate."""
    return _burst(timeline.anchors, (timeline.times - timeline.times[0]) / MICROSECONDS, BURST_SECONDS)


def unjudged(timeline: Timeline, judged: np.ndarray) -> dict[str, np.ndarray]:
    """By a measure's suffix, the rows that it is taken over: ever further from the judged rows."""
    others = np.ones(len(timeline.times), bool)
    others[judged] = False
    met = np.union1d(timeline.anchors[judged], timeline.link_targets[~others[timeline.link_rows]])
    other_anchors = ~np.isin(timeline.anchors, met)
    other_entities = other_anchors.copy()
    other_entities[timeline.link_rows[np.isin(timeline.link_targets, met)]] = False
    return {"": others, "_other_anchors": other_anchors, "_other_entities": other_entities}


def measure_anomalies(
    timeline: Timeline,
    period: Period,
    anomaly: np.ndarray,
    truth: np.ndarray | None,
    judged: Judged | None = None,
) -> Iterator[Measure | Calibration]:
    """`anomaly` and `truth` have a value for each row. Known anomalies are left out of the calibration."""
    rows = period.start + np.flatnonzero(timeline.scored[period.start : period.stop])
    usual = anomaly[rows]
    if truth is not None:
        truth = truth.astype(bool)
        rivals = {"burst rule": burst_rule(timeline)}
        subsets = {"": rows}
        if judged:
            rivals["without verdicts"] = judged.without_verdicts
            subsets = {name: rows[kept[rows]] for name, kept in unjudged(timeline, judged.rows).items()}
        for suffix, chosen in subsets.items():
            anomalous = truth[chosen]
            if anomalous.any() and not anomalous.all():
                baselines = {name: scores[chosen] for name, scores in rivals.items()}
                yield from _against_truth(suffix, anomalous, anomaly[chosen], baselines)
            elif not suffix:
                raise CannotEvaluate(
                    f"the truth marks {anomalous.sum():,} of the {len(chosen):,} events in the measured "
                    "period as anomalous, and anomaly_auc needs some of each: start the test period earlier"
                )
        usual = usual[~truth[rows]]
    if len(usual):
        yield Measure("alert_rate", share_of(usual > ALERT_THRESHOLD))
        observed = [float(np.mean(usual <= percentile)) for percentile in PERCENTILES]
        yield Calibration("Anomaly score below a percentile", PERCENTILES, observed)


def _against_truth(
    suffix: str, anomalous: np.ndarray, scores: np.ndarray, baselines: dict[str, np.ndarray]
) -> Iterator[Measure]:
    for name, estimate in (("anomaly_auc", area_under_curve), ("anomaly_ap", _average_precision)):
        figures = {rival: estimate(anomalous, each).value for rival, each in baselines.items()}
        yield Measure(name + suffix, estimate(anomalous, scores), figures, f"{anomalous.sum():,} anomalies")


def _average_precision(truth: np.ndarray, scores: np.ndarray) -> Estimate:
    """With the interval of a share among as many trials as there are anomalies."""
    precision = float(average_precision_score(truth, scores))
    trials = int(truth.sum())
    low, high = binomtest(round(precision * trials), trials).proportion_ci(method="wilson")
    return Estimate(precision, min(float(low), precision), max(float(high), precision), len(truth))
