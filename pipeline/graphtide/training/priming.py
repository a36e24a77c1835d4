"""Starting each head at the data's scale and base rate, so that training only has to learn what varies."""

import math

import torch

from graphtide.events.design import KINDS
from graphtide.events.inputs import PairLayer, SourceLayer
from graphtide.events.intensities import EDGE_KINDS, PARTNER_KINDS
from graphtide.events.network import Network
from graphtide.features.graph import STRANGER
from graphtide.features.readings import SLOT
from graphtide.training import losses
from graphtide.training.examples import Examples
from graphtide_schemas.kinds import Kind


@torch.no_grad()
def prime(network: Network, sample: Examples, counts: torch.Tensor) -> None:
    """Prime what has not been trained yet. `counts` are the training events of each kind."""
    _fit_inputs(network, sample)
    if not network.kind_counts.any():
        relations = torch.bincount(sample.sources.relation, minlength=len(network.node_rates.relations.bias))
        network.node_rates.relations.bias.copy_((relations + 0.01).log())
        _prime_waits(network, sample, Kind.ADD_NODE)
    for kind in Kind:
        if kind < KINDS and not network.kind_counts[kind]:
            _prime_rates(network, sample, kind)
            _prime_waits(network, sample, kind)
    network.kind_counts += counts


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
        network.pair_score(kind).link.base.fill_(-math.log(max(rivals, 1)))


def _prime_waits(network: Network, sample: Examples, kind: Kind) -> None:
    """A life table, which is also the answer for an unknown entity."""
    kinds = torch.tensor([kind])
    weights = losses.wait_weights(sample, kinds)[..., None]
    survived, hit = losses.wait_outcomes(network, sample, kinds)
    hits = ((hit > 0) * weights).sum(dim=(0, 1, 2))
    passes = (survived * weights).sum(dim=(0, 1, 2))
    network.waits.prior[kind] = torch.log1p((hits + 0.01) / (passes + 1)).log()
