"""Trying a few events on the state and taking them back, with work that does not grow with the state."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from graphtide.config.event_members import with_event_members
from graphtide.features.graph import FIRST_ENTITY, NO_RELATION, STREAM
from graphtide.state.admission import Admitted, Events, admit
from graphtide.state.state import State
from graphtide.tables import pairs
from graphtide.tables.arrow import entity_names
from graphtide.tables.columns import Arrays, Table
from graphtide.tables.names import ABSENT
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.kinds import Kind


@contextmanager
def on_trial(state: State, batch: pa.RecordBatch) -> Iterator[Admitted]:
    """Admits events for the caller to apply. Afterwards, puts back every row that they can have changed."""
    if np.isin(batch["kind"], (Kind.LABEL, Kind.DELETE_NODE)).any():
        raise GraphtideError("a label or a node's deletion cannot be tried, as either may reach any entity")
    batch = with_event_members(batch, state.layout.transient)
    sizes = {name: table.size for name, table in state.tables.items()}
    relations = len(state.relations)
    members = state.names.find(entity_names(batch["participants"].flatten()))
    slots = members[members != ABSENT]
    saved = {
        "stream": _before(state.stream, np.array([0])),
        "entities": _before(state.entities, slots),
        "nodes": _before(state.nodes, _nodes_in_reach(state, slots)),
        "details": _before(state.details, _details_in_reach(state, slots, len(members))),
        "tallies": _before(state.tallies, _tallies_in_reach(state, slots)),
    }
    try:
        admitted = admit(state, batch)
        saved["pairs"] = _before(state.pairs, _pairs_of(state, admitted.events))
        yield admitted
    finally:
        state.pairs.forget_from(sizes["pairs"])
        state.tallies.forget_from(sizes["tallies"])
        state.names.truncate(sizes["entities"])
        state.relations.truncate(relations)
        for name, (rows, values) in saved.items():
            table = state.tables[name]
            table.truncate(sizes[name])
            for column, array in values.items():
                table.arrays[column][rows] = array


def _before(table: Table, rows: np.ndarray) -> tuple[np.ndarray, Arrays]:
    return rows, {name: array[rows] for name, array in table.arrays.items()}


def _nodes_in_reach(state: State, slots: np.ndarray) -> np.ndarray:
    """The stream's, the participants', and those that a labelled one links to, which may lose its vote."""
    nodes = state.entities["node"][slots]
    found = [np.arange(FIRST_ENTITY), nodes]
    if "beliefs.links" in state.nodes.columns:
        labelled = state.entities["beliefs.labelled"][slots]
        found.append(state.nodes["beliefs.links"][nodes[labelled]].ravel())
    return np.unique(np.concatenate(found))


def _details_in_reach(state: State, slots: np.ndarray, members: int) -> np.ndarray:
    """The participants', and those whose turn it is to go to another transient entity."""
    if "beliefs.turns" not in state.stream.columns:
        return np.array([0])
    turns = state.stream["beliefs.turns"][0] + np.arange(members)
    following = state.stream["beliefs.turn_rows"][0].take(turns, mode="wrap")
    return np.concatenate([[0], state.entities["detail"][slots], following])


def _tallies_in_reach(state: State, slots: np.ndarray) -> np.ndarray:
    """None, unless an event's label has come before the event."""
    entities = state.entities
    if "beliefs.labelled" not in entities.columns:
        return np.array([0])
    voters = slots[entities["beliefs.labelled"][slots] & entities["transient"][slots]]
    if not len(voters):
        return np.array([0])
    nodes = np.concatenate([[0], entities["node"][slots], entities["beliefs.links"][voters].ravel()])
    return np.flatnonzero(np.isin(state.tallies["ends"], nodes).all(axis=1))


def _pairs_of(state: State, events: Events) -> np.ndarray:
    index = state.pairs.index
    found = {0}
    for event, relation in enumerate(events.relation.tolist()):
        source, *targets = events.slots[events.offsets[event] : events.offsets[event + 1]].tolist()
        for target in targets:
            keys = ((source, target, NO_RELATION), (source, target, relation), (STREAM, target, relation))
            found.update(pairs.find_pair(index, *key) for key in keys)
    return np.array(list(found))
