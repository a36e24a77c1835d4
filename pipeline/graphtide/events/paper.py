"""The `paper` preset: the MNSTPP as Moallemy-Oureh, Beddar-Wiesing et al. write it, Eqs. 4 to 14.

Its loss is in `training/paper.py`. An interaction, which the paper lacks, adds an edge between two that have
never met and is scored by Eq. 10. The heads for waits and attributes are the default's.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from graphtide.events import cell
from graphtide.events.design import KINDS, Design
from graphtide.events.embedder import Embedder, EmbedderInputs
from graphtide.events.inputs import SOURCE_COLUMNS, Embedded, Sources, Targets, rows_of
from graphtide.events.intensities import EDGE_KINDS, PARTNER_KINDS, two_layers
from graphtide.events.network import Network
from graphtide.features.counters import EVENTS, OWN, RECEIVED, SENT
from graphtide.features.graph import FIRST_ENTITY
from graphtide.features.readings import (
    FIRST_NEIGHBOUR,
    FORWARD,
    IS_LIVE,
    NODE_ROW,
    PAIR_IN_RELATION,
    PAIR_ROW,
    SLOT,
)
from graphtide.features.update_log import ANCHOR, BLANK, COUNT, ELAPSED, FORWARD_COUNT, PAIR, UpdateLog
from graphtide.state.admission import Admitted
from graphtide.tables.arrow import to_numpy
from graphtide.tables.records import EMBEDDING, MEMORY, SINCE, TOTAL
from graphtide_schemas.kinds import MICROSECONDS, Kind


class Node(NamedTuple):
    """Nodes as their last events left them. All fields start with the same axes."""

    state: Tensor  # Z, then u
    elapsed: Tensor  # seconds since that event
    exists: Tensor
    neighbours: Tensor  # [..., neighbours, EMBEDDING]
    attended: Tensor  # [..., neighbours]: false for padding

    @classmethod
    def read(cls, table: Tensor, reading: Sources | Targets) -> "Node":
        links = reading.links
        elapsed = reading.features[..., [SENT + SINCE, RECEIVED + SINCE, OWN + SINCE]].amin(dim=-1).expm1()
        return cls(
            state=rows_of(table, links[..., NODE_ROW]),
            elapsed=elapsed,
            exists=links[..., SLOT] >= FIRST_ENTITY,
            neighbours=rows_of(table, links[..., FIRST_NEIGHBOUR:])[..., :EMBEDDING],
            attended=links[..., FIRST_NEIGHBOUR:] != BLANK,
        )


class Edge(NamedTuple):
    state: Tensor
    elapsed: Tensor
    exists: Tensor

    @classmethod
    def read(cls, table: Tensor, targets: Targets, kind: Kind) -> "Edge":
        features = targets.features
        counter = PAIR_IN_RELATION if features.shape[-1] > PAIR_IN_RELATION else FORWARD + EVENTS
        return cls(
            state=rows_of(table, targets.links[..., PAIR_ROW]),
            elapsed=features[..., counter + SINCE].expm1(),
            exists=features[..., counter + TOTAL if kind == Kind.INTERACTION else IS_LIVE] > 0,
        )


class Gamma(NamedTuple):
    """Events' attributes."""

    values: Tensor  # [..., attribute columns]
    given: Tensor  # [...]: the event has any

    @classmethod
    def of(cls, values: Tensor, present: Tensor) -> "Gamma":
        return cls(values.asinh(), present.any(dim=-1))

    @classmethod
    def told_to(cls, sources: Sources, width: int) -> "Gamma":
        """What `PaperNetwork.informed` added. A question about the future has none."""
        told = sources.features[:, SOURCE_COLUMNS:]
        if not told.shape[1]:
            told = told.new_zeros(len(told), 1 + width)
        return cls(told[:, 1:], told[:, 0] > 0)

    def withheld(self) -> "Gamma":
        """For the ends of an edge, since its attributes are its own."""
        return Gamma(torch.zeros_like(self.values), torch.zeros_like(self.given))


