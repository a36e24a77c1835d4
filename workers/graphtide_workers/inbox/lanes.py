"""A router's lanes are the partitions that it reads: one of each input topic, and then its share of sources'.

Offsets are listed by lane. A list ends at the last lane that it knows of, and the later ones are at 0.
"""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

FIRST_SOURCE_LANE = 4
LANES = 128  # all that an int8 can number


class Partition(NamedTuple):
    topic: str
    partition: int


def for_every_lane(offsets: Sequence[int]) -> np.ndarray:
    padded = np.zeros(LANES, np.int64)
    padded[: len(offsets)] = offsets
    return padded


def furthest(lists: Iterable[Sequence[int]]) -> list[int]:
    """In each lane, the highest offset of any list."""
    return [max(offsets) for offsets in zip_longest(*lists, fillvalue=0)]
