"""When a node's next event of each kind comes: a hazard for each bin of a geometric ladder of waits."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from graphtide.compiled.kernels import kernel
from graphtide.events.design import KINDS, WAIT_BINS, Design
from graphtide.events.inputs import Embedded, SourceLayer, silent
from graphtide_schemas.kinds import MICROSECONDS

QUANTILES = (0.5, 0.1, 0.9)
_WIDTH = 64
_REACH = 6.0  # how far a log hazard may stray from the prior, since long waits are rarely watched to the end
_SHAPES = 8  # the network moves each kind's hazards along this many smooth curves


class Waits(nn.Module):
    prior: Tensor
    curves: Tensor
    levels: Tensor  # [KINDS, QUANTILES]: where in a forecast those quantiles fell on validation

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.first = SourceLayer(design, _WIDTH)
        self.first.overlook_stream()
        self.rest = nn.Sequential(
            nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU(), silent(_WIDTH, KINDS * _SHAPES)
        )
        self.register_buffer("prior", torch.full((KINDS, WAIT_BINS), -math.log(WAIT_BINS)))
        self.register_buffer("levels", torch.tensor(QUANTILES).repeat(KINDS, 1))
        distance = torch.linspace(0, _SHAPES - 1, WAIT_BINS) - torch.arange(_SHAPES)[:, None]
        self.register_buffer("curves", (1 - distance.abs()).clamp(min=0))

    def forward(self, inputs: Embedded, kinds: Tensor) -> Tensor:
        """The log of the hazard summed over each bin: [sources, kinds of each, WAIT_BINS]."""
        shapes = self.rest(self.first(inputs)).view(-1, KINDS, _SHAPES)
        shapes = _REACH * (shapes / _REACH).tanh()
        return shapes.gather(1, kinds[..., None].expand(-1, -1, _SHAPES)) @ self.curves + self.prior[kinds]


def bin_probabilities(log_hazards: Tensor) -> Tensor:
    """That the next event falls in each bin. What is left over lies beyond the horizon, or never comes."""
    hazards = log_hazards.clamp(-40, 10).exp()
    return (hazards - hazards.cumsum(dim=-1)).clamp(max=0).exp() * -torch.expm1(-hazards)


def summarise(probabilities: np.ndarray, levels: np.ndarray, design: Design) -> np.ndarray:
    """[4, waits] in seconds: the expectation and three quantiles, given an event within the horizon."""
    steps = np.empty((1 + len(QUANTILES), len(probabilities)), np.float32)
    _summarise(probabilities, levels, design.wait_edges, steps)
    return steps * np.float32(design.resolution / MICROSECONDS)


def probability_within(probabilities: np.ndarray, design: Design, seconds: float) -> float:
    steps = np.floor(seconds * MICROSECONDS / design.resolution)
    return float(np.interp(steps, design.wait_edges, np.concatenate([[0], probabilities.cumsum()])))


@kernel
def _summarise(probabilities: np.ndarray, levels: np.ndarray, edges: np.ndarray, out: np.ndarray) -> None:
    for wait in range(len(probabilities)):
        total = mean = 0.0
        for index in range(WAIT_BINS):
            total += probabilities[wait, index]
            mean += probabilities[wait, index] * (edges[index] + 1 + edges[index + 1]) / 2
        out[0, wait] = mean / total
        for position, quantile in enumerate(levels[wait]):
            index = 0
            left = quantile * total
            while index < WAIT_BINS - 1 and left > probabilities[wait, index]:
                left -= probabilities[wait, index]
                index += 1
            # Continuous, from half a step below the bin's first to half a step above its last.
            steps = edges[index] + 0.5 + (edges[index + 1] - edges[index]) * left / probabilities[wait, index]
            out[1 + position, wait] = max(steps, 1)
