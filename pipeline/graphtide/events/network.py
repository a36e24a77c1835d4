"""All the weights of the event model."""

import threading

import torch
from torch import Tensor, nn

from graphtide.events.anomaly import AnomalyCalibration
from graphtide.events.design import KINDS, Design
from graphtide.events.embedder import Embedder
from graphtide.events.intensities import EDGE_KINDS, PARTNER_KINDS, NodeRates, PairScore
from graphtide.events.marks import Marks
from graphtide.events.waits import Waits
from graphtide_schemas.kinds import Kind

_SEEDING = threading.Lock()


class Network(nn.Module):
    kind_counts: Tensor  # how many events of each kind it has been trained on

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        self.embedder = Embedder(design)
        self.node_rates = NodeRates(design)
        self.pair_scores = nn.ModuleDict(
            {kind.name: PairScore(design, kind) for kind in PARTNER_KINDS + EDGE_KINDS}
        )
        self.waits = Waits(design)
        self.marks = Marks(design) if design.layout.encoding.width else None
        self.calibration = AnomalyCalibration()
        self.register_buffer("kind_counts", torch.zeros(KINDS, dtype=torch.int64))

    @classmethod
    def seeded(cls, design: Design, seed: int) -> "Network":
        """Leaves the caller's random state as it was."""
        with _SEEDING, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return cls(design)

    def pair_score(self, kind: int) -> PairScore:
        head = self.pair_scores[Kind(kind).name]
        assert isinstance(head, PairScore)
        return head

    def commonest(self, kinds: tuple[Kind, ...]) -> Kind:
        """Of these kinds, the one seen most in training; the last if none was seen."""
        return max(reversed(kinds), key=lambda kind: int(self.kind_counts[kind]))
