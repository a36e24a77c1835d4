"""Keeping the state under its caps, by a rule that depends on the events alone and so replays exactly."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from graphtide.config.event_members import with_event_members
from graphtide.config.options import Capacity
from graphtide.config.spans import seconds
from graphtide.features.counters import EVENTS
from graphtide.features.graph import FIRST_ENTITY, STRANGER
from graphtide.state.admission import PAIRS_A_PARTNER
from graphtide.state.compaction import compact
from graphtide.state.labels import stored_targets
from graphtide.state.state import State
from graphtide.tables.records import LATEST, TOTAL
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.kinds import MICROSECONDS, Kind

KEPT_SHARE = 7 / 8
NO_CAP = Capacity(entities=2**31, pairs=2**31, transients=2**31, label_horizon=2**40)
_CROWDED_SHARE = 63 / 64
_MOST_UNCHECKED = 65_536  # participants
_ROWS_AN_EVENT = 4  # in a piece, at most: the others are labels

# Told of the entities that are about to go, while their rows are still there.
Farewell = Callable[[np.ndarray], None]


class GraphFull(GraphtideError):
    """Live edges, which never expire, fill the cap."""


def pieces(state: State, batch: pa.RecordBatch, events: int, farewell: Farewell) -> Iterator[pa.RecordBatch]:
    """A batch in pieces of at most that many events. Apply each before taking the next.

    The caps are enforced after the row that could first have passed one, wherever batches happen to end.
    """
    batch = with_event_members(batch, state.layout.transient)
    participants = batch["participants"].offsets.to_numpy().astype(np.int64)
    events_until = np.cumsum(batch["kind"].to_numpy() != Kind.LABEL) if len(batch) > events else None
    first = 0
    while first < len(batch):
        due = int(participants.searchsorted(participants[first] + state.total("until_check")))
        end = min(max(due, first + 1), len(batch))
        if events_until is not None:
            full = int(events_until.searchsorted(events_until[first] + events))
            end = min(end, full, first + _ROWS_AN_EVENT * events)
        yield batch if end - first == len(batch) else batch.slice(first, end - first)
        spend(state, int(participants[end] - participants[first]), farewell)
        first = end


def spend(state: State, participants: int, farewell: Farewell) -> None:
    """Notes that so many more have come, and enforces the caps if they may have been reached."""
    state.count("until_check", -participants)
    if state.total("until_check") > 0:
        return
    caps = _caps(state)
    crowded = {name for name, count in _counts(state).items() if count > _CROWDED_SHARE * caps[name]}
    if crowded or _unlabelled_for(state, 1 / KEPT_SHARE).any():
        _evict(state, crowded, farewell)
    room = {name: caps[name] - count for name, count in _counts(state).items()}
    room["pairs"] //= PAIRS_A_PARTNER
    state.count("until_check", max(min(*room.values(), _MOST_UNCHECKED), 1) - state.total("until_check"))


def _unlabelled_for(state: State, horizons: float) -> np.ndarray:
    """Marks the transient entities that have awaited a label for that many times `label_horizon`."""
    entities = state.entities
    if entities.size == state.nodes.size:
        return np.zeros(entities.size, bool)
    since = state.clock.now - horizons * seconds(state.capacity.label_horizon) * MICROSECONDS
    is_old = (entities["touched"] < since) & entities["known"] & (entities["node"] == STRANGER)
    return is_old & ~entities["label_text"].any(axis=1) if stored_targets(state) else is_old


def _caps(state: State) -> dict[str, int]:
    return vars(state.capacity)


def _counts(state: State) -> dict[str, int]:
    return {
        "entities": state.nodes.size - FIRST_ENTITY,
        "transients": state.entities.size - state.nodes.size,
        "pairs": max(state.pairs.size, len(state.relations)) - 1,
    }


def _evict(state: State, crowded: set[str], farewell: Farewell) -> None:
    """Drops what was deleted or is past the horizon, and each crowded sort's idlest, down to KEPT_SHARE."""

    def most_recent(sort: str, present: np.ndarray, pinned: np.ndarray, times: np.ndarray) -> np.ndarray:
        kept = keep_latest(present, pinned, times, sort, _caps(state)[sort]) if sort in crowded else present
        state.count(f"evicted_{sort}", np.count_nonzero(present & ~kept))
        return kept

    entities = state.entities
    ends = state.pairs["ends"]
    live = state.live_edges()
    lasts = entities["node"] != STRANGER
    # Not by its degree, which on a mirror counts the edges of other shards too.
    pinned = np.zeros(entities.size, bool)
    pinned[state.nodes["entity"][ends[live]]] = True
    kept = most_recent("entities", entities["known"] & lasts, pinned, entities["touched"])
    awaited = entities["known"] & ~lasts & ~_unlabelled_for(state, 1)
    kept |= most_recent("transients", awaited, np.zeros_like(pinned), entities["touched"])
    kept[:FIRST_ENTITY] = True

    remembered = state.pairs["history"][:, LATEST, EVENTS + TOTAL] > 0
    has_ends = kept[state.nodes["entity"]][ends].all(axis=1)
    state.count("evicted_pairs", np.count_nonzero(remembered & ~has_ends))
    kept_pairs = most_recent("pairs", remembered & has_ends, live, state.pairs["times"][:, LATEST])
    farewell(np.flatnonzero(~kept))
    compact(state, kept, kept_pairs)


def keep_latest(
    present: np.ndarray, pinned: np.ndarray, times: np.ndarray, sort: str, cap: int
) -> np.ndarray:
    """Marks the pinned rows, and the latest of the others that fit in KEPT_SHARE of the cap."""
    room = int(cap * KEPT_SHARE) - np.count_nonzero(pinned)
    if room < 0:
        raise GraphFull(
            f"live edges hold {np.count_nonzero(pinned):,} {sort}, over 7/8 of the cap of {cap:,}, and they "
            f"never expire: raise capacity.{sort}, or add shards with `graphtide reshard --shards N`"
        )
    idle = np.flatnonzero(present & ~pinned)
    oldest_first = idle[np.argsort(times[idle], kind="stable")]
    kept = pinned.copy()
    kept[oldest_first[max(len(idle) - room, 0) :]] = True
    return kept
