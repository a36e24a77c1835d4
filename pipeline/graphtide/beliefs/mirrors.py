"""Which shards hear what an entity did: those that hold a mirror of it, whenever it has changed."""

import numpy as np
import safetensors.numpy

from graphtide.beliefs.advance import MIRROR_BITS
from graphtide.beliefs.columns import GROUP, PREFIX
from graphtide.beliefs.frames import positions
from graphtide.beliefs.state import BeliefView
from graphtide.features.graph import STRANGER
from graphtide.state import mirrors
from graphtide.state.state import State
from graphtide.tables.columns import Arrays
from graphtide.tables.names import pack_names, read_names


def collect(state: State) -> dict[int, bytes]:
    """By shard, the owned entities that it mirrors and that changed since the last call."""
    shard = state.shard
    if shard.count == 1:
        return {}
    changed = np.flatnonzero(state.nodes[PREFIX + "untold"])
    state.nodes[PREFIX + "untold"][changed] = False
    changed = changed[state.owned(changed)]
    holders = state.nodes[PREFIX + "mirrors"][changed]
    payloads = {}
    for destination in range(shard.count):
        nodes = changed[holders >> destination % MIRROR_BITS & 1 == 1]
        if len(nodes) and destination != shard.index:
            arrays = mirrors.summarise(state, nodes, GROUP) | pack_names("names", state.node_names(nodes))
            payloads[destination] = safetensors.numpy.save(arrays)
    return payloads


def absorb(view: BeliefView, arrays: Arrays) -> None:
    """Overwrites mirrors. From then on their label counts are the owner's alone, so none is counted twice."""
    state = view.state
    if mirrors.key_of("nodes", state.nodes.columns[PREFIX + "counts"]) not in arrays:
        return  # the sender's model counts labels another way, and one of the two is about to switch
    nodes = mirrors.add_mirrors(state, read_names("names", arrays))
    slots = state.nodes["entity"][nodes]
    # Old news does not bring back a mirror that has been deleted since.
    taken = state.entities["known"][slots] | (state.entities["touched"][slots] == 0)
    state.add_details(slots[taken][view.details_of(slots[taken]) == 0])
    mirrors.overwrite(state, nodes[taken], arrays, taken, GROUP)
    view.entities.type[slots[taken]] = positions(state.types_of(slots[taken]), view.framer.type_names)
    view.lasting.summarised[nodes[taken]] = True


def reassign(state: State) -> None:
    """Works out who will mirror whom, in a whole state from which its shard is about to be cut."""
    bits = 1 << (state.entities["digest"].astype(np.int64) % state.shard.count) % MIRROR_BITS
    holders = state.nodes[PREFIX + "mirrors"]
    of_nodes = bits[state.nodes["entity"]]
    holders[:] = 0
    for ends in (state.pairs["ends"], state.pairs["ends"][:, ::-1]):
        np.bitwise_or.at(holders, ends[:, 0], of_nodes[ends[:, 1]])
    linking, places = np.nonzero(state.nodes[PREFIX + "links"] != STRANGER)
    np.bitwise_or.at(holders, state.nodes[PREFIX + "links"][linking, places], of_nodes[linking])
    state.nodes[PREFIX + "summarised"][:] = ~state.owned(np.arange(state.nodes.size))
