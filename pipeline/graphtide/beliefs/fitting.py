"""One head's share of training: its loss, its readout's fit and its calibration."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from graphtide.beliefs.examples import Examples
from graphtide.beliefs.model import Estimator

_HELD_OUT = 5  # one unit in this many
_MINIBATCH = 512
_LEARNING_RATE = 0.02
_STATE_SPREAD = 0.5
_REFIT_BELOW = 2000  # labelled units


def optimiser(parameters: Iterable[nn.Parameter], rate: float = _LEARNING_RATE) -> torch.optim.Optimizer:
    return torch.optim.Adam(parameters, rate, betas=(0.9, 0.99), fused=True)


class Lesson:
    """A head's examples, with the readings and states that the passes over the stream fill in."""

    def __init__(
        self, estimator: Estimator, examples: Examples, features: int, random: np.random.Generator
    ) -> None:
        self.estimator, self.examples, self._random = estimator, examples, random
        count, self._classes = len(examples.label), len(estimator.offset)
        self.readings = torch.zeros(count, features)
        self.states = torch.zeros(count, len(estimator.center) - estimator.readings)
        self._kind = np.zeros(count, np.int64) if estimator.numeric else examples.label.astype(np.int64)
        _, first, unit = np.unique(examples.unit, return_index=True, return_inverse=True)
        self.units = len(first)
        self.held_out = self._hold_out(self._kind[first])[unit]
        self._labels = torch.from_numpy(
            examples.label.astype(np.float32) if estimator.numeric else self._kind
        )
        # Rare classes weigh more in the loss. The shift takes that out of the probabilities again.
        share = (np.bincount(self._kind, examples.weight, self._classes) + 1) / (
            examples.weight.sum() + self._classes
        )
        emphasis = share**-0.5
        weight = examples.weight * emphasis[self._kind]
        self.weight = torch.from_numpy((weight / weight.mean()).astype(np.float32))
        self._shift = torch.from_numpy(np.log(emphasis / emphasis.mean()).astype(np.float32))

    def _hold_out(self, kinds: np.ndarray) -> np.ndarray:
        """A fifth of each class's units, rounded down, so that no class is lost to training."""
        held = np.zeros(len(kinds), bool)
        for kind in np.unique(kinds):
            units = self._random.permutation(np.flatnonzero(kinds == kind))
            held[units[: len(units) // _HELD_OUT]] = True
        return held

    def standardise(self) -> None:
        """Fixes the scales, once. An input that never varied is switched off: its weights mean nothing."""
        estimator, first = self.estimator, self.states.shape[1]
        if estimator.trained:
            return
        readings = self.readings[:, : estimator.readings].numpy()
        spread = readings.std(0, np.float64)
        estimator.center[first:] = torch.from_numpy(readings.mean(0, np.float64))
        estimator.scale[first:] = torch.from_numpy(np.where(spread > 1e-5, 1 / np.maximum(spread, 0.02), 0))
        estimator.scale[:first] = 1 / _STATE_SPREAD
        if estimator.numeric:
            labels = self.examples.label.astype(np.float64)
            estimator.units[:] = torch.tensor([labels.mean(), labels.std() or 1.0])

    def _losses(self, outputs: Tensor, rows: np.ndarray) -> Tensor:
        if self.estimator.numeric:
            mean, deviation = self.estimator.units
            return (outputs[:, 0] - (self._labels[rows] - mean) / deviation).square()
        return nn.functional.cross_entropy(outputs, self._labels[rows], reduction="none")

    def loss(self, rows: np.ndarray, states: Tensor) -> Tensor:
        """The weighted sum of Eq. 21's terms for `rows`, with their share of the prior."""
        readout, weight = self.estimator.readout, self.weight[rows]
        outputs = readout(*self.estimator.inputs(states, self.readings[rows]))
        return (
            self._losses(outputs + self._shift, rows) @ weight + readout.penalty() * weight.sum() / self.units
        )

    def fit_readout(self, effort: float) -> None:
        """Shuffled passes, with the other aggregators fixed; then calibration on the units held out."""
        steps = int(effort * np.clip(self.units / 25, 200, 2000)) + 1
        self._descend(np.flatnonzero(~self.held_out), steps, _LEARNING_RATE)
        self.calibrate()
        if self.units < _REFIT_BELOW and self.held_out.any():
            self._descend(np.arange(len(self.held_out)), steps // 2, _LEARNING_RATE)

    def _descend(self, rows: np.ndarray, steps: int, rate: float) -> None:
        readout = self.estimator.readout.train()
        descent = optimiser(readout.parameters(), rate)
        features, evidence = self.estimator.inputs(self.states, self.readings)
        chance = self.weight.numpy()[rows].astype(np.float64)
        for step, drawn in enumerate(self._random.choice(rows, (steps, _MINIBATCH), p=chance / chance.sum())):
            descent.param_groups[0]["lr"] = rate * (1 - step / steps)
            index = torch.from_numpy(drawn)
            outputs = readout(features.index_select(0, index), evidence.index_select(0, index))
            descent.zero_grad()
            (self._losses(outputs + self._shift, drawn).mean() + readout.penalty() / self.units).backward()
            descent.step()
        readout.eval()

    def calibrate(self) -> None:
        """A temperature and an offset for each class. With few held-out units they stay near 1 and 0."""
        estimator, rows = self.estimator, np.flatnonzero(self.held_out)
        with torch.no_grad():
            outputs = estimator.readout(*estimator.inputs(self.states[rows], self.readings[rows]))
        weight = torch.from_numpy(self.examples.weight[rows].astype(np.float32))
        change = torch.zeros(1 + self._classes, requires_grad=True)
        search = torch.optim.LBFGS([change], max_iter=30, line_search_fn="strong_wolfe")

        def objective() -> Tensor:
            search.zero_grad()
            prior = 2 * change[0].square() + 8 * change[1:].square().sum()
            total = (self._losses(outputs * change[0].exp() + change[1:], rows) @ weight + prior) / (
                1 + weight.sum()
            )
            total.backward()
            return total

        search.step(objective)
        estimator.gain.copy_(change[0].detach().exp())
        estimator.offset.copy_(change[1:].detach())
        estimator.trained.fill_(1)

    @torch.no_grad()
    def mean_loss(self, held_out: bool) -> float | None:
        rows = np.flatnonzero(self.held_out == held_out)
        if not len(rows):
            return None
        outputs = self.estimator.readout(*self.estimator.inputs(self.states[rows], self.readings[rows]))
        return float(self._losses(outputs + self._shift, rows) @ self.weight[rows] / self.weight[rows].sum())
