"""A pair's rhythm: who spoke last, its share of the source's turns, and its times of day and week."""

import numpy as np

from graphtide.compiled.kernels import inlined
from graphtide.features.counters import DECAY_TURNS, EVENTS, RECEIVED, SENT, read_turns
from graphtide.tables.records import SINCE, TOTAL, Records, version_before
from graphtide_schemas.kinds import MICROSECONDS

# By how long the first's last event preceded the second's. Who spoke last is lost in the logarithms of ages.
LEAD_FEATURES = (
    "lead.forward.reverse",
    "lead.reverse.forward",
    "lead.forward.source_sent",
    "lead.reverse.source_received",
    "lead.source_sent.reverse",
    "lead.reverse.target_sent",
    "lead.forward.target_received",
    "lead.forward.target_sent",
)
TURN_FEATURES = (*(f"by_turns.{turns:.0f}" for turns in DECAY_TURNS), "turns_since")
# How near the last such event was to this time of day or week.
CYCLE_FEATURES = ("day.forward", "day.reverse", "day.target_sent", "week.forward")

_TURNS_SINCE = TURN_FEATURES.index("turns_since")
_DAY = 86_400
_WEEK = 7 * _DAY
_NEVER_TURNS = 8192


@inlined
def read_leads(
    nodes: Records,
    source: int,
    time: int,
    target: np.ndarray,
    forward: np.ndarray,
    reverse: np.ndarray,
    out: np.ndarray,
) -> None:
    """Writes LEAD_FEATURES, from the readings of the target and of the pair in each direction."""
    version = version_before(nodes, source, time)
    elapsed = np.float32(max(time - nodes.times[source, version], 0) / MICROSECONDS)
    source_sent = nodes.history[source, version, SENT + SINCE] + elapsed
    source_received = nodes.history[source, version, RECEIVED + SINCE] + elapsed
    since_forward = forward[EVENTS + SINCE]
    since_reverse = reverse[EVENTS + SINCE]
    leads = (
        (since_forward, since_reverse),
        (since_reverse, since_forward),
        (since_forward, source_sent),
        (since_reverse, source_received),
        (source_sent, since_reverse),
        (since_reverse, target[SENT + SINCE]),
        (since_forward, target[RECEIVED + SINCE]),
        (since_forward, target[SENT + SINCE]),
    )
    for feature, (earlier, later) in enumerate(leads):
        # Shaved, so that two roundings of one moment give exactly 0.
        out[feature] = max(earlier * np.float32(1 - 1e-6) - later, np.float32(0))


@inlined
def read_share_of_turns(pair: np.ndarray, turn: float, out: np.ndarray) -> None:
    """Writes TURN_FEATURES, from a pair's history and its source's turn."""
    passed = read_turns(pair, turn, out)
    for feature in range(_TURNS_SINCE):
        out[feature] *= 4  # so that fractions outlast the logarithm
    out[_TURNS_SINCE] = min(passed, _NEVER_TURNS) if pair[EVENTS + TOTAL] else _NEVER_TURNS


@inlined
def read_cycles(target: np.ndarray, forward: np.ndarray, reverse: np.ndarray, out: np.ndarray) -> None:
    """Writes CYCLE_FEATURES: 8 at a whole number of periods, 0 halfway, and 2 with no such event."""
    lasts = (
        (forward[EVENTS + SINCE], forward[EVENTS + TOTAL], _DAY),
        (reverse[EVENTS + SINCE], reverse[EVENTS + TOTAL], _DAY),
        (target[SENT + SINCE], target[SENT + TOTAL], _DAY),
        (forward[EVENTS + SINCE], forward[EVENTS + TOTAL], _WEEK),
    )
    for feature, (since, total, period) in enumerate(lasts):
        cycles = since * np.float32(1 / period)
        out[feature] = 8 * (2 * (cycles - np.floor(cycles)) - 1) ** 2 if total else 2
