"""The `paper` preset's loss: Eq. 15, with section 4.2's logical and non-logical negative for each event."""

from typing import NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from graphtide.events.inputs import Sources, Targets
from graphtide.events.intensities import EDGE_KINDS, NODE_KINDS, PARTNER_KINDS
from graphtide.events.network import Network
from graphtide.events.paper import Edge, Gamma, Node, PaperNodeRates, PaperPairScore
from graphtide.features.graph import STRANGER
from graphtide.features.readings import IS_LIVE, SLOT
from graphtide.training.examples import Examples
from graphtide.training.losses import forecast_losses
from graphtide_schemas.kinds import Kind

RHO = 1.0  # for each observed event, so that it does not depend on the size of a batch
RADIUS = 0.5  # of the sphere from which a changed attribute is drawn, in standard deviations

Reading = TypeVar("Reading", Sources, Targets)


class Events(NamedTuple):
    """Events of one kind, observed or made up, a row for each. One on a node has no target and no edge."""

    real: Tensor  # false for padding, where the graph had nothing to draw
    gamma: Gamma
    source: Node
    target: Node | None = None
    edge: Edge | None = None


class Contrast(NamedTuple):
    observed: Events
    logical: Events  # might have happened
    non_logical: Events  # cannot happen


def losses(network: Network, table: Tensor, examples: Examples) -> dict[str, Tensor]:
    """Keyed by the name of the head that each part trains. Only Eq. 15 trains the embeddings."""
    parts = forecast_losses(network, table.detach(), examples)
    for kind in NODE_KINDS + PARTNER_KINDS + EDGE_KINDS:
        if network.kind_counts[kind]:
            name = "node_rates" if kind in NODE_KINDS else f"pair_scores.{kind.name}"
            loss = _equation_15(network, kind, contrast(table, examples, kind))
            parts[name] = parts.get(name, 0) + loss
    return parts


def _equation_15(network: Network, kind: Kind, events: Contrast) -> Tensor:
    observed, *negatives = (_log_intensities(network, kind, each)[each.real] for each in events)
    unobserved = torch.cat(negatives).exp()
    return RHO * len(observed) * unobserved.sum() / max(len(unobserved), 1) - observed.sum()


def _log_intensities(network: Network, kind: Kind, events: Events) -> Tensor:
    if events.target is None or events.edge is None:
        return cast(PaperNodeRates, network.node_rates).log_intensities(events.source, events.gamma)[:, kind]
    head = cast(PaperPairScore, network.pair_score(kind))
    return head.log_intensities(events.source, events.target, events.edge, events.gamma)


def contrast(table: Tensor, examples: Examples, kind: Kind) -> Contrast:
    """The examples of a kind with their negatives, which were read at random times shortly before them."""
    chosen = examples.kinds == kind
    examples = examples.take(
        (chosen & examples.has_rivals if kind in PARTNER_KINDS else chosen).nonzero()[:, 0]
    )
    random = torch.Generator().manual_seed(0)  # batches are shuffled, and validation must be repeatable
    gamma = Gamma.of(examples.values, examples.present)
    made_up = _made_up(gamma, examples.present, kind, random)
    source = Node.read(table, examples.sources)
    always = torch.ones_like(gamma.given)

    # The first of `nodes` is the source itself, and the first sample stands for newcomers.
    existing = Sources(*(tensor[:, 2:] for tensor in examples.nodes))
    has_node, any_node = _draw(existing, examples.node_exposure[:, 1:], random)
    node = Node.read(table, any_node)
    if kind in NODE_KINDS:
        present = Events(has_node, made_up, node)
        absent = Events(always, made_up, node._replace(exists=~always))
        observed = Events(always, gamma, source)
        return (
            Contrast(observed, absent, present)
            if kind == Kind.ADD_NODE
            else Contrast(observed, present, absent)
        )

    def between(real: Tensor, attributes: Gamma, first: Node, targets: Targets) -> Events:
        return Events(real, attributes, first, Node.read(table, targets), Edge.read(table, targets, kind))

    # A graph's live edges were drawn uniformly, so the first will do.
    is_live = examples.edge_exposure[:, 0] > 0
    live_source = Node.read(table, _first(examples.edge_sources))
    live = between(is_live, made_up, live_source, _first(examples.edge_targets))
    if kind in EDGE_KINDS:
        # An edge from any node to that edge's target is all but surely absent.
        blank = Edge(*(torch.zeros_like(field) for field in cast(Edge, live.edge)))
        absent = live._replace(real=is_live & has_node, source=node, edge=blank)
        return Contrast(between(always, gamma, source, _first(examples.targets)), live, absent)
    rivals = examples.rivals
    odds = examples.rival_weights * (rivals.links[..., SLOT] != STRANGER)
    odds[:, 0] = 0
    if kind == Kind.ADD_EDGE:
        odds = odds * (rivals.features[..., IS_LIVE] == 0)
    has_rival, rival = _draw(rivals, odds, random)
    logical = between(has_rival, made_up, source, rival)
    if kind == Kind.ADD_EDGE:
        logical = logical._replace(real=has_rival & has_node, source=node)
    # No interaction is impossible.
    duplicate = live._replace(real=is_live & (kind == Kind.ADD_EDGE))
    return Contrast(between(always, gamma, source, _first(rivals)), logical, duplicate)


def _made_up(gamma: Gamma, present: Tensor, kind: Kind, random: torch.Generator) -> Gamma:
    """A change's is near the observed one. Any other has those of another such event, as an item's own."""
    device = gamma.values.device
    if kind not in (Kind.UPDATE_NODE, Kind.UPDATE_EDGE):
        others = torch.randperm(len(gamma.given), generator=random).to(device)
        return Gamma(gamma.values[others], gamma.given[others])
    direction = torch.randn(gamma.values.shape, generator=random).to(device) * present
    return gamma._replace(values=gamma.values + RADIUS * torch.nn.functional.normalize(direction, dim=1))


def _draw(readings: Reading, odds: Tensor, random: torch.Generator) -> tuple[Tensor, Reading]:
    """One of each row's readings, by its odds, and whether the row had any."""
    race = odds / torch.empty(odds.shape).exponential_(generator=random).to(odds.device)
    rows = torch.arange(len(odds), device=odds.device)
    return odds.sum(dim=1) > 0, type(readings)(*(tensor[rows, race.argmax(dim=1)] for tensor in readings))


def _first(readings: Reading) -> Reading:
    return type(readings)(*(tensor[:, 0] for tensor in readings))
