"""Keeping the graph under its cap, by a rule that depends on the events alone and so replays exactly."""

import numpy as np

from graphtide.compiled.kernels import kernel
from graphtide.config.options import Capacity
from graphtide.state.history import DEGREE, LATEST, TOTAL, Records
from graphtide.state.pairs import PairIndex
from graphtide.state.state import (
    EVICTED_NODES,
    EVICTED_PAIRS,
    FIRST_ENTITY,
    NO_RELATION,
    NODE_ARRAYS,
    STRANGER,
    STREAM,
    Graph,
    GraphState,
)
from graphtide.state.updates import chain
from graphtide_schemas.errors import GraphtideError

CHECK_EVERY = 4096  # events
_KEPT_SHARE = 7 / 8


class GraphFull(GraphtideError):
    """Live edges, which never expire, fill the cap."""


def enforce(state: GraphState, capacity: Capacity) -> None:
    """If over a cap, drop what was deleted, then expire the idlest down to 7/8 of each cap."""
    graph, pair_count = state.graph, state.graph.pair_index.size
    if len(state.names) - FIRST_ENTITY <= capacity.entities and pair_count - 1 <= capacity.pairs:
        return
    alive, live = state.alive(), state.live_edges()
    # Not by DEGREE, which on a mirror counts the edges of other shards too.
    joined = np.bincount(graph.pair_index.keys[:pair_count][live, :2].ravel(), minlength=len(alive)) > 0
    kept_nodes = _most_recent(graph.nodes, alive, joined, capacity.entities, "entities")
    expired_nodes = np.count_nonzero(alive & ~kept_nodes)
    kept_nodes[:FIRST_ENTITY] = True
    remembered = graph.pairs.history[:pair_count, LATEST, TOTAL] > 0
    ends_kept = kept_nodes[graph.pair_index.keys[:pair_count, :2]].all(axis=1)
    kept_pairs = _most_recent(graph.pairs, remembered & ends_kept, live, capacity.pairs, "pairs")
    graph.totals[EVICTED_NODES] += expired_nodes
    graph.totals[EVICTED_PAIRS] += np.count_nonzero(remembered & ~kept_pairs)
    graph.nodes.history[STREAM, :, DEGREE] = (graph.nodes.history[STREAM, :, DEGREE] - expired_nodes).clip(0)
    kept_pairs[0] = True
    _compact(state, kept_nodes, kept_pairs)


def _most_recent(
    records: Records, present: np.ndarray, pinned: np.ndarray, cap: int, what: str
) -> np.ndarray:
    room = int(cap * _KEPT_SHARE) - np.count_nonzero(pinned)
    if room < 0:
        raise GraphFull(
            f"live edges hold {np.count_nonzero(pinned):,} {what}, over 7/8 of the cap of {cap:,}, and they "
            f"never expire: raise capacity.{what}, or add shards with `graphtide rebuild`"
        )
    idle = (present & ~pinned).nonzero()[0]
    oldest_first = idle[np.argsort(records.times[idle, LATEST], kind="stable")]
    kept = pinned.copy()
    kept[oldest_first[max(len(idle) - room, 0) :]] = True
    return kept


def _compact(state: GraphState, kept_nodes: np.ndarray, kept_pairs: np.ndarray) -> None:
    graph = state.graph
    node_slots = state.names.keep(kept_nodes).clip(STRANGER)
    keys = graph.pair_index.keys[: len(kept_pairs)][kept_pairs]
    used_relations = np.bincount(keys[:, 2], minlength=len(state.relations)) > 0
    used_relations[NO_RELATION] = True
    keys[:, :2], keys[:, 2] = node_slots[keys[:, :2]], state.relations.keep(used_relations)[keys[:, 2]]
    for array in (*graph.nodes, *(getattr(graph, name) for name in NODE_ARRAYS)):
        _close_gaps(array, kept_nodes)
    for array in graph.pairs:
        _close_gaps(array, kept_pairs)
    graph.active[:] = node_slots[graph.active]
    graph.first_link[: len(kept_nodes)] = 0
    graph.next_link[: len(kept_pairs)] = 0
    state.graph = graph._replace(pair_index=PairIndex.of(keys))
    _relink(state.graph, node_slots, len(state.names))


def _close_gaps(array: np.ndarray, kept: np.ndarray) -> None:
    count = np.count_nonzero(kept)
    array[:count] = array[: len(kept)][kept]
    array[count : len(kept)] = 0


@kernel
def _relink(graph: Graph, node_slots: np.ndarray, node_count: int) -> None:
    for pair in range(1, graph.pair_index.filled[0]):
        chain(graph, pair)
    for slot in range(node_count):
        for ring in graph.ring[slot]:
            filled = 0
            for rank in range(len(ring)):
                neighbour, ring[rank] = node_slots[ring[rank]], STRANGER
                if neighbour != STRANGER:
                    ring[filled] = neighbour
                    filled += 1
