"""Whether alerts are right: `anomaly_auc`, and how often each threshold is passed."""

from collections.abc import Iterator

import numpy as np
from numba import njit

from graphtide.evaluation.results import Calibration, Measure, area_under_curve, share_of
from graphtide.evaluation.timeline import CannotEvaluate, Period, Timeline
from graphtide_schemas.kinds import MICROSECONDS

BURST_SECONDS = 600.0
ALERT_THRESHOLD = 0.999
PERCENTILES = [0.1, 0.25, 0.5, 0.75, 0.9, 0.99]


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


def measure_anomalies(
    timeline: Timeline, period: Period, anomaly: np.ndarray, truth: np.ndarray | None
) -> Iterator[Measure | Calibration]:
    """`anomaly` and `truth` have a value for each row. Known anomalies are left out of the calibration."""
    rows = period.start + np.flatnonzero(timeline.scored[period.start : period.stop])
    scores = anomaly[rows]
    anomalous = np.zeros(len(rows), dtype=bool) if truth is None else truth[rows].astype(bool)
    if truth is not None:
        if anomalous.all() or not anomalous.any():
            raise CannotEvaluate(
                f"the truth marks {anomalous.sum():,} of the {len(rows):,} events in the measured period as "
                "anomalous, and anomaly_auc needs some of each: start the test period earlier"
            )
        baseline = {"burst rule": area_under_curve(anomalous, burst_rule(timeline)[rows]).value}
        yield Measure(
            "anomaly_auc", area_under_curve(anomalous, scores), baseline, f"{anomalous.sum():,} anomalies"
        )
    usual = scores[~anomalous]
    if len(usual):
        yield Measure("alert_rate", share_of(usual > ALERT_THRESHOLD))
        observed = [float(np.mean(usual <= percentile)) for percentile in PERCENTILES]
        yield Calibration("Anomaly score below a percentile", PERCENTILES, observed)
