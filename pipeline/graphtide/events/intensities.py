"""The intensity of each kind of event (Eqs. 4 and 8 to 14), as logarithms of events per second.

Deleting or changing a node or an edge, and adding a node, each have a rate of their own. An added edge or
an interaction could go to anyone, so its intensity is its source's total rate, times the probability of
its relation, times its target's share.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from graphtide.events.design import KINDS, Design
from graphtide.events.inputs import EdgeValueLayer, Embedded, PairLayer, SourceLayer, silent
from graphtide.features.counters import ALIVE
from graphtide.features.readings import TYPE
from graphtide.tables.records import EMBEDDING, MEMORY
from graphtide_schemas.kinds import Kind

PARTNER_KINDS = (Kind.ADD_EDGE, Kind.INTERACTION)
EDGE_KINDS = (Kind.DELETE_EDGE, Kind.UPDATE_EDGE)
NODE_KINDS = (Kind.ADD_NODE, Kind.DELETE_NODE, Kind.UPDATE_NODE)
# Scores start this far down the softplus, where it is an exponential: rates span ten orders of magnitude.
HEADROOM = 12.0
_WIDTH = 64


class Link(nn.Module):
    """From scores g to log intensities: exp(offset) * phi(g)."""

    def __init__(self, kinds: int) -> None:
        super().__init__()
        self.log_psi = nn.Parameter(torch.zeros(kinds))
        self.base = nn.Parameter(torch.full((kinds,), math.log(1e-6)))  # the log intensity at a score of 0

    def forward(self, score: Tensor) -> Tensor:
        psi = self.log_psi.exp()
        scaled = score / psi - HEADROOM
        # Below -20 the softplus is its own exponential, and soon after it would underflow.
        log_softplus = functional.softplus(scaled.clamp(min=-20)).log() + (scaled + 20).clamp(max=0)
        return log_softplus + (self.log_psi + self.base + HEADROOM)


def two_layers(inputs: int, bias: bool = True) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, EMBEDDING, bias=False), nn.ReLU(), silent(EMBEDDING, 1, bias))


class Affinity(nn.Module):
    """A score for each relation and entity type, which starts at what their counts say.

    A hidden layer takes many steps to learn that hosts never log in, and a short training has too few.
    """

    def __init__(self, design: Design) -> None:
        super().__init__()
        layout = design.layout
        self.shape = layout.relations.size, layout.types.size
        self.applies = len(layout.types.names) > 1
        # Flat, since weight decay applies to matrices.
        self.scores = nn.Parameter(torch.zeros(math.prod(self.shape)))

    @property
    def table(self) -> Tensor:
        """[relation codes, type codes]"""
        return self.scores.view(self.shape)


class NodeRates(nn.Module):
    """Eqs. 8, 9 and 12, and a node's total rate of added edges and of interactions."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        self.linear = silent(EMBEDDING, KINDS)
        self.attribute_score = two_layers(MEMORY)
        self.embedding_score = two_layers(EMBEDDING)
        self.first = SourceLayer(design, _WIDTH)
        self.trunk = nn.Sequential(nn.ReLU(), nn.Linear(_WIDTH, _WIDTH // 2), nn.ReLU())
        self.context = silent(_WIDTH // 2, KINDS)
        self.relations = silent(_WIDTH // 2, design.layout.relations.size)
        self.affinity = Affinity(design)
        self.link = Link(KINDS)

    def _embedding_scores(self, state: Tensor) -> Tensor:
        embedding = state[:, :EMBEDDING]
        memory = state[:, EMBEDDING:]
        scores = self.linear(embedding)
        scores[:, Kind.UPDATE_NODE, None] = self.attribute_score(memory) + self.embedding_score(embedding)
        return scores

    def forward(self, inputs: Embedded) -> tuple[Tensor, Tensor]:
        """Log rates [sources, KINDS], and the log probability [sources] of each one's relation."""
        # A newcomer's type is not known before it comes.
        typed = inputs.sources.features[:, ALIVE] > 0
        hidden = self.trunk(self.first(inputs, typed=typed))
        scores = self.context(hidden)
        if self.design.uses_embeddings:
            scores = scores + self._embedding_scores(inputs.source_state)
        relations = self.relations(hidden)
        if self.affinity.applies:
            relations = relations + self.affinity.table.T[inputs.sources.links[:, TYPE] * typed]
        chosen = relations.log_softmax(dim=1).gather(1, inputs.sources.relation[:, None].long())
        return self.link(scores), chosen[:, 0]


class PairScore(nn.Module):
    """Eq. 10, 11 or 13: an edge's log rate, or a target's log share, as [sources, targets of each]."""

    def __init__(self, design: Design, kind: Kind) -> None:
        super().__init__()
        self.first = PairLayer(design, _WIDTH, kind in EDGE_KINDS or design.layout.ranks_by_embeddings)
        self.context = nn.Sequential(
            nn.ReLU(inplace=True), nn.Linear(_WIDTH, _WIDTH // 2), nn.ReLU(), silent(_WIDTH // 2, 1)
        )
        self.affinity = Affinity(design) if kind in PARTNER_KINDS else None
        reads_values = kind in EDGE_KINDS and design.uses_history and design.layout.tracked_columns
        self.edge_values = EdgeValueLayer(design, _WIDTH) if reads_values else None
        self.link = Link(1)
        self.first.source.overlook_stream()

    def forward(self, inputs: Embedded) -> Tensor:
        hidden = self.first(inputs)
        if self.edge_values is not None:
            hidden += self.edge_values(inputs.edge_values)[:, None]
        scores = self.context(hidden)[..., 0]
        if self.affinity is not None and self.affinity.applies:
            scores = (
                scores
                + self.affinity.table[inputs.sources.relation[:, None], inputs.targets.links[..., TYPE]]
            )
        return self.link(scores)
