"""All the weights of the event model."""

import threading
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from graphtide.events.design import KINDS, Design
from graphtide.events.embedder import Embedder
from graphtide.events.inputs import Sources
from graphtide.events.intensities import EDGE_KINDS, PARTNER_KINDS, NodeRates, PairScore
from graphtide.events.marks import Marks
from graphtide.events.screening import Screening
from graphtide.events.waits import Waits
from graphtide_schemas.kinds import Kind

_SEEDING = threading.Lock()


class Network(nn.Module):
    kind_counts: Tensor  # how many events of each kind it has been trained on
    masks_impossible = True  # or the scores must learn that such events do not happen
    # By kind, whether a pair's score is its whole intensity, and not a share of its source's.
    stands_alone = np.isin(np.arange(KINDS + 1), EDGE_KINDS)

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        embedder, node_rates, pair_scores = self._intensity_parts()
        self.embedder = cast(Embedder, embedder)
        self.node_rates = cast(NodeRates, node_rates)
        self.pair_scores = nn.ModuleDict({kind.name: head for kind, head in pair_scores.items()})
        self.screening = Screening(design.layout)
        self.waits = Waits(design)
        self.marks = Marks(design) if design.layout.encoding.width else None
        self.register_buffer("kind_counts", torch.zeros(KINDS, dtype=torch.int64))

    def _intensity_parts(self) -> tuple[nn.Module, nn.Module, dict[Kind, nn.Module]]:
        """The embedder, the head for nodes and those for pairs. The paper's take the same calls."""
        design = self.design
        return (
            Embedder(design),
            NodeRates(design),
            {kind: PairScore(design, kind) for kind in PARTNER_KINDS + EDGE_KINDS},
        )

    def informed(self, sources: Sources, values: Tensor, present: Tensor) -> Sources:
        """The sources of observed events, with whatever the scores read of those events' attributes."""
        return sources

    @classmethod
    def seeded(cls, design: Design, seed: int) -> "Network":
        """Leaves the caller's random state as it was."""
        from graphtide.events.paper import PaperNetwork

        with _SEEDING, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return PaperNetwork(design) if design.preset == "paper" else cls(design)

    def pair_score(self, kind: int) -> PairScore:
        return cast(PairScore, self.pair_scores[Kind(kind).name])

    def commonest(self, kinds: tuple[Kind, ...]) -> Kind:
        """Of these kinds, the one seen most in training; the last if none was seen."""
        return max(reversed(kinds), key=lambda kind: int(self.kind_counts[kind]))
