"""The weights of the cheap score that picks a prediction's shortlist: see `features/shortlist.py`."""

import numpy as np
import torch
from torch import Tensor, nn

from graphtide.features.layout import Layout
from graphtide.features.shortlist import SCREENED, Screen
from graphtide_schemas.kinds import Kind

SCREENED_KINDS = (Kind.INTERACTION, Kind.ADD_EDGE)
SCREENED_FEATURES = tuple(name for row in SCREENED for name in row)
# Before training: the source's latest counterparts, and then whoever was chosen lately and often.
_FIRST_WEIGHTS = {"rank_of_target": -1.0, "received.since": -0.1, "received.total": 0.2}


def shortlist_size(next_partners: int) -> int:
    return max(8, 3 * next_partners // 2) if next_partners else 0


class Screening(nn.Module):
    weights: Tensor  # [SCREENED_KINDS, SCREENED_FEATURES]
    affinity: Tensor  # [relation codes, type codes]

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        first = torch.tensor([_FIRST_WEIGHTS.get(name, 0.0) for name in SCREENED_FEATURES])
        self.register_buffer("weights", first.repeat(len(SCREENED_KINDS), 1))
        self.register_buffer("affinity", torch.zeros(layout.relations.size, layout.types.size))

    def screen(self, relation_codes: np.ndarray, next_partners: int) -> Screen | None:
        if not next_partners:
            return None
        size = shortlist_size(next_partners)
        return Screen.of(self.weights.numpy(), self.affinity.numpy(), relation_codes, size)
