"""The neighbours that a node attends to (Eq. 6): its latest counterparts, less those it has parted from."""

import numpy as np

from graphtide.compiled.kernels import inlined, inner
from graphtide.features.counters import ALIVE, EDGES, EVENTS, OWN, PARTED
from graphtide.features.graph import NO_RELATION, STRANGER, Graph
from graphtide.features.update_log import UpdateLog, row_of
from graphtide.tables.pairs import find_pair
from graphtide.tables.records import LATEST, TOTAL, Records, version_before

AFTER_ALL = 2**63 - 1  # the time at which to read the graph as it stands


@inlined
def _version(records: Records, slot: int, time: int) -> int:
    return LATEST if time == AFTER_ALL else version_before(records, slot, time)


@inlined
def link_neighbours(graph: Graph, log: UpdateLog, slot: int, time: int, out: np.ndarray) -> None:
    """Fills the start of `out` with the log's rows for a node's neighbours before `time`, latest first."""
    nodes = graph.nodes
    version = _version(nodes, slot, time)
    # Only its birth has counted as its own event unless it has lost an edge, so most nodes need no look-up.
    may_have_parted = nodes.history[slot, version, OWN + TOTAL] > 1 and not graph.attends_to_deleted
    attended = 0
    for neighbour in graph.ring[slot, version]:
        if neighbour == STRANGER or attended == len(out):
            break
        of_neighbour = _version(nodes, neighbour, time)
        if not nodes.history[neighbour, of_neighbour, ALIVE]:
            continue
        if may_have_parted and _have_parted(graph, slot, neighbour, time):
            continue
        out[attended] = row_of(log, nodes, neighbour, of_neighbour, neighbour)
        attended += 1


@inner
def _have_parted(graph: Graph, first: int, second: int, time: int) -> bool:
    """Whether no edge joins two nodes, and their latest event deleted one."""
    pairs = graph.pairs
    parted = met = -AFTER_ALL
    for source, target in ((first, second), (second, first)):
        pair = find_pair(graph.pair_index, source, target, NO_RELATION)
        if pair:
            version = _version(pairs, pair, time)
            edges = pairs.history[pair, version, EDGES]
            if edges > 0:
                return False
            if edges == PARTED:
                parted = max(parted, pairs.times[pair, version])
            elif pairs.history[pair, version, EVENTS + TOTAL]:
                met = max(met, pairs.times[pair, version])
    return parted >= met and parted != -AFTER_ALL
