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
from graphtide.events.inputs import Embedded, PairLayer, SourceLayer, silent
from graphtide.features.counters import ALIVE
from graphtide.tables.records import EMBEDDING, MEMORY
from graphtide_schemas.kinds import Kind

PARTNER_KINDS = (Kind.ADD_EDGE, Kind.INTERACTION)
EDGE_KINDS = (Kind.DELETE_EDGE, Kind.UPDATE_EDGE)
NODE_KINDS = (Kind.ADD_NODE, Kind.DELETE_NODE, Kind.UPDATE_NODE)
# Scores start this far down the softplus, where it is an exponential: rates span ten orders of magnitude.
HEADROOM = 12.0
_WIDTH = 64


class Link(nn.Module):
    """From scores g to log intensities: exp(offset) * phi(g), or the paper's sigmoid(phi(g))."""

    def __init__(self, design: Design, kinds: int) -> None:
        super().__init__()
        self.literal = design.literal
        self.log_psi = nn.Parameter(torch.zeros(kinds))
        self.base = nn.Parameter(torch.full((kinds,), math.log(1e-6)))  # the log intensity at a score of 0

    def forward(self, score: Tensor) -> Tensor:
        psi = self.log_psi.exp()
        if self.literal:
            return functional.logsigmoid(psi * functional.softplus(score / psi))
        scaled = score / psi - HEADROOM
        # Below -20 the softplus is its own exponential, and soon after it would underflow.
        log_softplus = functional.softplus(scaled.clamp(min=-20)).log() + (scaled + 20).clamp(max=0)
        return log_softplus + (self.log_psi + self.base + HEADROOM)


def _two_layers(inputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, EMBEDDING, bias=False), nn.ReLU(), silent(EMBEDDING, 1))


class NodeRates(nn.Module):
    """Eqs. 8, 9 and 12, and a node's total rate of added edges and of interactions."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        self.linear = silent(EMBEDDING, KINDS)
        self.attribute_score = _two_layers(MEMORY)
        self.embedding_score = _two_layers(EMBEDDING)
        self.first = SourceLayer(design, _WIDTH)
        self.trunk = nn.Sequential(nn.ReLU(), nn.Linear(_WIDTH, _WIDTH // 2), nn.ReLU())
        self.context = silent(_WIDTH // 2, KINDS)
        self.relations = silent(_WIDTH // 2, design.layout.relations.size)
        self.link = Link(design, KINDS)

    def paper_scores(self, state: Tensor) -> Tensor:
        embedding = state[:, :EMBEDDING]
        memory = state[:, EMBEDDING:]
        scores = self.linear(embedding)
        scores[:, Kind.UPDATE_NODE, None] = self.attribute_score(memory) + self.embedding_score(embedding)
        return scores

    def forward(self, inputs: Embedded) -> tuple[Tensor, Tensor]:
        """Log rates [sources, KINDS], and the log probability [sources] of each one's relation."""
        if self.design.literal:
            scores = self.paper_scores(inputs.source_state)
            return self.link(scores), torch.zeros_like(scores[:, 0])
        # A newcomer's type is not known before it comes.
        hidden = self.trunk(self.first(inputs, typed=inputs.sources.features[:, ALIVE] > 0))
        scores = self.context(hidden)
        if self.design.uses_embeddings:
            scores = scores + self.paper_scores(inputs.source_state)
        relations = self.relations(hidden).log_softmax(dim=1)
        return self.link(scores), relations.gather(1, inputs.sources.relation[:, None].long())[:, 0]


class PairScore(nn.Module):
    """Eq. 10, 11 or 13: an edge's log rate, or a target's log share, as [sources, targets of each]."""

    def __init__(self, design: Design, kind: Kind) -> None:
        super().__init__()
        self.design = design
        self.kind = kind
        self.neighbourhood_score = _two_layers(3 * EMBEDDING)
        if kind == Kind.UPDATE_EDGE:
            self.attribute_score = _two_layers(MEMORY)
            self.embedding_score = _two_layers(EMBEDDING)
        self.first = PairLayer(design, _WIDTH)
        self.context = nn.Sequential(
            nn.ReLU(inplace=True), nn.Linear(_WIDTH, _WIDTH // 2), nn.ReLU(), silent(_WIDTH // 2, 1)
        )
        self.link = Link(design, 1)
        self.first.source.overlook_stream()

    def paper_scores(self, inputs: Embedded) -> Tensor:
        target = inputs.target_embedding
        pair = inputs.pair_state[..., :EMBEDDING]
        source = inputs.source_state[:, None, :EMBEDDING].expand_as(target)
        scores = self.neighbourhood_score(torch.cat([source, target, pair], dim=2))
        if self.kind == Kind.UPDATE_EDGE:
            scores = (
                scores + self.attribute_score(inputs.pair_state[..., EMBEDDING:]) + self.embedding_score(pair)
            )
        return scores

    def forward(self, inputs: Embedded) -> Tensor:
        # The context's first layer holds the paper's as a special case, so it is not worked out twice.
        scores = self.paper_scores(inputs) if self.design.literal else self.context(self.first(inputs))
        return self.link(scores)[..., 0]
