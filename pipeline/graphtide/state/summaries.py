"""Owner summaries: what a shard tells the others about its entities, so that their mirrors stay fresh.

A summary is an entity's whole latest record, never a difference, so absorbing it twice changes nothing.
What the receiver knows about the stream at large, it works out from how far the mirror had fallen behind.
"""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import safetensors.numpy

from graphtide.compiled.kernels import inner, kernel
from graphtide.config.options import Shard
from graphtide.state.entities import pack_names, unpack_names
from graphtide.state.events import lasting_participants
from graphtide.state.history import (
    ALIVE,
    COUNTER,
    DEGREE,
    LATEST,
    NODE_HISTORY,
    OWN,
    RECEIVED,
    SENT,
    SINCE,
    TOTAL,
    Records,
    fire,
    read_counters,
)
from graphtide.state.state import ORIGIN, RING, STRANGER, STREAM, Graph, GraphState
from graphtide.state.updates import note_active, to_front, touch_node
from graphtide.upgrades import summaries_from_1
from graphtide_schemas.errors import GraphtideError

FORMAT = 2
# Each call tells every shard of the entities that were active last, since anyone may choose them next, and
# tells their recent counterparts' shards of the busiest. That bounds the work however fast events come.
LATEST_ACTIVE = 64
BUSIEST = 256
_SHARDS_IN_FULL = 6  # more shards each say less, so that what one hears does not grow with their number
_MOST_NOTED = 1 << 16
_COLUMNS = ("times", "history", "marks", "embedding")


class Outbox:
    """The entities that changed since the last call. It is not state: losing it only delays news."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self._changes: Counter[str] = Counter()

    def note(self, state: GraphState, events: pa.RecordBatch) -> None:
        if self.shard.count > 1:
            if len(self._changes) > _MOST_NOTED:
                self._changes = Counter(dict(self._changes.most_common(BUSIEST)))
            self._changes.update(lasting_participants(events, state.layout.transient)[1].tolist())

    def collect(self, state: GraphState) -> dict[int, bytes]:
        """A payload for each shard that has news."""
        changes, self._changes = self._changes, Counter()
        slots, counts = state.find(np.array(list(changes), object)), np.array(list(changes.values()))
        known = np.flatnonzero((slots != STRANGER) & state.owned(slots, self.shard))
        order = known[np.argsort(state.graph.nodes.times[slots[known], LATEST], kind="stable")]
        slots, counts = slots[order], counts[order]
        share = min(_SHARDS_IN_FULL / self.shard.count, 1)
        is_latest = np.arange(len(slots)) >= len(slots) - math.ceil(share * LATEST_ACTIVE)
        others = [index for index in range(self.shard.count) if index != self.shard.index]
        if is_latest.all():
            return dict.fromkeys(others, _pack(state, slots)) if len(slots) else {}
        chosen = is_latest.copy()
        chosen[np.argsort(counts, kind="stable")[-math.ceil(share * BUSIEST) :]] = True
        slots, is_latest = slots[chosen], is_latest[chosen]
        rings = state.graph.ring[slots, LATEST]
        holders = np.where(rings == STRANGER, self.shard.index, state.graph.digest[rings] % self.shard.count)
        return {index: _pack(state, slots[is_latest | (holders == index).any(axis=1)]) for index in others}


def _pack(state: GraphState, slots: np.ndarray) -> bytes:
    rings = state.graph.ring[slots, LATEST]
    named, places = np.unique(np.append(slots, rings), return_inverse=True)
    arrays = {name: getattr(state.graph.nodes, name)[slots, LATEST] for name in _COLUMNS}
    arrays["times"] -= state.timeline.skew
    arrays |= pack_names("names", state.names.names[named])
    return safetensors.numpy.save({"format": np.array([FORMAT]), "places": places.astype(np.int32), **arrays})


def bundle(**parts: dict[int, bytes]) -> dict[int, bytes]:
    """One payload a shard, from the payloads of several parts of an engine."""
    return {
        index: safetensors.numpy.save(
            {name: np.frombuffer(part[index], np.uint8) for name, part in parts.items() if index in part}
        )
        for index in set().union(*parts.values())
    }


def unbundle(payload: bytes) -> dict[str, bytes]:
    return {name: part.tobytes() for name, part in safetensors.numpy.load(payload).items()}


class _News(NamedTuple):
    slots: np.ndarray
    rings: np.ndarray  # STRANGER stands for a counterpart that is not known here
    records: Records  # of one version each


def absorb(state: GraphState, payload: bytes) -> None:
    """Refresh the mirrors that a payload names, creating those that are missing."""
    arrays = safetensors.numpy.load(payload)
    if arrays["format"][0] > FORMAT:
        raise GraphtideError(
            f"another shard sent summaries of format {arrays['format'][0]}: upgrade this worker"
        )
    if arrays["format"][0] == 1:
        arrays = summaries_from_1(arrays)
    names = unpack_names("names", arrays)
    subjects, counterparts = np.split(arrays["places"], [len(arrays["times"])])
    slots = state.intern(names[subjects])
    rings = state.find(names)[counterparts].reshape(-1, RING)
    arrays["times"] = state.timeline.within_reach(arrays["times"])
    columns = (np.array(arrays[name][:, None]) for name in _COLUMNS)
    records = Records(*columns, row=np.zeros((0, 1), np.int32))  # type: ignore[misc]
    _absorb(state.graph, _News(slots, rings, records), np.zeros(NODE_HISTORY, np.float32))


@kernel
def _absorb(graph: Graph, news: _News, told: np.ndarray) -> None:
    nodes = graph.nodes
    for index, slot in enumerate(news.slots):
        time, mirror = news.records.times[index, LATEST], nodes.history[slot, LATEST]
        is_blank = not mirror[ALIVE] and not nodes.times[slot, LATEST]
        is_fresh = is_blank or time >= nodes.times[slot, LATEST]
        # Deletions travel as events, and old news must not undo one.
        if not news.records.history[index, LATEST, ALIVE] or not (is_fresh or mirror[ALIVE]):
            continue
        if is_fresh:
            touch_node(graph, slot, time)
        time = nodes.times[slot, LATEST]
        read_counters(news.records, index, LATEST, time, DEGREE // COUNTER, told)
        for column in range(DEGREE, NODE_HISTORY):
            told[column] = news.records.history[index, LATEST, column]
        _count_missed_events(graph, slot, time, told)
        _merge_counters(mirror, told, is_fresh)
        _merge_ring(graph.ring[slot, LATEST], news.rings[index], is_fresh)
        if is_fresh:
            _copy_values(nodes, slot, news.records, index, told)
        mirror[DEGREE] = max(mirror[DEGREE], told[DEGREE])


@inner
def _count_missed_events(graph: Graph, slot: int, time: int, told: np.ndarray) -> None:
    """Adds to the stream's records the events of this entity that went to other shards."""
    nodes, mirror = graph.nodes, graph.nodes.history[slot, LATEST]
    sent, received = (
        told[SENT + TOTAL] - mirror[SENT + TOTAL],
        told[RECEIVED + TOTAL] - mirror[RECEIVED + TOTAL],
    )
    if sent <= 0 and received <= 0 and mirror[ALIVE]:
        return
    for whole in (STREAM, ORIGIN):
        if time > nodes.times[whole, LATEST] or not nodes.times[whole, LATEST]:
            touch_node(graph, whole, time)
    to_front(graph.ring[STREAM, LATEST], slot)
    if sent > 0:
        traffic = nodes.history[STREAM, LATEST]
        for column in range(SENT, SENT + SINCE):
            traffic[column] += max(told[column] - mirror[column], 0)
        traffic[SENT + SINCE] = min(traffic[SENT + SINCE], told[SENT + SINCE])
    if received > 0:
        note_active(graph, slot)
    if not mirror[ALIVE]:
        nodes.history[STREAM, LATEST, DEGREE] += 1
        to_front(graph.ring[ORIGIN, LATEST], slot)
        fire(nodes, ORIGIN, SENT if sent > received else RECEIVED)