class PaperInputs(NamedTuple):
    """An update log as the paper reads it. Each tensor has a row for each update."""

    plan: cell.Plan
    loaded: np.ndarray
    gamma: Tensor
    elapsed: Tensor  # t minus t-bar, in seconds
    starts_node: Tensor
    starts_edge: Tensor
    changes: Tensor  # or Z stays as it is

    def to(self, device: torch.device) -> "PaperInputs":
        return PaperInputs(self.plan, self.loaded, *(tensor.to(device) for tensor in self[2:]))


class PaperEmbedder(nn.Module):
    """Eqs. 5 to 7 and section 3.4. The compiled cell plays the log, and torch brings Z to an event's time."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        width = design.layout.encoding.width
        # The paper names no unit of time. This one lies midway between a typical wait and the longest.
        self.unit = math.sqrt(design.typical_wait * design.horizon) / MICROSECONDS
        self.recurrent = nn.Parameter(torch.randn(cell.WEIGHT_ROWS, EMBEDDING) / EMBEDDING**0.5)
        self.drive = nn.Parameter(torch.randn(EMBEDDING))  # m2
        self.attribute_input = _normal(width, MEMORY)  # the columns of M4 that read gamma
        self.attribute_bias = nn.Parameter(torch.zeros(MEMORY))  # m5
        self.node_start = _normal(width, EMBEDDING)  # M_N
        self.edge_start = _normal(width, MEMORY)  # M_E

    def inputs(self, log: UpdateLog, admitted: Admitted, node_types: np.ndarray) -> PaperInputs:
        kind = admitted.events.kind[log.event]
        is_start = to_numpy(admitted.event_batch["start"])[log.event]
        given = np.any(admitted.attributes.present[log.event], axis=1)
        is_pair = log.role == PAIR
        is_item = is_pair | ((log.role == ANCHOR) & np.isin(kind, (Kind.ADD_NODE, Kind.UPDATE_NODE)))
        adds_node = is_item & (kind == Kind.ADD_NODE)
        starts_node = adds_node & given  # one without attributes keeps its starting noise
        is_first_contact = (kind == Kind.INTERACTION) & (log.drivers[:, COUNT] == 0)
        starts_edge = is_pair & ((kind == Kind.ADD_EDGE) | is_first_contact)
        reads = log.reads.copy()
        reads[starts_node] = BLANK
        reads[starts_edge, 0] = BLANK
        afresh = is_start | starts_node | starts_edge
        changes = ~(adds_node & ~given) & (is_pair | (kind != Kind.UPDATE_EDGE))
        by_update = (
            np.arcsinh(admitted.attributes.values)[log.event],
            log.drivers[:, ELAPSED] * ~afresh,
            starts_node,
            starts_edge,
            changes,
        )
        plan = cell.Plan(reads, (is_item & given) | starts_edge, np.float32(0), afresh)
        return PaperInputs(plan, log.loaded, *map(torch.from_numpy, by_update))

    def forward(self, inputs: PaperInputs) -> Tensor:
        gamma = inputs.gamma
        starts_node = inputs.starts_node[:, None]
        node_start = gamma @ self.node_start
        for_memory = torch.where(inputs.starts_edge[:, None], gamma @ self.edge_start, self._of_gamma(gamma))
        for_memory = torch.where(starts_node, node_start[:, :MEMORY], for_memory)
        # A new node's Z is sigma(M_N gamma) alone, so the M3 u that the cell will add is taken off.
        of_new_node = node_start - for_memory.sigmoid() @ self._matrix(cell.ATTRIBUTE, MEMORY)
        for_embedding = torch.where(starts_node, of_new_node, self._of_time(inputs.elapsed))
        gate = inputs.changes[:, None].expand(-1, EMBEDDING)
        input_terms = torch.cat([for_embedding, for_memory, gate], dim=1)
        return cell.Cell.apply(input_terms, self.recurrent, inputs.loaded, inputs.plan)

    def node_at(self, node: Node, gamma: Gamma) -> Tensor:
        """Z and u as an event with these attributes would leave them."""
        memory = self._memory(node.state, gamma)
        updated = self._step(node.state, node.neighbours, node.attended, node.elapsed, memory)
        new = (gamma.values @ self.node_start).sigmoid()
        return torch.where(node.exists[..., None], updated, torch.cat([new, new[..., :MEMORY]], dim=-1))

    def edge_at(self, edge: Edge, ends: Tensor, gamma: Gamma) -> Tensor:
        """The same for an edge. `ends` are its nodes' latest Z: [..., 2, EMBEDDING]."""
        exists = edge.exists[..., None]
        state = edge.state * exists
        memory = torch.where(exists, self._memory(state, gamma), (gamma.values @ self.edge_start).sigmoid())
        both = torch.ones_like(ends[..., 0], dtype=torch.bool)
        return self._step(state, ends, both, edge.elapsed * edge.exists, memory)

    def _step(
        self, state: Tensor, others: Tensor, attended: Tensor, elapsed: Tensor, memory: Tensor
    ) -> Tensor:
        """Eqs. 5 and 6."""
        before = state[..., :EMBEDDING]
        mixed = (before @ self._matrix(cell.QUERY))[..., None, :] + others @ self._matrix(cell.KEY)
        scores = functional.leaky_relu(mixed, float(cell.LEAK)) @ self.recurrent[cell.ATTENTION]
        shares = scores.masked_fill(~attended, -1e30).softmax(dim=-1) * attended
        local = (shares[..., None] * others).sum(dim=-2)
        total = local @ self._matrix(cell.LOCAL) + before @ self._matrix(cell.SELF) + self._of_time(elapsed)
        total = total + memory @ self._matrix(cell.ATTRIBUTE, MEMORY)
        return torch.cat([total.sigmoid(), memory], dim=-1)

    def _memory(self, state: Tensor, gamma: Gamma) -> Tensor:
        """Eq. 7."""
        before = state[..., EMBEDDING:]
        total = before @ self._matrix(cell.RECURRENT, MEMORY)[:, :MEMORY] + self._of_gamma(gamma.values)
        return torch.where(gamma.given[..., None], total.sigmoid(), before)

    def _of_gamma(self, values: Tensor) -> Tensor:
        return values @ self.attribute_input + self.attribute_bias

    def _of_time(self, elapsed: Tensor) -> Tensor:
        return elapsed[..., None] / self.unit * self.drive

    def _matrix(self, first: int, inputs: int = EMBEDDING) -> Tensor:
        return self.recurrent[first : first + inputs]


