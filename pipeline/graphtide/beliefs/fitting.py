"""One head's share of training: its loss, its readout's fit and its calibration."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphtide.beliefs.examples import Moments
from graphtide.beliefs.layout import NONE
from graphtide.beliefs.model import Estimator
from graphtide.beliefs.readings import profile_columns
from graphtide.beliefs.rules import Rules

_HELD_OUT = 5  # one unit in this many
_MINIBATCH = 512
_LEARNING_RATE = 0.02
_BLUR = 0.5  # deviations
_INERTIA = 8.0
_NO_USUAL_SHARE = 0.5
_STATE_SPREAD = 0.5
_LEAST_OF_A_CLASS = 20
_CLEARLY_WORSE = 1.1  # times the loss
_COUNTER_BLUR = 0.3  # of the logarithm
_MANY = 1000  # labelled units: enough for trees, and to spare those held out


def optimiser(parameters: Iterable[Any], rate: float) -> torch.optim.Optimizer:
    return torch.optim.Adam(parameters, rate, betas=(0.9, 0.99), fused=True)


class HeadFit:
    """A head's examples, with the readings and states that the passes over the stream fill in."""

    def __init__(
        self, estimator: Estimator, examples: Moments, rules: Rules, random: np.random.Generator
    ) -> None:
        self.estimator = estimator
        self.examples = examples
        self._random = random
        count = len(examples.label)
        self._classes = len(estimator.offset)
        self.readings = torch.zeros(count, rules.features + estimator.context)
        self.states = torch.zeros(count, len(estimator.center) - estimator.readings)
        self._kind = np.zeros(count, np.int64) if estimator.numeric else examples.label.astype(np.int64)
        _, first, unit = np.unique(examples.unit, return_index=True, return_inverse=True)
        self.units = len(first)
        # An event's risk is about the future, so drift decides how far to trust each of its two opinions.
        latest = examples.member > np.quantile(examples.member, 1 - 1 / _HELD_OUT)
        self._is_forecast = bool(estimator.context) and self.units >= _MANY and self._has_every_class(latest)
        self.held_out = latest if self._is_forecast else self._hold_out(self._kind[first])[unit]
        self._labels = torch.from_numpy(
            examples.label.astype(np.float32) if estimator.numeric else self._kind
        )
        # Rare classes weigh more in the loss. The shift takes that out of the probabilities again.
        share = (np.bincount(self._kind, examples.weight, self._classes) + 1) / (
            examples.weight.sum() + self._classes
        )
        self._share = share
        emphasis = share**-0.5
        weight = examples.weight * emphasis[self._kind]
        self.weight = torch.from_numpy((weight / weight.mean()).astype(np.float32))
        self._shift = torch.from_numpy(np.log(emphasis / emphasis.mean()).astype(np.float32))
        self._earlier = [each.detach().clone() for each in estimator.readout.parameters()]
        self._warm = 2 * float(estimator.trained) > self.units  # weights from far fewer labels are no guide
        # Exact states and profiles would let a readout know a terminal by sight, rather than by its labels.
        of_readings = np.pad(profile_columns(rules), (0, estimator.context))[: estimator.readings]
        blurred = np.append(np.ones(self.states.shape[1], bool), of_readings)
        self._noise = _BLUR * torch.randn(4 * _MINIBATCH, len(blurred)) * torch.from_numpy(blurred)

    def _blur(self, rows: int) -> Tensor:
        return self._noise.index_select(0, torch.randint(len(self._noise), (rows,)))

    def _prior(self) -> Tensor:
        """The prior's share for one unit. A warm start stays near the weights that earlier labels gave."""
        if not self._warm:
            return self.estimator.readout.penalty() / self.units
        moves = zip(self.estimator.readout.parameters(), self._earlier, strict=True)
        return _INERTIA * torch.stack([(now - then).square().sum() for now, then in moves]).sum() / self.units

    def _has_every_class(self, held_out: np.ndarray) -> bool:
        """Whether both the rows held out and the rest have enough of each."""
        parts = (np.bincount(self._kind[rows], minlength=self._classes) for rows in (held_out, ~held_out))
        return all(counts.min() >= _LEAST_OF_A_CLASS for counts in parts)

    def _hold_out(self, kinds: np.ndarray) -> np.ndarray:
        """A fifth of each class's units, rounded down, so that no class is lost to training."""
        held = np.zeros(len(kinds), bool)
        for kind in np.unique(kinds):
            units = self._random.permutation(np.flatnonzero(kinds == kind))
            held[units[: len(units) // _HELD_OUT]] = True
        return held

    def standardise(self) -> None:
        """Fixes each input's scale when it first varies. Till then it is off, as its weights mean nothing."""
        estimator = self.estimator
        first = self.states.shape[1]
        readings = self.readings[:, : estimator.readings].numpy()
        spread = readings.std(0, np.float64)
        unset = (estimator.scale[first:] == 0).numpy() | (not estimator.trained)
        estimator.center[first:].numpy()[unset] = readings.mean(0, np.float64)[unset]
        scale = np.where(spread > 1e-5, 1 / np.maximum(spread, 0.02), 0)
        estimator.scale[first:].numpy()[unset] = scale[unset]
        # Labels can come so late that no example saw any. Against a usual share of 0, one would be proof.
        shares = self.readings.mean(0)[estimator.evidence]
        usual = torch.where(shares > 0, shares.clamp(min=1e-3), _NO_USUAL_SHARE)
        estimator.usual[:] = torch.where(torch.from_numpy(unset)[estimator.evidence], usual, estimator.usual)
        if estimator.trained:
            return
        estimator.shares[:] = torch.from_numpy(self._share)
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
        readout = self.estimator.readout
        weight = self.weight[rows]
        features, evidence = self.estimator.inputs(states, self.readings[rows])
        outputs = readout(features + self._blur(len(rows)), evidence)
        return self._losses(outputs + self._shift, rows) @ weight + self._prior() * weight.sum()

    def fit_readout(self, effort: float) -> None:
        """Shuffled passes, with the other aggregators fixed; then calibration on the units held out."""
        estimator = self.estimator
        steps = int(effort * np.clip(self.units / 25, 150, 2000)) + 1
        everything = np.ones(len(self.held_out), bool)
        has_trees = self.units >= max(_MANY, float(estimator.trained) / 2)
        self._descend(np.flatnonzero(~self.held_out), steps)
        if has_trees:
            self._fit_trees(~self.held_out if self._is_forecast else everything)
        self.calibrate()
        # Too few to spare, or the latest, which matter most.
        if self._is_forecast or (self.units < _MANY and self.held_out.any()):
            self._descend(np.flatnonzero(everything), steps // 2 + 1)
        if self._is_forecast and has_trees:
            self._fit_trees(everything, fineness=2)

    def _fit_trees(self, rows: np.ndarray, fineness: int = 1) -> None:
        estimator = self.estimator
        mean, deviation = estimator.units
        truth = ((self._labels - mean) / deviation).numpy() if estimator.numeric else self._kind
        if estimator.trees is None or len(np.unique(truth[~self.held_out])) < 2:
            return
        weight = self.weight.numpy() * self.units / len(truth)
        stopping = self.held_out & (not self._is_forecast)
        estimator.trees.fit(self._blurred_readings(rows), truth[rows], weight[rows], stopping[rows], fineness)
        estimator.trees.leaves[0] -= self._shift
        estimator.blend.copy_(estimator.blend or torch.tensor(0.5))

    def _blurred_readings(self, rows: np.ndarray) -> np.ndarray:
        estimator = self.estimator
        readings = self.readings[rows, : estimator.width]
        spread = torch.where(estimator.scale > 0, 1 / estimator.scale, 0)
        readings[:, : estimator.readings] += (self._blur(len(readings)) * spread)[:, self.states.shape[1] :]
        counters = readings[:, estimator.readings :]
        counters *= torch.randn_like(counters).mul_(_COUNTER_BLUR).exp_()
        # Intensities differ in their last bits from one batch size to another, which could flip a threshold.
        readings[:, estimator.width - estimator.context : estimator.readings] = 0
        return readings.numpy()

    def _descend(self, rows: np.ndarray, steps: int) -> None:
        rate = min(_LEARNING_RATE, 0.2 / len(self.estimator.center) ** 0.5)
        readout = self.estimator.readout.train()
        descent = optimiser(readout.parameters(), rate)
        features, evidence = self.estimator.inputs(self.states, self.readings)
        chance = self.weight.numpy()[rows].astype(np.float64)
        for step, drawn in enumerate(self._random.choice(rows, (steps, _MINIBATCH), p=chance / chance.sum())):
            descent.param_groups[0]["lr"] = rate * (1 - step / steps)
            index = torch.from_numpy(drawn)
            outputs = readout(
                features.index_select(0, index) + self._blur(len(index)), evidence.index_select(0, index)
            )
            descent.zero_grad()
            (self._losses(outputs + self._shift, drawn).mean() + self._prior()).backward()
            descent.step()
        readout.eval()

    def calibrate(self) -> None:
        """A temperature and each class's offset. With few held-out units they barely move.

        A forecast also sets the blend. So does a warm start, whose trees may have gone stale.
        """
        estimator = self.estimator
        rows = np.flatnonzero(self.held_out)
        with torch.no_grad():
            opinions = estimator.opinions(self.states[rows], self.readings[rows])
        weight = torch.from_numpy(self.examples.weight[rows].astype(np.float32))
        sets_blend = self._warm or self._is_forecast
        # Two good opinions sharpen each other as logits. But a network that drift upsets is sure and wrong.
        of_readout, of_trees = (self._losses(each, rows) @ weight for each in opinions)
        is_upset = self._is_forecast and bool(of_readout > _CLEARLY_WORSE * of_trees)
        estimator.mixes.fill_(is_upset and not estimator.numeric)
        change = torch.zeros(2 + self._classes, requires_grad=True)
        search = torch.optim.LBFGS([change], max_iter=30, line_search_fn="strong_wolfe")

        def objective() -> Tensor:
            search.zero_grad()
            blended = estimator.blended(opinions, (change[0] * sets_blend).sigmoid())
            outputs = blended * change[1].exp() + change[2:]
            prior = 2 * change[:2].square().sum() + 8 * change[2:].square().sum()
            total = (self._losses(outputs, rows) @ weight + prior) / (1 + weight.sum()) ** 0.5
            total.backward()
            return total

        search.step(objective)
        with torch.no_grad():
            estimator.blend.copy_(change[0].sigmoid() * (estimator.blend > 0))
            estimator.gain.copy_(change[1].exp())
            estimator.offset.copy_(change[2:])
            estimator.trained.clamp_(min=self.units)
            estimator.timely.logical_or_(torch.tensor((self.examples.member != NONE).any()))

    @torch.no_grad()
    def mean_loss(self, rows: np.ndarray) -> float:
        """Of the beliefs as served, with each labelled entity counted once."""
        outputs = self.estimator.outputs(self.states[rows], self.readings[rows])
        return float(np.average(self._losses(outputs, rows), weights=self.examples.weight[rows]))
