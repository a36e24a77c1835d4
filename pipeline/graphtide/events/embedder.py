"""The dynamic GNN: what drives each update, worked out for a whole tape at once, and then the cell."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from graphtide.events.cell import DRIVE, GATE, WEIGHT_ROWS, Cell, Plan
from graphtide.events.design import KINDS, Design
from graphtide.events.inputs import CALENDAR, calendar
from graphtide.graph.attributes import SPARE_COLUMNS
from graphtide.graph.events import Admitted
from graphtide.graph.layout import EMBEDDING
from graphtide.graph.tape import DRIVERS, ELAPSED, PAIR, ROLES, Tape

_DRIVER_SCALE = np.array([0.2, 0.5, 0.5], np.float32)


class Script(NamedTuple):
    """A tape as the embedder reads it. None of it depends on weights, so training makes it once."""

    plan: Plan
    loaded: np.ndarray
    attributes: Tensor  # [events, attribute inputs]
    relation: Tensor  # [events]
    kind: Tensor  # [events]
    part: Tensor  # [updates]: event * ROLES + role
    type: Tensor  # [updates]: a node's type code; 0 for a pair
    drivers: Tensor  # [updates, ROLES * DRIVERS], zero but for the update's role

    def to(self, device: torch.device) -> "Script":
        return Script(self.plan, self.loaded, *(tensor.to(device) for tensor in self[2:]))


class Embedder(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design, layout = design, design.layout
        self.recurrent = nn.Parameter(torch.randn(WEIGHT_ROWS, EMBEDDING) / EMBEDDING**0.5)
        self.attributes = _normal(
            CALENDAR + SPARE_COLUMNS + 2 * layout.encoding.width, ROLES * DRIVE, deviation=0.5
        )
        self.relations = _normal(layout.relations.size, ROLES * DRIVE, deviation=0.2)
        self.kinds = _normal(KINDS, ROLES * DRIVE, deviation=0.5)
        self.types = _normal(layout.types.size, DRIVE, deviation=0.5)
        self.drivers = _normal(ROLES * DRIVERS, DRIVE, deviation=0.5)  # holds m2
        with torch.no_grad():
            self.attributes.div_(max(layout.encoding.width, 1) ** 0.5)
            # Some columns start out remembering the last event or two, and others the last hundred.
            self.types[:, GATE:] = torch.linspace(1, -4, EMBEDDING)

    def script(self, tape: Tape, admitted: Admitted, node_types: np.ndarray) -> Script:
        encoded, is_pair = admitted.attributes, tape.role == PAIR
        logged = np.log(1 + tape.drivers) * _DRIVER_SCALE
        if not self.design.uses_history:
            logged[:, ELAPSED + 1 :] = 0
        drivers = np.zeros((len(logged), ROLES, DRIVERS), np.float32)
        drivers[np.arange(len(logged)), tape.role] = logged
        arrays = (
            np.concatenate(
                [calendar(admitted.stated_time), encoded.spare, np.arcsinh(encoded.values), encoded.present],
                axis=1,
            ),
            admitted.relation_codes,
            admitted.events.kind,
            tape.event * ROLES + tape.role,
            node_types[np.where(is_pair, 0, tape.slot)],
            drivers.reshape(len(logged), ROLES * DRIVERS),
        )
        plan = Plan(tape.reads, encoded.carries[tape.event], np.float32(0 if self.design.literal else -1))
        return Script(plan, tape.loaded, *map(torch.from_numpy, arrays))

    def forward(self, script: Script) -> Tensor:
        """The tape's table: [1 + updates + loads, STATE]."""
        by_event = functional.embedding(script.kind, self.kinds) + functional.embedding(
            script.relation, self.relations
        )
        by_event = torch.addmm(by_event, script.attributes, self.attributes)
        drive = by_event.view(-1, DRIVE).index_select(0, script.part) + functional.embedding(
            script.type, self.types
        )
        drive = torch.addmm(drive, script.drivers, self.drivers)
        gate = torch.ones_like(drive[:, GATE:]) if self.design.literal else drive[:, GATE:].sigmoid()
        return Cell.apply(
            torch.cat([drive[:, :GATE], gate], dim=1), self.recurrent, script.loaded, script.plan
        )


def _normal(rows: int, columns: int, deviation: float) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, columns) * deviation)