class EarlierPaperEmbedder(Embedder):
    """That of the preset's models up to release 0.2.0, whose scores read Z as the last event left it."""

    def inputs(self, log: UpdateLog, admitted: Admitted, node_types: np.ndarray) -> EmbedderInputs:
        inputs = super().inputs(log, admitted, node_types)
        inputs.updates.drivers[:, FORWARD_COUNT:] = 0
        return inputs._replace(
            plan=inputs.plan._replace(floor=np.float32(0)), updates=inputs.updates._replace(gated=False)
        )

    def node_at(self, node: Node, gamma: Gamma) -> Tensor:
        return node.state

    def edge_at(self, edge: Edge, ends: Tensor, gamma: Gamma) -> Tensor:
        return edge.state


class PaperLink(nn.Module):
    """Eqs. 4 and 14: from scores g to log sigma(phi(g))."""

    def __init__(self, kinds: int) -> None:
        super().__init__()
        self.log_psi = nn.Parameter(torch.zeros(kinds))

    def forward(self, score: Tensor) -> Tensor:
        psi = self.log_psi.exp()
        return functional.logsigmoid(psi * functional.softplus(score / psi))


class _Head(nn.Module):
    def __init__(self, design: Design, embedder: PaperEmbedder | EarlierPaperEmbedder, kinds: int) -> None:
        super().__init__()
        self.width = design.layout.encoding.width
        self.has_biases = isinstance(embedder, EarlierPaperEmbedder)
        # Only its methods, so that its weights belong to no head.
        self.node_at = embedder.node_at
        self.edge_at = embedder.edge_at
        self.link = PaperLink(kinds)


