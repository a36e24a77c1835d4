"""The four aggregators: what a plug-in implements, and the built-in ones.

Equation numbers are those of Laghaout, "Supervised learning on heterogeneous, attributed entities
interacting over time".
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from graphtide.compiled.kernels import kernel


class TimeAggregator(nn.Module, ABC):
    """Folds an entity's updates into its intrinsic state (Eqs. 6, 8) or an extrinsic one (Eqs. 9, 12).

    A state has `state_width` columns and starts as zeros. Others read only its first `width`.
    """

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.width = self.state_width = width

    @abstractmethod
    def forward(self, update: Tensor, elapsed: Tensor, state: Tensor) -> Tensor:
        """The next state, from [n, inputs], [n] seconds since the last update, and [n, state_width]."""

    def scan(self, update: Tensor, elapsed: Tensor, previous: np.ndarray, initial: Tensor) -> Tensor:
        """The state after each update. Row i follows the earlier row `previous[i]`, or `initial[i]` at -1."""
        following = np.full(len(previous) + 1, -1)
        following[previous] = np.arange(len(previous))
        rows = np.flatnonzero(previous < 0)
        state = initial[rows]
        order = []
        states = []
        while len(rows):
            state = self(update[rows], elapsed[rows], state)
            order.append(rows)
            states.append(state)
            rows = following[rows]
            state = state[rows >= 0]
            rows = rows[rows >= 0]
        return torch.cat(states)[np.argsort(np.concatenate(order))]


class SpaceAggregator(nn.Module, ABC):
    """Turns an interaction into a message for each participant (Eq. 11)."""

    def __init__(self, inputs: int, labels: int, roles: int, environment: int, width: int) -> None:
        super().__init__()

    @abstractmethod
    def forward(
        self, states: Tensor, labels: Tensor, role: Tensor, group: Tensor, environment: Tensor
    ) -> Tensor:
        """[n, width] from participants' [n, inputs] and [n, labels], and [interactions, environment].

        `role` and `group` number each participant's role and interaction. A participant's own labels
        must not reach its message. Only the `paper` preset passes any.
        """


class Readout(nn.Module, ABC):
    """Projects an entity's state on a target (Eq. 14)."""

    def __init__(self, inputs: int, evidence: int, outputs: int) -> None:
        super().__init__()

    @abstractmethod
    def forward(self, features: Tensor, evidence: Tensor) -> Tensor:
        """Logits or a standardised number, [n, outputs], from standardised [n, inputs].

        `evidence`, [n, outputs, evidence], says how much commoner than usual each class is around the entity.
        """

    def penalty(self) -> Tensor:
        """The negative log prior of the weights. It counts for as much as one label does."""
        return sum((weight.square().sum() for weight in self.parameters()), torch.zeros(())) / 2


class AttributeEncoder(ABC):
    """Adds `width` columns for one attribute, such as an embedding of a text. It is not trained."""

    width: int

    @abstractmethod
    def __call__(self, values: pa.Array) -> np.ndarray:
        """[len(values), width] from numbers, booleans, texts or vectors, none of them null."""


def _log_time(seconds: Tensor) -> Tensor:
    return torch.log1p(seconds).unsqueeze(-1) / 8 - 1


