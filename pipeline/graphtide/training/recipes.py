"""What differs in training between the default formulation and the paper's."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from graphtide.events.design import Design
from graphtide.events.network import Network
from graphtide.training import losses, paper
from graphtide.training.examples import Examples


class Recipe(NamedTuple):
    losses: Callable[[Network, Tensor, Examples], dict[str, Tensor]]
    head_rate: float
    edge_rate: float  # of the heads for deleting and changing edges
    cell_rate: float
    has_base_rates: bool  # which start at the data's


# Few edges change, and at the heads' rate those are memorised within a round.
_DEFAULT = Recipe(losses.losses, head_rate=7e-3, edge_rate=3e-3, cell_rate=1e-2, has_base_rates=True)
_PAPER = Recipe(paper.losses, head_rate=2e-2, edge_rate=2e-2, cell_rate=5e-2, has_base_rates=False)


def recipe_for(design: Design) -> Recipe:
    return _PAPER if design.preset == "paper" else _DEFAULT
