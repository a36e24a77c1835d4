"""The negative log likelihood of a set of examples (Eq. 15), summed, in one part for each head."""

import torch
from torch import Tensor

from graphtide.events.design import KINDS
from graphtide.events.inputs import Sources, Targets, edge_values_in, embed
from graphtide.events.intensities import EDGE_KINDS, PARTNER_KINDS
from graphtide.events.network import Network
from graphtide.features.graph import ORIGIN, STRANGER
from graphtide.features.readings import IS_LIVE, SLOT
from graphtide.training.examples import Examples
from graphtide_schemas.kinds import Kind

# Shares are trained by ranking; this much of the likelihood's other half keeps them summing to 1.
NORMALISING = 0.25
_SAMPLED_WAITS = 0.1  # beside the wait after an event for the next of its own kind, which predictions carry
_WILD = 7.0


def losses(network: Network, table: Tensor, examples: Examples) -> dict[str, Tensor]:
    """Keyed by the name of the head that each part trains."""
    parts = {"node_rates": _node_rates(network, table, examples)}
    for kind in PARTNER_KINDS + EDGE_KINDS:
        if network.kind_counts[kind]:
            loss = _shares if kind in PARTNER_KINDS else _edge_rates
            parts[f"pair_scores.{kind.name}"] = loss(network, table, examples, kind)
    return parts | forecast_losses(network, table, examples)


def forecast_losses(network: Network, table: Tensor, examples: Examples) -> dict[str, Tensor]:
    """Those of the heads for waits and attributes."""
    parts = {"waits": _waits(network, table, examples, network.kind_counts.nonzero()[:, 0])}
    if network.marks is not None:
        inputs = embed(table, examples.sources, examples.targets)
        expected = network.marks(inputs, examples.kinds, examples.statistics)
        parts["marks"] = network.marks.loss(expected, examples.values, examples.present).sum()
    return parts


def flat(sources: Sources, columns: slice = slice(None)) -> Sources:
    return Sources(*(tensor[:, columns].flatten(0, 1) for tensor in sources))


def node_exposures(examples: Examples) -> Tensor:
    """[events, samples, KINDS]. Only ORIGIN can add a node."""
    exposures = examples.node_exposure[..., None].repeat(1, 1, KINDS)
    exposures[..., Kind.ADD_NODE] *= examples.nodes.links[:, 1:, SLOT] == ORIGIN
    exposures[..., EDGE_KINDS] = 0
    return exposures


def _expected_count(log_rates: Tensor, exposures: Tensor) -> Tensor:
    logs = log_rates + exposures.log()
    # Linear past a count that no sane rate gives, so that one wild sample cannot overflow.
    return (logs.clamp(max=_WILD).exp() * (1 + (logs - _WILD).clamp(min=0))).sum()


def _node_rates(network: Network, table: Tensor, examples: Examples) -> Tensor:
    both = zip(examples.sources, flat(examples.nodes, slice(1, None)), strict=True)
    count = len(examples.kinds)
    kinds = examples.kinds
    log_rates, log_relations = network.node_rates(embed(table, Sources(*map(torch.cat, both))))
    observed = log_rates[:count].gather(1, kinds[:, None])[:, 0]
    observed = observed * ((kinds != Kind.DELETE_EDGE) & (kinds != Kind.UPDATE_EDGE))
    chosen = log_relations[:count] * ((kinds == Kind.ADD_EDGE) | (kinds == Kind.INTERACTION))
    exposures = node_exposures(examples) * (network.kind_counts > 0)
    return _expected_count(log_rates[count:], exposures.flatten(0, 1)) - observed.sum() - chosen.sum()


def rival_weights(examples: Examples, kind: Kind) -> Tensor:
    """An edge that exists cannot be added, so it is no rival."""
    if kind != Kind.ADD_EDGE:
        return examples.rival_weights
    weights = examples.rival_weights * (examples.rivals.features[..., IS_LIVE] == 0)
    weights[:, 0] = 1
    return weights