class PaperNodeRates(_Head):
    """Eqs. 8, 9 and 12."""

    def __init__(self, design: Design, embedder: PaperEmbedder | EarlierPaperEmbedder) -> None:
        super().__init__(design, embedder, KINDS)
        self.linear = nn.Linear(EMBEDDING, KINDS, self.has_biases)
        self.attribute_score = two_layers(MEMORY, self.has_biases)
        self.embedding_score = two_layers(EMBEDDING, self.has_biases)

    def log_intensities(self, node: Node, gamma: Gamma) -> Tensor:
        """[nodes, KINDS]"""
        embedding, memory = self.node_at(node, gamma).split([EMBEDDING, MEMORY], dim=-1)
        scores = self.linear(embedding)
        scores[:, Kind.UPDATE_NODE, None] = self.attribute_score(memory) + self.embedding_score(embedding)
        return self.link(scores)

    def forward(self, inputs: Embedded) -> tuple[Tensor, Tensor]:
        node = Node.read(inputs.table, inputs.sources)
        log_intensities = self.log_intensities(node, Gamma.told_to(inputs.sources, self.width))
        return log_intensities, torch.zeros_like(log_intensities[:, 0])


class PaperPairScore(_Head):
    """Eq. 10, 11 or 13."""

    def __init__(self, design: Design, embedder: PaperEmbedder | EarlierPaperEmbedder, kind: Kind) -> None:
        super().__init__(design, embedder, 1)
        self.kind = kind
        self.neighbourhood_score = two_layers(3 * EMBEDDING, self.has_biases)
        if kind == Kind.UPDATE_EDGE:
            self.attribute_score = two_layers(MEMORY, self.has_biases)
            self.embedding_score = two_layers(EMBEDDING, self.has_biases)

    def log_intensities(self, source: Node, target: Node, edge: Edge, gamma: Gamma) -> Tensor:
        """The source and the attributes may have an axis of 1 where the others have several targets."""
        ends = [self.node_at(node, gamma.withheld())[..., :EMBEDDING] for node in (source, target)]
        both = torch.stack(torch.broadcast_tensors(*ends), dim=-2)
        state = edge.state
        if self.kind != Kind.DELETE_EDGE:
            latest = torch.broadcast_tensors(source.state[..., :EMBEDDING], target.state[..., :EMBEDDING])
            state = self.edge_at(edge, torch.stack(latest, dim=-2), gamma)
        embedding, memory = state.split([EMBEDDING, MEMORY], dim=-1)
        scores = self.neighbourhood_score(torch.cat([both.flatten(-2), embedding], dim=-1))
        if self.kind == Kind.UPDATE_EDGE:
            scores = scores + self.attribute_score(memory) + self.embedding_score(embedding)
        return self.link(scores)[..., 0]

    def forward(self, inputs: Embedded) -> Tensor:
        table = inputs.table
        source = Node(*(field[:, None] for field in Node.read(table, inputs.sources)))
        gamma = Gamma(*(field[:, None] for field in Gamma.told_to(inputs.sources, self.width)))
        target = Node.read(table, inputs.targets)
        return self.log_intensities(source, target, Edge.read(table, inputs.targets, self.kind), gamma)


class PaperNetwork(Network):
    masks_impossible = False
    stands_alone = np.isin(np.arange(KINDS + 1), PARTNER_KINDS + EDGE_KINDS)

    def _intensity_parts(self) -> tuple[nn.Module, nn.Module, dict[Kind, nn.Module]]:
        design = self.design
        embedder = PaperEmbedder(design) if design.layout.reads_neighbours else EarlierPaperEmbedder(design)
        pairs = {kind: PaperPairScore(design, embedder, kind) for kind in PARTNER_KINDS + EDGE_KINDS}
        return embedder, PaperNodeRates(design, embedder), dict(pairs)

    def informed(self, sources: Sources, values: Tensor, present: Tensor) -> Sources:
        gamma = Gamma.of(values, present)
        return sources._replace(
            features=torch.cat([sources.features, gamma.given[:, None], gamma.values], dim=1)
        )


def _normal(rows: int, columns: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, columns) / max(rows, 1) ** 0.5)