class Markov(TimeAggregator):
    """A gated running mean (Eqs. 8, 12). Its gate does not read the state, so a hub costs no more."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(inputs, width)
        self.gates = nn.Linear(inputs + 1, 2 * width)
        with torch.no_grad():
            self.gates.bias[:width] = torch.linspace(-1, 4, width)  # remembers from one update to about 50

    def _terms(self, update: Tensor, elapsed: Tensor) -> tuple[Tensor, Tensor]:
        gate, candidate = self.gates(torch.cat([update, _log_time(elapsed)], 1)).chunk(2, 1)
        return torch.sigmoid(gate.contiguous()), nn.functional.softsign(candidate)

    def forward(self, update: Tensor, elapsed: Tensor, state: Tensor) -> Tensor:
        kept, candidate = self._terms(update, elapsed)
        return kept * state + (1 - kept) * candidate

    def scan(self, update: Tensor, elapsed: Tensor, previous: np.ndarray, initial: Tensor) -> Tensor:
        return _RunningMean.apply(*self._terms(update, elapsed), initial, previous)


class _RunningMean(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, kept: Tensor, candidate: Tensor, initial: Tensor, previous: np.ndarray
    ) -> Tensor:
        arrays = [np.ascontiguousarray(each.detach().numpy()) for each in (kept, candidate)]
        before = np.array(initial.detach().numpy(), order="C")
        after = np.empty_like(arrays[0])
        _run_forward(arrays[0], arrays[1], previous, before, after)
        context.arrays = *arrays, before, previous
        return torch.from_numpy(after)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        kept, candidate, before, previous = context.arrays
        total = np.array(gradient.numpy(), order="C")
        _run_backward(kept, previous, total)
        parts = total * (before - candidate), total * (1 - kept), total * kept * (previous < 0)[:, None]
        return *map(torch.from_numpy, parts), None


@kernel
def _run_forward(
    kept: np.ndarray, candidate: np.ndarray, previous: np.ndarray, before: np.ndarray, after: np.ndarray
) -> None:
    for row in range(len(kept)):
        for column in range(kept.shape[1]):
            if previous[row] >= 0:
                before[row, column] = after[previous[row], column]
            new = candidate[row, column]
            after[row, column] = new + kept[row, column] * (before[row, column] - new)


@kernel
def _run_backward(kept: np.ndarray, previous: np.ndarray, total: np.ndarray) -> None:
    for row in range(len(kept) - 1, -1, -1):
        if previous[row] >= 0:
            for column in range(kept.shape[1]):
                total[previous[row], column] += kept[row, column] * total[row, column]


class LookBack(TimeAggregator):
    """Attention over the last `WINDOW` updates and their ages (Eqs. 6, 9)."""

    WINDOW = 8

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(inputs, width)
        self.state_width = width + self.WINDOW * (width + 2)  # each entry: value, age in seconds, 1
        self.value = nn.Linear(inputs, width)
        self.query = nn.Linear(width, width + 1)

    def forward(self, update: Tensor, elapsed: Tensor, state: Tensor) -> Tensor:
        window = state[:, self.width :].unflatten(1, (self.WINDOW, -1))[:, :-1]
        newest = torch.tanh(self.value(update))
        values = torch.cat([newest[:, None], window[..., :-2]], 1)
        filled = nn.functional.pad(window[..., -1].detach(), (1, 0), value=1.0)
        ages = nn.functional.pad(window[..., -2].detach() + elapsed[:, None], (1, 0)) * filled
        keys = torch.cat([values / self.width**0.5, _log_time(ages)], 2)
        scores = (keys * self.query(newest)[:, None]).sum(2).masked_fill(filled == 0, -torch.inf)
        summary = (scores.softmax(1)[..., None] * values).sum(1)
        return torch.cat([summary, torch.cat([values, ages[..., None], filled[..., None]], 2).flatten(1)], 1)


class RolePool(SpaceAggregator):
    """Each participant hears the mean of the others, with every role given the same weight."""

    def __init__(self, inputs: int, labels: int, roles: int, environment: int, width: int) -> None:
        super().__init__(inputs, labels, roles, environment, width)
        self.roles = nn.Parameter(torch.randn(roles, width) / 4)
        self.own = nn.Linear(inputs, width, bias=False)
        self.setting = nn.Linear(environment, width)
        self.labels = nn.Linear(labels, width, bias=False) if labels else None
        self.message = nn.Linear(2 * width, width)

    def forward(
        self, states: Tensor, labels: Tensor, role: Tensor, group: Tensor, environment: Tensor
    ) -> Tensor:
        setting = self.setting(environment).index_select(0, group)
        own = torch.relu(self.own(states) + self.roles.index_select(0, role) + setting)
        seat = group * len(self.roles) + role
        weight = 1 / torch.bincount(seat).index_select(0, seat)[:, None]
        voiced = weight * (own if self.labels is None else own + self.labels(labels))
        voiced = torch.cat([voiced, weight], 1)
        totals = voiced.new_zeros(len(environment), voiced.shape[1])
        totals = totals.scatter_add(0, group[:, None].expand_as(voiced), voiced)
        others = totals.index_select(0, group) - voiced
        return self.message(torch.cat([own, others[:, :-1] / others[:, -1:].clamp(min=0.5)], 1))


class Layered(Readout):
    """Three parts, each needing more labels than the last to outweigh its prior.

    One rule for all classes on the labels nearby, then a linear model, then two hidden layers.
    """

    HIDDEN = 32

    def __init__(self, inputs: int, evidence: int, outputs: int) -> None:
        super().__init__(inputs, evidence, outputs)
        self.likeness = nn.Parameter(torch.zeros(evidence))
        self.linear = nn.Linear(inputs, outputs)
        self.hidden = nn.Linear(inputs, self.HIDDEN)
        self.deeper = nn.Linear(self.HIDDEN, self.HIDDEN)
        self.output = nn.Linear(self.HIDDEN, outputs, bias=False)
        for weight in (self.linear.weight, self.linear.bias, self.output.weight):
            nn.init.zeros_(weight)

    def forward(self, features: Tensor, evidence: Tensor) -> Tensor:
        # Until labels say otherwise, an entity is like those around it.
        likeness = self.likeness + (2 if evidence.shape[1] > 1 else 1) / max(len(self.likeness), 1)
        hidden = torch.relu(self.hidden(features))
        return (
            evidence @ likeness
            + self.linear(features)
            + self.output(hidden + torch.relu(self.deeper(hidden)))
        )

    def penalty(self) -> Tensor:
        deep = sum(layer.weight.square().sum() for layer in (self.hidden, self.deeper, self.output))
        # Heavy-tailed, so that one decisive input is not drowned by many weak ones.
        linear = torch.log1p(10 * self.linear.weight.square().sum(0)).sum()
        return (self.likeness.square().sum() + linear + 8 * deep) / 2