def _shares(network: Network, table: Tensor, examples: Examples, kind: Kind) -> Tensor:
    rows = (examples.has_rivals & (examples.kinds == kind)).nonzero()[:, 0]
    every = len(rows) == len(examples.kinds)
    sources, rivals = (part if every else part.take(rows) for part in (examples.sources, examples.rivals))
    log_shares = network.pair_score(kind)(embed(table, sources, rivals))  # type: ignore[arg-type]
    log_total = (log_shares + rival_weights(examples, kind)[rows].log()).logsumexp(dim=1)
    unnormalised = log_total.clamp(max=10).expm1() - log_total
    return (log_total - log_shares[:, 0] + NORMALISING * unnormalised).sum()


def observed_edges(examples: Examples, kind: Kind) -> Tensor:
    """An edge that was added at the same timestamp had no time at risk, so it says nothing about a rate."""
    return ((examples.kinds == kind) & (examples.targets.features[:, 0, IS_LIVE] > 0)).nonzero()[:, 0]


def _edge_rates(network: Network, table: Tensor, examples: Examples, kind: Kind) -> Tensor:
    rows = observed_edges(examples, kind)
    live = Targets(*(tensor.flatten(0, 1)[:, None] for tensor in examples.edge_targets))
    sources = [examples.sources.take(rows), flat(examples.edge_sources)]
    targets = [examples.targets.take(rows), live]
    exposures = examples.edge_exposure.flatten()
    inputs = embed(
        table,
        Sources(*map(torch.cat, zip(*sources, strict=True))),
        Targets(*map(torch.cat, zip(*targets, strict=True))),
        torch.cat([edge_values_in(examples.statistics)[rows], examples.edge_values.flatten(0, 1)]),
    )
    log_rates = network.pair_score(kind)(inputs)[:, 0]
    return _expected_count(log_rates[len(rows) :], exposures) - log_rates[: len(rows)].sum()


def wait_outcomes(network: Network, examples: Examples, kinds: Tensor) -> tuple[Tensor, Tensor]:
    """[events, nodes, kinds, WAIT_BINS] each: how much of a bin passed without the event, and how much of
    the bin that it came in was watched."""
    edges = torch.as_tensor(network.design.wait_edges, dtype=torch.float32, device=kinds.device)
    watched = ((examples.watched[..., None, None] - edges[:-1]) / edges.diff()).clamp(0, 1)
    waits = examples.waits[..., kinds, None]
    return watched * (waits > edges[1:]), watched * ((waits > edges[:-1]) & (waits <= edges[1:]))


def wait_weights(examples: Examples, kinds: Tensor) -> Tensor:
    """[events, nodes, kinds]"""
    slots = examples.nodes.links[..., SLOT, None]
    weights = _SAMPLED_WAITS * (((slots == ORIGIN) == (kinds == Kind.ADD_NODE)) & (slots != STRANGER))
    weights[:, 0] *= torch.where(examples.kinds[:, None] == kinds, 1 / _SAMPLED_WAITS, 1)
    return weights


def wait_kinds(kinds: Tensor) -> Tensor:
    """New nodes appear in any stream, with or without events of their own."""
    return torch.cat([kinds.new_tensor([Kind.ADD_NODE]), kinds[kinds != Kind.ADD_NODE]])


def _waits(network: Network, table: Tensor, examples: Examples, kinds: Tensor) -> Tensor:
    kinds = wait_kinds(kinds)
    nodes = flat(examples.nodes)
    survived, hit = wait_outcomes(network, examples, kinds)
    log_hazards = network.waits(embed(table, nodes), kinds.expand(len(nodes.links), -1))
    hazards = log_hazards.clamp(max=10).exp().view_as(hit)
    in_bin = torch.where(hit.any(dim=-1), (hazards * hit).sum(dim=-1).clamp(min=1e-12), 100)
    return (
        ((hazards * survived).sum(dim=-1) - (-(-in_bin).expm1()).log()) * wait_weights(examples, kinds)
    ).sum()
