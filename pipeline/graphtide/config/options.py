"""What callers choose, without importing torch: a model's preset, and an engine's outputs, cap and shard."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

Preset = Literal["full", "history", "embeddings", "paper"]
Report = Callable[[str, int, int], None]  # of long work: its stage, how much is done, and of how much or 0


@dataclass(frozen=True)
class Outputs:
    """What a prediction carries. None of it changes state."""

    next_partners: int = 5
    next_time: bool = True
    embeddings: bool = False
    reasons_above: float = 0.99
    risk_reasons_above: float = 0.5


@dataclass(frozen=True)
class Capacity:
    """Past these counts, the idlest entities and pairs expire. Part of the state: a replay needs the same."""

    entities: int = 2_000_000
    pairs: int = 12_000_000
    transients: int = 4_000_000  # such as payments that await a label. They never displace lasting entities
    label_horizon: str | float = "180d"  # how long one is kept without a label, as a span or in seconds
    evidence: int = 200_000  # the latest events that can be given a verdict. Half as many alerts are kept too


@dataclass(frozen=True)
class Shard:
    index: int = 0
    count: int = 1
