"""Who has met whom, for recommendations. Nothing here changes state, and a hub costs no more than a bound."""

import numpy as np

from graphtide.compiled.kernels import kernel
from graphtide.features.counters import ALIVE, ATTRACTED, EVENTS, INTRODUCED
from graphtide.features.graph import NO_RELATION, RING, STRANGER, Graph
from graphtide.state.state import State
from graphtide.tables.pairs import find_pair
from graphtide.tables.records import LATEST, TOTAL

MOST_AUDIENCE = 2048  # the newest members stand for the rest
_MOST_LINKS = 16 * MOST_AUDIENCE
_SOURCE, _TARGET = range(2)


def has_chosen(state: State, source: int, targets: np.ndarray) -> np.ndarray:
    """Whether there has been an event from `source` to each target, of any relation."""
    chosen = np.zeros(len(targets), bool)
    _mark_chosen(state.graph, int(source), targets.astype(np.int64), chosen)
    return chosen


def similar_nodes(state: State, node: int) -> tuple[np.ndarray, np.ndarray]:
    """Other nodes, and the cosine between each one's audience and this one's.

    An audience is those who have chosen a node. For a node that nobody has, it is those whom it chose.
    """
    graph = state.graph
    history = graph.nodes.history[:, LATEST]
    side, size = (_TARGET, ATTRACTED) if history[node, ATTRACTED + TOTAL] else (_SOURCE, INTRODUCED)
    shared = np.zeros((MOST_AUDIENCE, RING), np.int32)
    asked = _fill_shared(graph, int(node), side, shared)
    others, counts = np.unique(shared[:asked], return_counts=True)
    kept = (others != node) & (history[others, ALIVE] > 0)
    others = others[kept]
    own = max(history[node, size + TOTAL], asked)
    theirs = np.maximum(history[others, size + TOTAL], counts[kept])
    in_common = np.minimum(counts[kept] * own / max(asked, 1), theirs)
    return others, in_common / np.sqrt(own * theirs)


@kernel
def _has_chosen(graph: Graph, source: int, target: int) -> bool:
    pair = find_pair(graph.pair_index, source, target, NO_RELATION)
    return graph.pairs.history[pair, LATEST, EVENTS + TOTAL] > 0


@kernel
def _mark_chosen(graph: Graph, source: int, targets: np.ndarray, out: np.ndarray) -> None:
    for index, target in enumerate(targets):
        out[index] = _has_chosen(graph, source, target)


@kernel
def _fill_shared(graph: Graph, node: int, side: int, out: np.ndarray) -> int:
    """A row for each member of the audience: the latest others whose audience it is in. Returns how many."""
    asked = 0
    link = graph.first_link[node]
    for _ in range(_MOST_LINKS):
        if not link or asked == len(out):
            break
        pair, end = divmod(link, 2)
        link = graph.next_link[pair, end] - 1
        is_contact = graph.pairs.history[pair, LATEST, EVENTS + TOTAL] > 0
        if end != side or graph.pair_index.relation[pair] != NO_RELATION or not is_contact:
            continue
        member = graph.pair_index.ends[pair, 1 - side]
        for rank in range(RING):
            other = graph.ring[member, LATEST, rank]
            source, target = (member, other) if side == _TARGET else (other, member)
            # Rings have no direction, and a mirror's pairs are elsewhere, so only a known reverse goes.
            is_reverse = _has_chosen(graph, target, source) and not _has_chosen(graph, source, target)
            out[asked, rank] = STRANGER if is_reverse else other
        asked += 1
    return asked
