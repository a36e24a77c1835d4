"""After training: fitting the shortlist's cheap score to the choices of the heads for partners."""

import torch
from torch import Tensor

from graphtide.events.inputs import embed
from graphtide.events.network import Network
from graphtide.events.screening import SCREENED_FEATURES, SCREENED_KINDS, Screening
from graphtide.features.graph import FIRST_ENTITY
from graphtide.features.readings import SLOT, TYPE, target_features
from graphtide.training.examples import Examples, Lesson
from graphtide.training.losses import rival_weights
from graphtide_schemas.kinds import Kind

_MOST_EXAMPLES = 2048
_PRIOR_EXAMPLES = 1.0  # how many examples the untrained weights count as
_ITERATIONS = 40


def fit_screening(network: Network, lesson: Lesson) -> None:
    examples = lesson.examples
    with torch.no_grad():
        table = network.embedder(lesson.inputs)
    # A prediction's source has just acted, so it is never a newcomer.
    usable = examples.has_rivals & (examples.sources.links[:, SLOT] >= FIRST_ENTITY)
    affinity = torch.zeros_like(network.screening.affinity)
    for row, kind in enumerate(SCREENED_KINDS):
        rows = (usable & (examples.kinds == kind)).nonzero()[:, 0]
        rows = rows[-4 * _MOST_EXAMPLES :]  # the latest
        if len(rows):
            sample = examples.take(rows[:: 1 + (len(rows) - 1) // _MOST_EXAMPLES])
            weights, of_kind = _imitate(network, table, sample, kind)
            network.screening.weights[row] = weights
            affinity += of_kind
    network.screening.affinity.copy_(affinity)


def _imitate(network: Network, table: Tensor, sample: Examples, kind: Kind) -> tuple[Tensor, Tensor]:
    """The weights and affinities whose softmax over known rivals is nearest to the head's."""
    layout = network.design.layout
    rivals = sample.rivals
    stands_for = rival_weights(sample, kind) * (rivals.links[..., SLOT] >= FIRST_ENTITY)
    log_weights = stands_for.clamp(min=1e-30).log()
    with torch.no_grad():
        wanted = (network.pair_score(kind)(embed(table, sample.sources, rivals)) + log_weights).softmax(dim=1)
    named = [place for place, name in enumerate(SCREENED_FEATURES) if name]
    features = rivals.features[
        ..., [target_features(layout).index(SCREENED_FEATURES[each]) for each in named]
    ]
    deviation, mean = torch.std_mean(features[stands_for > 0], dim=0, correction=0)
    deviation = deviation.nan_to_num() + 0.1
    features = (features - mean.nan_to_num()) / deviation
    cells = sample.sources.relation[:, None].long() * layout.types.size + rivals.links[..., TYPE]
    cells_seen, cells = cells.unique(return_inverse=True)

    untrained = Screening(layout)
    weights = untrained.weights[0]
    first = weights[named] * deviation
    change = torch.zeros_like(first, requires_grad=True)
    bonuses = torch.zeros(len(cells_seen), requires_grad=True)
    optimiser = torch.optim.LBFGS([change, bonuses], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        scores = features @ (first + change) + bonuses[cells] + log_weights
        penalty = _PRIOR_EXAMPLES * (change.square().sum() + bonuses.square().sum())
        total = (penalty - (wanted * scores.log_softmax(dim=1)).sum()) / len(features)
        total.backward()
        return total

    optimiser.step(loss)
    weights[named] = (first + change.detach()) / deviation
    untrained.affinity.view(-1)[cells_seen] = bonuses.detach()
    return weights, untrained.affinity
