"""What an engine emits, how much it may keep, and which part of the graph it owns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Outputs:
    """What a prediction carries. None of it changes state."""

    next_partners: int = 5
    next_time: bool = True
    embeddings: bool = False
    reasons_above: float = 0.99


@dataclass(frozen=True)
class Capacity:
    """Past these counts, the idlest entities and pairs expire. Part of the state: a replay needs the same."""

    entities: int = 2_000_000
    pairs: int = 12_000_000


@dataclass(frozen=True)
class Shard:
    index: int = 0
    count: int = 1
