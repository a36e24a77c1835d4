"""One anomaly score from surprise and burst together: a self-exciting model alone finds a flood likely.

Each piece of evidence becomes its rarity among training events, -log P(at least this much). The score is
the percentile of their weighted sum.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from graphtide.compiled.kernels import kernel
from graphtide.state.walk import PAIR_BURST, SOURCE_BURST, TARGET_BURST
from graphtide.tables.records import DECAY_SECONDS, TOTAL


class Burst(NamedTuple):
    """How much of all that a counter has seen is recent: log(recent / total) + emphasis * log(recent)."""

    counter: int
    scale: int  # into DECAY_SECONDS
    emphasis: float  # 0.5 ranks as a chi-squared test does; 0 by concentration alone
    words: str


_MINUTES, _HOUR, _TEN_DAYS = map(DECAY_SECONDS.index, (120, 3600, 864_000))
BURSTS = (
    Burst(SOURCE_BURST, _MINUTES, 0.1, "this sender's usual rate, over two minutes"),
    Burst(SOURCE_BURST, _HOUR, 0.1, "this sender's usual rate"),
    Burst(SOURCE_BURST, _TEN_DAYS, 0.5, "this sender's usual rate, over ten days"),
    Burst(PAIR_BURST, _HOUR, 0.5, "the usual rate between these two"),
    Burst(TARGET_BURST, _HOUR, 0.5, "this recipient's usual rate"),
)
PARTNER, TIMING, RELATION, ATTRIBUTES, FAN_OUT, ONE_SIDED, UNANSWERED, FIRST_BURST = range(8)
EVIDENCE = FIRST_BURST + len(BURSTS)
# Most evidence counts only past a rarity: a mildly unlikely partner is everyday noise.
_FLOORS = (4.0, 0.0, 4.0, 3.0, 0.0, 0.0, 0.0, 2.0, 0.0, 2.0, 4.0, 3.0)
_WEIGHTS = (1.0, 0.3, 2.0, 3.0, 0.7, 0.7, 1.0, 3.0, 1.0, 0.7, 0.2, 0.7)
_COUNTERS, _SCALES, _EMPHASES, _ = map(np.array, zip(*BURSTS, strict=True))
_HALVES = (32, 16, 8, 4, 2, 1)  # the steps of a binary search without branches
_KNOTS = 2 * _HALVES[0]
_BEYOND_LAST_KNOT = 10  # training events; past them the tail is extrapolated
_SUM_REACH = 6.0  # a short training stream must still reach 0.999 once in 1,000 events
ABSENT = -50.0  # evidence about a partner, for an event without one


def burst_evidence(counters: np.ndarray) -> np.ndarray:
    """From Observations.bursts to [rows, BURSTS]."""
    recent = counters[:, _COUNTERS, _SCALES]
    total = counters[:, _COUNTERS, TOTAL]
    return (1 + _EMPHASES) * np.log(recent + 1e-9) - np.log(np.maximum(total, 1))


class AnomalyCalibration(nn.Module):
    knots: Tensor  # [EVIDENCE + 1, _KNOTS]: the values at evenly spaced rarities; the last row is the sum's
    top: Tensor  # the last knot's rarity; 0 until fitted
    floors: Tensor  # [EVIDENCE]: with `weights`, what the sum's knots were fitted under
    weights: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("knots", torch.zeros(EVIDENCE + 1, _KNOTS, dtype=torch.float64))
        self.register_buffer("top", torch.zeros((), dtype=torch.float64))
        for name in ("floors", "weights"):
            self.register_buffer(name, torch.zeros(EVIDENCE, dtype=torch.float64))

    def fit(self, evidence: np.ndarray) -> None:
        self.floors.numpy()[:] = _FLOORS
        self.weights.numpy()[:] = _WEIGHTS
        self.top.fill_(math.log(max(len(evidence) / _BEYOND_LAST_KNOT, 2)))
        levels = -np.expm1(-np.linspace(0, float(self.top), _KNOTS))
        self.knots[:-1] = torch.from_numpy(np.quantile(evidence, levels, axis=0).T)
        self.knots[-1] = torch.from_numpy(np.quantile(self.contributions(evidence).sum(axis=1), levels))

    def contributions(self, evidence: np.ndarray) -> np.ndarray:
        """[events, EVIDENCE]: what each piece of evidence adds to the sum."""
        return (
            np.maximum(self._rarities(evidence, slice(-1), 1.0) - self.floors.numpy(), 0)
            * self.weights.numpy()
        )

    def percentiles(self, contributions: np.ndarray) -> np.ndarray:
        if not self.top:
            return np.full(len(contributions), 0.5)
        return -np.expm1(
            -self._rarities(contributions.sum(axis=1, keepdims=True), slice(-1, None), _SUM_REACH)[:, 0]
        )

    def _rarities(self, values: np.ndarray, rows: slice, reach: float) -> np.ndarray:
        rarities = np.array(values, np.float64)
        _to_rarities(rarities, self.knots.numpy()[rows], float(self.top) / (_KNOTS - 1), reach)
        return rarities


@kernel
def _to_rarities(values: np.ndarray, knots: np.ndarray, step: float, reach: float) -> None:
    for column in range(len(knots)):
        points = knots[column]
        slope = max(points[-1] - points[-9], 0.1) / (8 * step + 1e-9)
        for row in range(len(values)):
            value = values[row, column]
            above = 0
            for half in _HALVES:
                above += half * (points[above + half - 1] < value)
            if points[-1] < value:
                # Linear for about `reach`, then logarithmic, so that a percentile never rounds to 1.
                values[row, column] = step * (_KNOTS - 1) + reach * math.log1p(
                    (value - points[-1]) / slope / reach
                )
            elif above:
                values[row, column] = step * (
                    above - (points[above] - value) / (points[above] - points[above - 1])
                )
            else:
                values[row, column] = 0
