"""The nodes that the whole stream chooses most, kept up with one comparison an event."""

import numpy as np

from graphtide.compiled.kernels import inlined, inner
from graphtide.features.counters import RECEIVED, SENT
from graphtide.features.graph import POPULAR, STREAM, Graph
from graphtide.tables.records import DECAY_SECONDS, LATEST, decay
from graphtide_schemas.kinds import MICROSECONDS

_LEAST_EVENTS = 512  # popularity is counted at the shortest time scale that holds this many


@inner
def challenge(graph: Graph, slot: int) -> None:
    """A node that was just chosen takes the place of the member whose turn it is, if it is chosen more."""
    is_member = False
    for place in range(POPULAR):
        is_member |= graph.popular[place] == slot
    if is_member:
        return
    traffic = graph.nodes.history[STREAM, LATEST]
    scale = 0
    while scale < len(DECAY_SECONDS) - 1 and traffic[SENT + scale] < _LEAST_EVENTS:
        scale += 1
    place = graph.partners_seen[0] % POPULAR
    if _received(graph, slot, scale) > _received(graph, graph.popular[place], scale):
        graph.popular[place] = slot


@inlined
def _received(graph: Graph, slot: int, scale: int) -> float:
    nodes = graph.nodes
    elapsed = max(nodes.times[STREAM, LATEST] - nodes.times[slot, LATEST], 0) / MICROSECONDS
    return nodes.history[slot, LATEST, RECEIVED + scale] * decay(np.float32(elapsed / DECAY_SECONDS[scale]))
