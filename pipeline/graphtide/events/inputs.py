"""Readings as the tensors that the heads take."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from graphtide.events.design import Design
from graphtide.features.counters import ALIVE, OWN, RECEIVED, SENT
from graphtide.features.readings import (
    FORWARD,
    FORWARD_MARKS,
    NODE_ROW,
    PAIR_ROW,
    SOURCE_FEATURES,
    TRAFFIC,
    TYPE,
    Readings,
    target_features,
)
from graphtide.tables.records import EMBEDDING, SINCE, STATE, STATISTIC_NAMES
from graphtide_schemas.kinds import MICROSECONDS

LAST_VALUE = STATISTIC_NAMES.index("latest")
_WEEK = 7 * 86_400 * MICROSECONDS
_FREQUENCIES = 2 * np.pi * np.array([7, 7, 1, 1], np.float32)
_PHASES = np.pi / 2 * np.array([0, 1, 0, 1], np.float32)
CALENDAR = len(_PHASES)
CALENDAR_FEATURES = ("day.sine", "day.cosine", "week.sine", "week.cosine")
SOURCE_COLUMNS = len(SOURCE_FEATURES) + CALENDAR
# Without history, a head still knows whether a node exists and how long ago it and the pair last acted.
_ELAPSED_COLUMNS = [SENT + SINCE, RECEIVED + SINCE, OWN + SINCE, ALIVE]


def feature_names(design: Design) -> dict[str, list[str]]:
    """What each column of a head's first layer reads. A model's file keeps them, so they may change."""
    return {"source": [*SOURCE_FEATURES, *CALENDAR_FEATURES], "target": list(target_features(design.layout))}


def calendar(times: np.ndarray) -> np.ndarray:
    """[times, CALENDAR]: where each falls in the day and in the week."""
    turns = (times % _WEEK / _WEEK).astype(np.float32)
    return np.sin(turns[:, None] * _FREQUENCIES + _PHASES)


class Sources(NamedTuple):
    features: Tensor  # [sources, SOURCE_COLUMNS]
    links: Tensor  # [sources, links]
    relation: Tensor  # [sources]

    @classmethod
    def of(cls, readings: Readings, times: np.ndarray, relation_codes: np.ndarray) -> "Sources":
        """`times` are as the producer stated them, for the time of day and week."""
        features = np.empty((len(times), SOURCE_COLUMNS), np.float32)
        features[:, : len(SOURCE_FEATURES)] = np.log(1 + readings.features)
        features[:, len(SOURCE_FEATURES) :] = calendar(times)
        return cls(*map(torch.from_numpy, (features, readings.links, relation_codes)))

    def take(self, rows: Tensor) -> "Sources":
        return Sources(*(tensor.index_select(0, rows) for tensor in self))

    def grouped(self, each: int) -> "Sources":
        return Sources(*(tensor.unflatten(0, (len(tensor) // each, each)) for tensor in self))

    def to(self, device: torch.device) -> "Sources":
        return Sources(*(tensor.to(device) for tensor in self))


class Targets(NamedTuple):
    features: Tensor  # [sources, targets of each, columns]
    links: Tensor  # [sources, targets of each, links]

    @classmethod
    def of(cls, readings: Readings, each: int = 1) -> "Targets":
        """Takes logarithms in place, since these are the largest arrays: `readings` is spent."""
        features = torch.from_numpy(readings.features).add_(1).log_()
        links = torch.from_numpy(readings.links)
        return cls(features.view(-1, each, features.shape[1]), links.view(-1, each, links.shape[1]))

    def take(self, rows: Tensor) -> "Targets":
        return Targets(*(tensor.index_select(0, rows) for tensor in self))

    def to(self, device: torch.device) -> "Targets":
        return Targets(*(tensor.to(device) for tensor in self))


class Embedded:
    """Sources, and their targets if any. The embeddings that they link to are gathered if a head asks."""

    def __init__(self, table: Tensor, sources: Sources, targets: Targets, edge_values: Tensor | None) -> None:
        self.table = table
        self.sources = sources
        self.targets = targets
        self.edge_values = edge_values  # [sources, tracked columns]: the latest attributes of each one's edge

    @cached_property
    def source_state(self) -> Tensor:
        """[sources, STATE]: Z, then u"""
        return rows_of(self.table, self.sources.links[..., NODE_ROW])

    @property
    def target_embedding(self) -> Tensor:
        """[sources, targets of each, EMBEDDING]"""
        return rows_of(self.table, self.targets.links[..., NODE_ROW])[..., :EMBEDDING]

    @property
    def pair_state(self) -> Tensor:
        """[sources, targets of each, STATE]"""
        return rows_of(self.table, self.targets.links[..., PAIR_ROW])


_NO_TARGETS = Targets(torch.empty(0), torch.empty(0))


def embed(
    table: Tensor, sources: Sources, targets: Targets = _NO_TARGETS, edge_values: Tensor | None = None
) -> Embedded:
    return Embedded(table, sources, targets, edge_values)


def edge_values_in(statistics: Tensor) -> Tensor:
    return statistics[:, FORWARD_MARKS, LAST_VALUE]


def knees(design: Design) -> tuple[Tensor, Tensor]:
    """For each attribute column, the slope and intercept that give multiples of its knee, or zeros."""
    columns = [
        (scale / field.knee, center / field.knee) if field.knee else (0.0, 0.0)
        for field in design.layout.encoding.fields
        for center, scale in zip(field.center, field.scale, strict=True)
    ]
    slope, intercept = torch.tensor(columns).clamp(max=1e30).T
    return slope.clone(), intercept.clone()


def rows_of(table: Tensor, rows: Tensor) -> Tensor:
    """A step of training reads few rows, so their gradients are added straight to the table's own."""
    rows = rows % len(table)
    found = functional.embedding(rows, table.detach())
    if (total := table.grad if table.is_leaf else None) is not None and torch.is_grad_enabled():

        def gather(gradient: Tensor) -> None:
            total.index_add_(0, rows.flatten().long(), gradient.reshape(-1, STATE))

        found.requires_grad_().register_hook(gather)
    return found


