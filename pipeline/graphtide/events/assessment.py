"""What the model makes of the events that a walk observed."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphtide.events.inputs import Sources, Targets, edge_values_in, embed
from graphtide.events.intensities import EDGE_KINDS, PARTNER_KINDS
from graphtide.events.network import Network
from graphtide.state.admission import Admitted
from graphtide.state.walk import Observations

_EXPECTED_LOGIT = math.log(9)  # an attribute is expected if nine such events in ten have it
PAIR_KINDS = PARTNER_KINDS + EDGE_KINDS


def kind_mask(kinds: tuple[int, ...]) -> np.ndarray:
    """A table from kind to whether it is one of these."""
    return np.isin(np.arange(8), kinds)


IS_PARTNER_KIND = kind_mask(PARTNER_KINDS)
IS_EDGE_KIND = kind_mask(EDGE_KINDS)


class Observed(NamedTuple):
    """The observed events' readings, as tensors."""

    kinds: np.ndarray  # [events]
    offsets: np.ndarray  # [events + 1], into `targets`
    sources: Sources
    targets: Targets  # one for each participant after the anchor, then a blank one
    statistics: Tensor  # Observations.marks
    values: Tensor
    present: Tensor

    @classmethod
    def of(cls, seen: Observations, admitted: Admitted) -> "Observed":
        rows = (seen.row >= 0).nonzero()[0]
        events = admitted.events
        return cls(
            events.kind[rows],
            seen.offsets,
            Sources.of(seen.source, admitted.stated_time[rows], admitted.relation_codes[rows]),
            Targets.of(seen.targets),
            *map(torch.from_numpy, (seen.marks, events.values[rows], events.present[rows])),
        )

    def last_targets(self) -> Targets:
        """One target for each event, the blank one if it has none."""
        last = np.where(self.offsets[1:] > self.offsets[:-1], self.offsets[1:] - 1, self.offsets[-1])
        return self.targets.take(torch.from_numpy(last))


class Assessment(NamedTuple):
    log_intensity: np.ndarray  # [events]
    log_rate: np.ndarray  # [events]: the source's own, for this kind
    log_relation: np.ndarray  # [events]: the probability of the relation, where one is chosen
    log_targets: np.ndarray  # [targets]: each one's share, or the edge's rate
    mark_surprise: np.ndarray  # [events, attribute columns]
    lacks_attribute: np.ndarray  # [events]: one that it was expected to have


def assess(network: Network, table: Tensor, observed: Observed) -> Assessment:
    kinds = observed.kinds
    sources = network.informed(observed.sources, observed.values, observed.present)
    partners = observed.offsets[1:] - observed.offsets[:-1]
    owner = np.repeat(np.arange(len(kinds)), partners)
    log_rates, log_relations = network.node_rates(embed(table, sources))
    log_rate = log_rates.numpy()[np.arange(len(kinds)), kinds]
    log_relation = np.where(IS_PARTNER_KIND[kinds], log_relations.numpy(), 0)
    log_targets = score_pairs(
        network, table, kinds[owner], sources, observed.targets, owner, observed.statistics
    )[:, 0]
    # Several participants count as their geometric mean, so that events of any size compare.
    log_target = np.bincount(owner, log_targets, len(kinds)) / np.maximum(partners, 1)
    stands_alone = network.stands_alone[kinds] & (partners > 0)
    log_intensity = log_target + np.where(stands_alone, 0, log_rate + log_relation)
    surprise = observed.values
    lacks = np.zeros(len(kinds), bool)
    if network.marks is not None:
        inputs = embed(table, observed.sources, observed.last_targets())
        expected = network.marks(inputs, torch.from_numpy(kinds), observed.statistics)
        surprise = network.marks.surprise(expected, observed.values) * observed.present
        lacks = ((expected.presence.numpy() > _EXPECTED_LOGIT) & ~observed.present.numpy()).any(axis=1)
    return Assessment(log_intensity, log_rate, log_relation, log_targets, surprise.numpy(), lacks)


def score_pairs(
    network: Network,
    table: Tensor,
    kinds: np.ndarray,
    sources: Sources,
    targets: Targets,
    owner: np.ndarray,
    statistics: Tensor | None = None,
) -> np.ndarray:
    """Score each row of `targets` for its kind and source `owner[row]`; 0 for kinds without a target.

    Deleting or changing an edge needs the sources' `statistics`.
    """

    def score(kind: int, chosen: Targets, owners: np.ndarray) -> np.ndarray:
        rows = torch.from_numpy(owners)
        values = edge_values_in(statistics)[rows] if kind in EDGE_KINDS and statistics is not None else None
        return network.pair_score(kind)(embed(table, sources.take(rows), chosen, values)).numpy()

    scores = np.zeros((len(kinds), targets.features.shape[1]), np.float32)
    counts = np.bincount(kinds, minlength=len(IS_EDGE_KIND))
    for kind in PAIR_KINDS:
        if counts[kind] == len(kinds) > 0:
            return score(kind, Targets(*(tensor[: len(kinds)] for tensor in targets)), owner)
        if counts[kind]:
            rows = (kinds == kind).nonzero()[0]
            scores[rows] = score(kind, targets.take(torch.from_numpy(rows)), owner[rows])
    return scores
