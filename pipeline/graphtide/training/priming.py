"""Starting each head at the data's scale and base rate, so that training only has to learn what varies."""

import math

import torch

from graphtide.events.design import KINDS
from graphtide.events.inputs import PairLayer, SourceLayer
from graphtide.events.intensities import EDGE_KINDS, PARTNER_KINDS, Affinity
from graphtide.events.network import Network
from graphtide.features.graph import FIRST_ENTITY, STRANGER
from graphtide.features.readings import SLOT, TYPE
from graphtide.training import losses
from graphtide.training.blending import start_from_last_values
from graphtide.training.examples import Examples
from graphtide.training.recipes import recipe_for
from graphtide_schemas.kinds import Kind


@torch.no_grad()
def prime(network: Network, sample: Examples, counts: torch.Tensor) -> None:
    """Prime what has not been trained yet. `counts` are the training events of each kind."""
    _fit_inputs(network, sample)
    has_base_rates = recipe_for(network.design).has_base_rates
    if not network.kind_counts.any():
        if has_base_rates:
            _prime_relations(network, sample)
        _prime_waits(network, sample, Kind.ADD_NODE)
    for kind in Kind:
        if kind < KINDS and not network.kind_counts[kind]:
            if has_base_rates:
                _prime_rates(network, sample, kind)
            _prime_waits(network, sample, kind)
            if network.marks is not None:
                start_from_last_values(network.marks, sample, kind)
    network.kind_counts += counts


def _prime_relations(network: Network, sample: Examples) -> None:
    head = network.node_rates
    sources = sample.sources
    relations = torch.bincount(sources.relation, minlength=len(head.relations.bias)) + 0.01
    head.relations.bias.copy_(relations.log())
    types = sources.links[:, TYPE] * (sources.links[:, SLOT] >= FIRST_ENTITY)
    found = _count(head.affinity, sources.relation, types, sample.has_rivals.float())
    _prime_affinity(head.affinity, found, (relations / relations.sum())[:, None] * found.sum(dim=0))


def _prime_partner_types(affinity: Affinity, sample: Examples, kind: Kind) -> None:
    """By how often each relation chose each type, against how often a uniform choice would have."""
    rows = sample.has_rivals & (sample.kinds == kind)
    relations = sample.sources.relation[rows, None]
    types = sample.rivals.links[rows, :, TYPE]
    weights = sample.rival_weights[rows]
    found = _count(affinity, relations, types[:, :1], weights[:, :1])
    _prime_affinity(
        affinity, found, _count(affinity, relations, types, weights / weights.sum(1, keepdim=True))
    )


def _count(
    affinity: Affinity, relations: torch.Tensor, types: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    return torch.zeros(affinity.shape).index_put_((relations.long(), types.long()), weights, accumulate=True)


def _prime_affinity(affinity: Affinity, found: torch.Tensor, expected: torch.Tensor) -> None:
    if affinity.applies:
        affinity.table.copy_(((found + 1) / (expected + 1)).log())


def _fit_inputs(network: Network, sample: Examples) -> None:
    """Bounds widen with every training. Scales are set by the first, since the weights then rely on them."""
    nodes = losses.flat(sample.nodes)
    sources = torch.cat([sample.sources.features, nodes.features[nodes.links[:, SLOT] != STRANGER]])
    rivals = sample.rivals.features[::4][sample.rival_weights[::4] > 0]
    edges = sample.edge_targets.features[sample.edge_exposure > 0]
    targets = torch.cat([rivals, edges, sample.targets.features[:, 0]])
    of_sources, of_targets = (torch.std_mean(part, dim=0, correction=0) for part in (sources, targets))
    low, high = sources.aminmax(dim=0)
    trained = network.kind_counts.any()
    for module in network.modules():
        if isinstance(module, SourceLayer):
            module.bounds[0] = low.minimum(module.bounds[0]) if trained else low
            module.bounds[1] = high.maximum(module.bounds[1]) if trained else high
        if isinstance(module, SourceLayer | PairLayer) and not module.features.mean.any():
            module.features.fit(*(of_sources if isinstance(module, SourceLayer) else of_targets))


def _prime_rates(network: Network, sample: Examples, kind: Kind) -> None:
    count = float((sample.kinds == kind).sum()) + 0.5
    exposure = (
        sample.edge_exposure.sum() if kind in EDGE_KINDS else losses.node_exposures(sample)[..., kind].sum()
    )
    log_rate = math.log(count / max(float(exposure), 1e-3))
    if kind in EDGE_KINDS:
        network.pair_score(kind).link.base.fill_(log_rate if exposure else math.log(1e-6))
        return
    network.node_rates.link.base[kind] = log_rate
    if kind in PARTNER_KINDS:
        rivals = float(sample.rival_weights.sum()) / max(int(sample.has_rivals.sum()), 1)
        head = network.pair_score(kind)
        head.link.base.fill_(-math.log(max(rivals, 1)))
        if head.affinity is not None:
            _prime_partner_types(head.affinity, sample, kind)


def _prime_waits(network: Network, sample: Examples, kind: Kind) -> None:
    """A life table, which is also the answer for an unknown entity."""
    kinds = torch.tensor([kind])
    weights = losses.wait_weights(sample, kinds)[..., None]
    survived, hit = losses.wait_outcomes(network, sample, kinds)
    hits = ((hit > 0) * weights).sum(dim=(0, 1, 2))
    passes = (survived * weights).sum(dim=(0, 1, 2))
    network.waits.prior[kind] = torch.log1p((hits + 0.01) / (passes + 1)).log()
