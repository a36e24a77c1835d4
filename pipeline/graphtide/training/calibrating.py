"""After training: making wait intervals mean what they say."""

import numpy as np
import torch
from torch import Tensor

from graphtide.events.design import KINDS
from graphtide.events.inputs import embed
from graphtide.events.network import Network
from graphtide.events.waits import QUANTILES, bin_probabilities
from graphtide.training.examples import Lesson
from graphtide.training.losses import flat
from graphtide_schemas.kinds import MICROSECONDS

_FEWEST_WAITS = 200
_ENOUGH_WAITS = 1500
_WIDEST = 0.002  # a level stays this far from 0 and 1


@torch.no_grad()
def calibrate(network: Network, lesson: Lesson, random: np.random.Generator) -> None:
    table = network.embedder(lesson.inputs)
    rows = torch.cat([lesson.training, lesson.validation]).numpy()
    rows = rows[np.isfinite(lesson.late_waits[rows])]
    ended = lesson.seen.age[rows] + lesson.late_waits[rows] * network.design.resolution / MICROSECONDS
    rows = rows[np.argsort(-ended, kind="stable")]
    for kind in range(KINDS):
        chosen = rows[lesson.observed.kinds[rows] == kind]
        # Rates drift, so the waits that ended last say most about those to come.
        chosen = chosen[: max(len(chosen) // 4, _ENOUGH_WAITS)]
        if len(chosen) >= _FEWEST_WAITS:
            levels = np.quantile(_levels_reached(network, table, lesson, chosen, random), QUANTILES)
            network.waits.levels[kind] = torch.from_numpy(levels.clip(_WIDEST, 1 - _WIDEST))


def _levels_reached(
    network: Network, table: Tensor, lesson: Lesson, rows: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """How much of its forecast each wait outlasted: uniform from 0 to 1 if the forecasts are right."""
    examples = lesson.examples
    edges = network.design.wait_edges
    sources = flat(examples.nodes.take(torch.from_numpy(rows)), slice(1))
    log_hazards = network.waits(embed(table, sources), examples.kinds[rows, None])[:, 0]
    probabilities = bin_probabilities(log_hazards).numpy()
    # Anywhere within its last step, or coarse timestamps would pile the levels up on a few values.
    waits = lesson.late_waits[rows] - random.random(len(rows))
    outlasted = ((waits[:, None] - edges[:-1]) / np.diff(edges)).clip(0, 1)
    return (probabilities * outlasted).sum(axis=1) / probabilities.sum(axis=1)
