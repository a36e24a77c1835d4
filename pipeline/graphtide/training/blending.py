"""The two simplest forecasts of a number, its mean and the item's last value, before and after training."""

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from graphtide.events.inputs import embed
from graphtide.events.marks import Marks
from graphtide.events.network import Network
from graphtide.training.examples import Examples, Lesson

_FEWEST_VALUES = 30
_LEAST_SPREAD = 0.02  # of the attribute's standard deviation
_MOST_BLENDED = 10_000
_SUMS_TO_ONE = 1e3  # the weight of that constraint, beside errors that are scaled to about 1


@torch.no_grad()
def start_from_last_values(marks: Marks, sample: Examples, kind: int) -> None:
    """Regresses each number on the item's last, so that the network has only the remainder to learn."""
    last = marks.last_values(sample.kinds, sample.statistics)
    for column, rows in _numbers(marks, sample, kind):
        values = sample.values[rows, column]
        earlier = last[rows, column]
        centred = earlier - earlier.mean()
        # The 1 keeps the slope near 0 where the last values hardly vary.
        persistence = (centred @ values / (centred @ centred + 1)).clamp(min=0)
        remainder = values - persistence * earlier
        marks.level[kind, column] = remainder.mean()
        marks.persistence[kind, column] = persistence
        marks.spread[kind, column] = remainder.std().clamp(min=_LEAST_SPREAD)


@torch.no_grad()
def blend_forecasts(network: Network, lesson: Lesson) -> None:
    """Mixes each number's forecast with the simple ones, in the shares that did best on validation."""
    marks = network.marks
    if marks is None or not len(lesson.validation):
        return
    rows = lesson.validation[:: 1 + len(lesson.validation) // _MOST_BLENDED]
    examples = lesson.examples
    sample = examples._replace(rivals=examples.targets, nodes=examples.sources).take(rows)
    inputs = embed(network.embedder(lesson.inputs), sample.sources, sample.targets)
    learned = marks(inputs, sample.kinds, sample.statistics).center
    last = marks.last_values(sample.kinds, sample.statistics)
    for kind in sample.kinds.unique().tolist():
        for column, chosen in _numbers(marks, sample, kind):
            # A standardised number's mean is 0.
            forecasts = torch.stack([learned[chosen, column], last[chosen, column], 0 * last[chosen, column]])
            errors = (forecasts - sample.values[chosen, column]).T.double().numpy()
            errors /= max(float(np.linalg.norm(errors[:, 0])), 1e-9)
            constrained = np.vstack([errors, np.full(3, _SUMS_TO_ONE)])
            shares, _ = nnls(constrained, np.append(np.zeros(len(errors)), _SUMS_TO_ONE))
            marks.share_of_learned[kind, column] = shares[0]
            marks.share_of_last[kind, column] = shares[1]


def _numbers(marks: Marks, sample: Examples, kind: int) -> list[tuple[int, Tensor]]:
    """Each numeric column that enough events of the kind have, with those events."""
    given = sample.present & marks.numeric & (sample.kinds == kind)[:, None]
    return [
        (column, given[:, column]) for column in (given.sum(dim=0) >= _FEWEST_VALUES).nonzero()[:, 0].tolist()
    ]
