"""Dropping rows. The rest close up, and every column that refers to them follows, by its declaration."""

import numpy as np

from graphtide.compiled.kernels import kernel
from graphtide.features.counters import DEGREE
from graphtide.features.graph import FIRST_ENTITY, NO_RELATION, ORIGIN, STRANGER, STREAM, Graph
from graphtide.state.state import State
from graphtide.state.updates import chain


def compact(state: State, kept_entities: np.ndarray, kept_pairs: np.ndarray) -> None:
    """A pair goes with either of its ends, and a relation with its last pair."""
    kept_entities[:FIRST_ENTITY] = True
    kept_nodes = kept_entities[state.nodes["entity"]]
    kept_pairs = kept_pairs & kept_nodes[state.pairs["ends"]].all(axis=1)
    kept_pairs[0] = True
    kept_relations = np.bincount(state.pairs["relation"][kept_pairs], minlength=len(state.relations)) > 0
    kept_relations[NO_RELATION] = True
    lower_degree(state, STREAM, np.count_nonzero(state.alive() & ~kept_nodes))
    lower_degree(state, ORIGIN, np.count_nonzero(state.live_edges() & ~kept_pairs))

    holders = state.details["entity"]
    kept_details = kept_entities[holders] & (state.entities["detail"][holders] == np.arange(len(holders)))
    kept_tallies = (state.tallies["voters"] > 0) & kept_nodes[state.tallies["ends"]].all(axis=1)
    kept_tallies[0] = True

    state.names.keep(kept_entities)
    state.relations.keep(kept_relations)
    state.pairs.keep(kept_pairs)
    state.tallies.keep(kept_tallies)
    numbers = {"entities": state.entities.keep(kept_entities), "details": state.details.keep(kept_details)}
    changes_graph = not (kept_nodes.all() and kept_pairs.all() and kept_relations.all())
    if changes_graph:
        numbers["nodes"] = state.nodes.keep(kept_nodes)
        numbers["relations"] = np.cumsum(kept_relations) - 1
    for table in state.tables.values():
        table.renumber(numbers)
    state.tallies.reindex()
    if changes_graph:
        relink(state)
    state.begin_epoch()


def lower_degree(state: State, nodes: int | np.ndarray, amounts: np.integer | np.ndarray) -> None:
    degrees = state.nodes["history"][:, :, DEGREE]
    degrees[nodes] = (degrees[nodes] - np.asarray(amounts)[..., None]).clip(0)


def relink(state: State) -> None:
    """Makes the pairs' index and chains again, and closes the gaps in rings."""
    state.pairs.reindex()
    state.nodes["first_link"][:] = 0
    state.pairs["next_link"][:] = 0
    _relink(state.graph, state.nodes.size)


@kernel
def _relink(graph: Graph, node_count: int) -> None:
    for pair in range(1, graph.pair_index.filled[0]):
        chain(graph, pair)
    for slot in range(node_count):
        for ring in graph.ring[slot]:
            filled = 0
            for rank in range(len(ring)):
                neighbour = ring[rank]
                ring[rank] = STRANGER
                if neighbour != STRANGER:
                    ring[filled] = neighbour
                    filled += 1