class Standardised(nn.Linear):
    """A linear layer on standardised inputs. The scaling is folded into the weights, which are smaller."""

    mean: Tensor
    scale: Tensor

    def __init__(self, columns: int, width: int, visible: list[int] | None) -> None:
        super().__init__(columns, width)
        self.register_buffer("mean", torch.zeros(columns))
        self.register_buffer("scale", torch.zeros(columns))
        self.scale[slice(None) if visible is None else visible] = 0.25

    @torch.no_grad()
    def fit(self, deviation: Tensor, mean: Tensor) -> None:
        self.mean.copy_(mean)
        self.scale.copy_((self.scale > 0) / deviation.clamp(min=0.5))
        # Training will say nothing about a constant column, so it must not matter once it varies.
        self.weight[:, deviation < 1e-4] = 0

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight * self.scale
        return functional.linear(input, weight, torch.addmv(self.bias, weight, self.mean, alpha=-1))


class SourceLayer(nn.Module):
    """A source's part of a head's first layer."""

    bounds: Tensor  # counts grow with the stream's age, and beyond those of training, rates would run away

    def __init__(self, design: Design, width: int, reads_embeddings: bool = True) -> None:
        super().__init__()
        self.features = Standardised(SOURCE_COLUMNS, width, None if design.uses_history else _ELAPSED_COLUMNS)
        self.types = nn.Parameter(torch.zeros(design.layout.types.size, width))
        self.state = _state_weights(design, STATE, width) if reads_embeddings else None
        self.register_buffer("bounds", torch.tensor([[-1.0], [100.0]]).repeat(1, SOURCE_COLUMNS))

    def overlook_stream(self) -> None:
        """For a head that would memorise on which days things happened. The time of day and week stay."""
        self.features.scale[TRAFFIC : len(SOURCE_FEATURES)] = 0

    def forward(self, inputs: Embedded, typed: Tensor | None = None) -> Tensor:
        types = inputs.sources.links[:, TYPE]
        hidden = self.features(inputs.sources.features.clamp(self.bounds[0], self.bounds[1]))
        hidden = hidden + functional.embedding(types if typed is None else types * typed, self.types)
        return hidden if self.state is None else torch.addmm(hidden, inputs.source_state, self.state)


class PairLayer(nn.Module):
    """A head's first layer for a source, a relation and each of its targets."""

    def __init__(self, design: Design, width: int, reads_embeddings: bool = True) -> None:
        super().__init__()
        visible = None if design.uses_history else [*_ELAPSED_COLUMNS, FORWARD + SINCE]
        self.source = SourceLayer(design, width, reads_embeddings)
        self.features = Standardised(len(target_features(design.layout)), width, visible)
        self.relations = nn.Parameter(torch.zeros(design.layout.relations.size, width))
        self.types = nn.Parameter(torch.zeros(design.layout.types.size, width))
        self.state = _state_weights(design, 2 * EMBEDDING + STATE, width) if reads_embeddings else None
        self.typed = len(design.layout.types.names) != 1

    def forward(self, inputs: Embedded) -> Tensor:
        """[sources, targets of each, width]"""
        targets = inputs.targets
        hidden = self.features(targets.features.flatten(0, 1))
        if self.typed:
            hidden += functional.embedding(targets.links[..., TYPE].flatten(), self.types)
        if self.state is not None:
            embedding = inputs.target_embedding
            likeness = inputs.source_state[:, None, :EMBEDDING] * embedding
            states = torch.cat([embedding, likeness, inputs.pair_state], dim=2)
            hidden.addmm_(states.flatten(0, 1), self.state)
        source = self.source(inputs) + functional.embedding(inputs.sources.relation, self.relations)
        return hidden.unflatten(0, targets.features.shape[:2]) + source[:, None]


class EdgeValueLayer(nn.Module):
    """An edge's latest attributes, as part of a first layer. A long-tailed number is read by ratios."""

    slope: Tensor
    intercept: Tensor

    def __init__(self, design: Design, width: int) -> None:
        super().__init__()
        tracked = design.layout.tracked_columns
        slope, intercept = (each[:tracked] for each in knees(design))
        self.register_buffer("slope", torch.where(slope > 0, slope, 1), persistent=False)
        self.register_buffer("intercept", intercept, persistent=False)
        self.weight = nn.Parameter(torch.zeros(tracked, width))

    def forward(self, values: Tensor) -> Tensor:
        warped = torch.addcmul(self.intercept, values, self.slope).asinh() - self.intercept.asinh()
        return warped @ self.weight


def _state_weights(design: Design, columns: int, width: int) -> nn.Parameter | None:
    return nn.Parameter(torch.randn(columns, width) * 0.05) if design.uses_embeddings else None


def silent(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    """A last layer that starts at zero, so that a head starts at its prior."""
    layer = nn.Linear(inputs, outputs, bias)
    for weights in layer.parameters():
        nn.init.zeros_(weights)
    return layer
