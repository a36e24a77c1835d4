"""Why a risk is high, in plain words, from the reading that the decision was made on.

A factor's effect is the mean of what taking it away, and what having it alone, does to the log odds. So two
causes that would each have sufficed are both named.
"""

import numpy as np
import torch

from graphtide.beliefs.factors import Factors
from graphtide.beliefs.model import BeliefModel

_MOST_REASONS = 3
_LEAST_SHARE = 0.3  # of the main reason's effect
_ROWS_AT_ONCE = 8192
_NO_FACTOR = "the pattern of its interactions, with no one part standing out"


class Explainer:
    """For one head."""

    def __init__(self, model: BeliefModel, head: int) -> None:
        self._estimator = model.estimators[head]
        self._risk_class = model.risk_class(model.layout.heads[head].target)
        self._factors = list(Factors(model, head).of_risk())

    def reasons(self, readings: np.ndarray) -> list[list[str]]:
        """For each reading, what raises its risk most, strongest first."""
        if not self._factors:
            return [[_NO_FACTOR] for _ in readings]
        found = []
        step = 1 + _ROWS_AT_ONCE // (2 * len(self._factors))
        for first in range(0, len(readings), step):
            some = readings[first : first + step]
            for reading, effects in zip(some, self._effects(some), strict=True):
                main = np.argsort(-effects, kind="stable")[:_MOST_REASONS]
                main = main[effects[main] > max(_LEAST_SHARE * effects[main[0]], 0)]
                found.append([self._factors[factor].words(reading) for factor in main] or [_NO_FACTOR])
        return found

    def _effects(self, readings: np.ndarray) -> np.ndarray:
        """[readings, factors]. Learned states mix every factor, so they are left blank throughout."""
        count = len(self._factors)
        without = np.repeat(readings[None], count, axis=0)
        for factor, some in zip(self._factors, without, strict=True):
            factor.take_away(some)
        changes = without - readings  # no two factors share a column
        none = readings + changes.sum(axis=0)
        variants = np.concatenate([readings[None], none[None], without, none - changes])
        flat = torch.from_numpy(variants.reshape(-1, readings.shape[1]))
        states = torch.zeros(len(flat), len(self._estimator.center) - self._estimator.readings)
        logits = self._estimator.outputs(states, flat).numpy().reshape(len(variants), len(readings), 2)
        odds = (logits[..., 1] - logits[..., 0]) * (1 if self._risk_class else -1)
        return ((odds[0] - odds[2 : 2 + count] + odds[2 + count :] - odds[1]) / 2).T
