"""Removing an entity so that no trace of its name is left."""

import numpy as np

from graphtide.features.graph import FIRST_ENTITY, STRANGER
from graphtide.state.compaction import compact, lower_degree
from graphtide.state.eviction import Farewell
from graphtide.state.state import State
from graphtide.tables.arrow import entity_of, name_of
from graphtide.tables.names import ABSENT
from graphtide_schemas.kinds import Entity


def entities_hashed_to(state: State, digest: int) -> list[Entity]:
    slots = np.flatnonzero(state.entities["digest"] == digest)
    return [entity_of(state.names[slot]) for slot in slots[slots >= FIRST_ENTITY]]


def erase(state: State, entity: Entity, farewell: Farewell) -> list[Entity]:
    """Removes it with its pairs, its labels and the transient entities that met it. Returns all that went."""
    slot = state.names.find([name_of(entity)])[0]
    if slot == ABSENT:
        return []
    leaving = np.arange(state.entities.size) == slot
    node = state.entities["node"][slot]
    if node != STRANGER:
        for column in state.entities.stored():
            if column.refers_to == "nodes":
                refers = (state.entities[column.name] == node).reshape(state.entities.size, -1)
                leaving |= refers.any(axis=1) & state.entities["transient"]
    slots = np.flatnonzero(leaving)
    erased = [entity_of(state.names[each]) for each in slots]

    edges = state.pairs["ends"][state.live_edges()]
    cut = edges[leaving[state.nodes["entity"][edges]].any(axis=1)]
    lower_degree(state, *np.unique(cut, return_counts=True))
    farewell(slots)
    compact(state, ~leaving, np.ones(state.pairs.size, bool))
    return erased
