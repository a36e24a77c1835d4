"""The dynamic GNN: what drives each update, worked out for a whole update log at once, and then the cell."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from graphtide.events.cell import GATE, INPUT_TERMS, RECURRENT, WEIGHT_ROWS, Cell, Plan
from graphtide.events.design import KINDS, Design
from graphtide.events.input_terms import InputTerms, Updates
from graphtide.events.inputs import CALENDAR, calendar
from graphtide.features.attributes import SPARE_COLUMNS
from graphtide.features.update_log import (
    ANCHOR,
    COUNT,
    DRIVERS,
    ELAPSED,
    FORWARD_COUNT,
    PAIR,
    PARTNER,
    PAUSE,
    ROLES,
    UpdateLog,
)
from graphtide.state.admission import Admitted
from graphtide.tables.records import EMBEDDING
from graphtide_schemas.kinds import MICROSECONDS

_DRIVER_SCALE = np.array([0.2, 0.5, 0.5, 0.2, 0.5], np.float32)
_DRIVER_LIMITS = np.array([np.inf] * COUNT + [32], np.float32)  # so that an average never stops following


class _Average(NamedTuple):
    """A column of Z that starts as a running average of tanh(slope / 2 * (log(pause / typical) - offset))."""

    offset: float
    slope: float
    patience: float  # how its gate closes as events add up: 0 keeps the last pause, 1 all of them alike


_OF_SENDING = (
    *(_Average(offset, 1.5, 1.3) for offset in (-2, 0, 2, 4)),
    *(_Average(1, 0.4, patience) for patience in (0, 0.55, 0.9, 1.3)),
)
_OF_RECEIVING = (_Average(-1, 1.5, 1.3), _Average(2, 1.5, 1.3), _Average(1, 0.4, 0.3), _Average(1, 0.4, 0.9))
_AVERAGES = len(_OF_SENDING) + len(_OF_RECEIVING)


class EmbedderInputs(NamedTuple):
    """An update log as the embedder reads it. None of it depends on weights, so training makes it once."""

    plan: Plan
    updates: Updates
    loaded: np.ndarray
    attributes: Tensor  # [events, attribute inputs]
    relation: Tensor  # [events]
    kind: Tensor  # [events]

    def to(self, device: torch.device) -> "EmbedderInputs":
        return EmbedderInputs(
            self.plan, self.updates, self.loaded, *(tensor.to(device) for tensor in self[3:])
        )


class Embedder(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        layout = design.layout
        self.recurrent = nn.Parameter(torch.randn(WEIGHT_ROWS, EMBEDDING) / EMBEDDING**0.5)
        self.attributes = _normal(
            CALENDAR + SPARE_COLUMNS + 2 * layout.encoding.width, ROLES * INPUT_TERMS, deviation=0.5
        )
        self.relations = _normal(layout.relations.size, ROLES * INPUT_TERMS, deviation=0.2)
        self.kinds = _normal(KINDS, ROLES * INPUT_TERMS, deviation=0.5)
        self.types = _normal(layout.types.size, INPUT_TERMS, deviation=0.5)
        self.drivers = _normal(ROLES * DRIVERS, INPUT_TERMS, deviation=0.5)  # holds m2
        with torch.no_grad():
            self.attributes.div_(max(layout.encoding.width, 1) ** 0.5)
            # Some columns start out remembering the last event or two, and others the last hundred.
            self.types[:, GATE:] = torch.linspace(1, -4, EMBEDDING)
            self._start_as_averages()

    def _start_as_averages(self) -> None:
        """The cell takes few steps and stays near its start. From a random one, Z is mostly noise."""
        by_role = [
            each.view(len(each), ROLES, INPUT_TERMS) for each in (self.attributes, self.relations, self.kinds)
        ]
        for weights in (*by_role, self.types, self.drivers):
            weights[..., :_AVERAGES] *= 0.05
            weights[..., GATE : GATE + _AVERAGES] *= 0.05
        self.recurrent[:RECURRENT, :_AVERAGES] *= 0.05
        self.types[:, GATE + _AVERAGES :] = torch.linspace(1, -4, EMBEDDING - _AVERAGES)
        biases = by_role[-1]
        drivers = self.drivers.view(ROLES, DRIVERS, INPUT_TERMS)
        biases[..., GATE : GATE + _AVERAGES] = -6
        typical = math.log1p(self.design.typical_wait / MICROSECONDS)
        for column, average in enumerate(_OF_SENDING + _OF_RECEIVING):
            of_sending = column < len(_OF_SENDING)
            for role, driver in (
                ((ANCHOR, PAUSE), (PAIR, ELAPSED)) if of_sending else ((PARTNER, PAUSE), (PAIR, PAUSE))
            ):
                drivers[role, driver, column] = average.slope / float(_DRIVER_SCALE[driver])
                biases[:, role, column] = -average.slope * (typical + average.offset)
                drivers[role, COUNT, GATE + column] = -average.patience / float(_DRIVER_SCALE[COUNT])
                biases[:, role, GATE + column] = 1 if average.patience else 4

    def inputs(self, log: UpdateLog, admitted: Admitted, node_types: np.ndarray) -> EmbedderInputs:
        encoded = admitted.attributes
        drivers = np.log(1 + np.minimum(log.drivers, _DRIVER_LIMITS)) * _DRIVER_SCALE
        if not self.design.uses_history:
            drivers[:, FORWARD_COUNT:PAUSE] = 0
        attributes = [
            calendar(admitted.stated_time),
            encoded.spare,
            np.arcsinh(encoded.values),
            encoded.present,
        ]
        by_event = np.concatenate(attributes, axis=1), admitted.relation_codes, admitted.events.kind
        types = node_types[np.where(log.role == PAIR, 0, log.slot)]
        return EmbedderInputs(
            Plan(log.reads, encoded.carries[log.event], np.float32(-1)),
            Updates(log.event * ROLES + log.role, types, drivers, gated=True),
            log.loaded,
            *map(torch.from_numpy, by_event),
        )

    def forward(self, inputs: EmbedderInputs) -> Tensor:
        """The log's table: [1 + updates + loads, STATE]."""
        by_event = functional.embedding(inputs.kind, self.kinds)
        by_event += functional.embedding(inputs.relation, self.relations)
        by_event.addmm_(inputs.attributes, self.attributes)
        input_terms = InputTerms.apply(
            inputs.updates, by_event.view(-1, INPUT_TERMS), self.types, self.drivers
        )
        return Cell.apply(input_terms, self.recurrent, inputs.loaded, inputs.plan)


def _normal(rows: int, columns: int, deviation: float) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, columns) * deviation)