@inner
def _merge_counters(mirror: np.ndarray, told: np.ndarray, is_fresh: bool) -> None:
    """Old news lacks the mirror's latest events and the mirror lacks the rest, so the larger count is truer.

    Not so for OWN, which counts the node's birth: a mirror takes the time of its own making for that.
    """
    for first in range(0, DEGREE, COUNTER):
        if (is_fresh or first == OWN) and told[first + TOTAL] >= mirror[first + TOTAL]:
            for column in range(first, first + COUNTER):
                mirror[column] = told[column]
        else:
            mirror[first + SINCE] = min(mirror[first + SINCE], told[first + SINCE])
            for column in range(first, first + SINCE):
                mirror[column] = max(mirror[column], told[column])


@inner
def _merge_ring(ring: np.ndarray, told: np.ndarray, is_fresh: bool) -> None:
    latest = ring[0]
    for rank in range(RING - 1, -1, -1):
        if told[rank] != STRANGER:
            to_front(ring, told[rank])
    if not is_fresh and latest != STRANGER:
        to_front(ring, latest)


@inner
def _copy_values(nodes: Records, slot: int, news: Records, index: int, told: np.ndarray) -> None:
    for column in range(DEGREE, NODE_HISTORY):
        nodes.history[slot, LATEST, column] = told[column]
    for column in range(nodes.embedding.shape[2]):
        nodes.embedding[slot, LATEST, column] = news.embedding[index, LATEST, column]
    for place in np.ndindex(nodes.marks.shape[2:]):
        nodes.marks[slot, LATEST][place] = news.marks[index, LATEST][place]
