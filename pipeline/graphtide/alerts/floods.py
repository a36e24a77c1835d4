"""Keeping a flood out of the references, so that it never becomes the norm.

Each entity has a bucket for its scores past 0.99, and one for those past 0.999. Such scores fill them, and
time and its ordinary events drain them. While either is full, that entity's events count for next to nothing.
So one entity adds a bounded share of the high scores that a reference holds, while a change that reaches many
entities at once is soon learned. A pause as long as the usual wait for an alert empties them, so a job that
comes back every night is learned too.
"""

from typing import NamedTuple

import numpy as np

from graphtide.alerts.columns import TAILS
from graphtide.alerts.reference import ALERT_RATE, MASS, WEIGHT, passes
from graphtide.compiled.kernels import inlined
from graphtide_schemas.kinds import MICROSECONDS

_SMALLEST_BUCKETS = (20.0, 2.0)  # what the share comes to in a reference of 8,000 events
_SHARE = 0.25  # of the stream's high scores, which any one entity may bring
_SLACK = 2.0  # a busy entity may also bring this many times its own events' share of them
# A flood's volume is rare before its score is. But so is a nightly job's, which must be learned.
_VOLUME_FILLS = 0.25


class Buckets(NamedTuple):
    level: np.ndarray  # [nodes, SCORES, TAILS]
    drained: np.ndarray  # [nodes, SCORES]: when


@inlined
def weight_in_reference(
    buckets: Buckets,
    score: int,
    nodes: np.ndarray,
    rarity: float,
    volume: float,
    time: int,
    age: float,
    tallies: np.ndarray,
) -> float:
    """How much an event of these nodes counts, from 0 to 1.

    `rarity` is its score's, and `volume` the rarity of its anchor's. `tallies` are the reference's.
    """
    usual_rate = tallies[WEIGHT] / age / MICROSECONDS
    weight = 1.0
    for node in nodes:
        usual_events = usual_rate * max(time - buckets.drained[node, score], 0)
        buckets.drained[node, score] = time
        for tail in range(len(TAILS)):
            size = max(_SHARE * TAILS[tail] * tallies[MASS], _SMALLEST_BUCKETS[tail])
            level = buckets.level[node, score, tail] - _SHARE * TAILS[tail] * usual_events
            level -= size * (usual_events * ALERT_RATE) ** 2
            buckets.level[node, score, tail] = level = min(max(level, 0.0), size)
            weight = min(weight, size - level)
    for place, node in enumerate(nodes):
        for tail in range(len(TAILS)):
            fills = passes(rarity, TAILS[tail])
            if place == tail == 0:
                fills = max(fills, _VOLUME_FILLS * passes(volume, TAILS[tail]))
            buckets.level[node, score, tail] += (
                fills * weight - max(1 - fills / _VOLUME_FILLS, 0.0) * _SLACK * TAILS[tail]
            )
    return weight
