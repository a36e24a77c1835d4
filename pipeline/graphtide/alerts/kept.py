"""The rings of recent evidence, which `scoring` fills: their room, and what erasure and resharding do."""

from collections.abc import Sequence

import numpy as np

from graphtide.alerts.columns import KEPT_COLUMNS, RINGS, Kept
from graphtide.alerts.scoring import Rings
from graphtide.state.state import State
from graphtide.tables.columns import UNSAVED, Table


def caps(state: State) -> tuple[int, int]:
    return state.capacity.evidence, (state.capacity.evidence + 1) // 2


def with_room(state: State, events: int) -> Rings:
    """The rings, ready for that many more; for none, they keep nothing. Call `note_sizes` afterwards."""
    tables = (state.recent_events, state.recent_alerts)
    most = caps(state) if events else (0, 0)
    for table, cap in zip(tables, most, strict=True):
        table.reserve(min(table.size + events, cap))
    recent, alerts = tables
    cursors = state.stream.arrays["alerts.cursors"][0]
    sizes = np.array([recent.size, alerts.size])
    return Rings(recent.view(Kept), alerts.view(Kept), cursors, sizes, np.array(most))


def note_sizes(state: State, rings: Rings) -> None:
    state.recent_events.size, state.recent_alerts.size = rings.sizes.tolist()


def oldest_first(state: State, ring: int) -> np.ndarray:
    return np.roll(np.arange(state.tables[RINGS[ring]].size), -state.stream["alerts.cursors"][0, ring])


def erase(table: Table, digests: np.ndarray) -> None:
    """Blanks the rows of all events in which these entities are a party."""
    named = np.isin(table["parties"], digests).any(axis=1) | np.isin(table["about"], digests)
    for column in table.stored():
        table[column.name][named] = 0
    table[UNSAVED][named] = True


def join(state: State, parts: Sequence[State]) -> None:
    """Fills a new shard's rings with the latest events whose anchors it owns."""
    shard = state.shard
    for ring, (name, cap) in enumerate(zip(RINGS, caps(state), strict=True)):
        taken = []
        for part in parts:
            rows = oldest_first(part, ring)
            taken.append(rows[part.tables[name]["parties"][rows, 0] % shard.count == shard.index])
        # Shards run at about one pace, so an event's share of the way through its ring stands for its time.
        ages = np.concatenate([np.linspace(0, 1, len(rows)) for rows in taken])
        order = np.argsort(ages, kind="stable")[max(len(ages) - cap, 0) :]
        table = state.tables[name]
        table.append(len(order))
        for column in KEPT_COLUMNS:
            values = [part.tables[name][column.name][rows] for part, rows in zip(parts, taken, strict=True)]
            table[column.name][:] = np.concatenate(values)[order]
        state.stream["alerts.cursors"][0, ring] = len(order)
