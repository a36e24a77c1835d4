"""Owner summaries: how a mirror learns what its entity did on other shards."""

import numpy as np
import safetensors.numpy

from graphtide.beliefs.advance import MIRROR_BITS
from graphtide.beliefs.state import FORMAT, BeliefState
from graphtide.config.beliefs import BeliefError
from graphtide.state.entities import ABSENT, pack_names, unpack_names

_BY_SLOT = ("type", "updated", "attributes", "intrinsic", "extrinsic")
_BY_ROW = ("born", "clock", "activity", "profile", "counts")


def write(state: BeliefState) -> dict[int, bytes]:
    lasting, shard = state.lasting, state.shard
    if shard.count == 1:
        return {}
    changed = np.flatnonzero(lasting.dirty[: state.lasting_count])
    lasting.dirty[changed] = False
    changed = changed[state.entities.home[lasting.slot[changed]] == shard.index]
    payloads = {}
    for destination in range(shard.count):
        rows = changed[lasting.mirrors[changed] >> destination % MIRROR_BITS & 1 == 1]
        if len(rows) and destination != shard.index:
            slots = lasting.slot[rows]
            arrays = {name: getattr(state.entities, name)[slots] for name in _BY_SLOT}
            arrays |= {name: getattr(lasting, name)[rows] for name in _BY_ROW}
            arrays |= pack_names("names", state.names.names[slots])
            payloads[destination] = safetensors.numpy.save({**arrays, "format": np.array([FORMAT])})
    return payloads


def absorb(state: BeliefState, payload: bytes) -> None:
    """Overwrites mirrors. From then on their label counts are the owner's alone, so none is counted twice."""
    arrays = safetensors.numpy.load(payload)
    if arrays["format"][0] != FORMAT:
        raise BeliefError(f"a belief summary has format {arrays['format'][0]}; this release reads {FORMAT}")
    names = unpack_names("names", arrays)
    # A summary can overtake the event that makes the mirror. It may make the mirror, but never evicts.
    found = state.names.find(names)
    unknown = found == ABSENT
    taken = np.cumsum(unknown) <= state.capacity.entities - len(state.names)
    # Nor does a late one bring back a mirror that has been deleted since.
    taken[~unknown] = state.entities.touched[found[~unknown]] > 0
    slots = state.admit(names[taken], arrays["type"][taken])
    rows = state.entities.lasting[slots]
    for name in _BY_SLOT:
        getattr(state.entities, name)[slots] = arrays[name][taken]
    for name in _BY_ROW:
        getattr(state.lasting, name)[rows] = arrays[name][taken]
    state.lasting.summarised[rows] = True
    state.entities.touched[slots[unknown[taken]]] = max(state.events, 1)
