"""Owner summaries: what a shard tells the others about its entities, so that their mirrors stay fresh.

A summary is an entity's whole latest record, never a difference, so absorbing it twice changes nothing.
What the receiver knows about the stream at large, it works out from how far the mirror had fallen behind.
"""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import safetensors.numpy

from graphtide.compiled.kernels import inner, kernel
from graphtide.features.counters import ALIVE, DEGREE, NODE, OWN, RECEIVED, SENT
from graphtide.features.graph import ORIGIN, RING, STRANGER, STREAM, Graph
from graphtide.state.state import State
from graphtide.state.updates import note_active, to_front, touch_node
from graphtide.tables.columns import UNSAVED, Arrays, Column
from graphtide.tables.names import pack_names, read_names
from graphtide.tables.records import COUNTER, LATEST, SINCE, TOTAL, Records, fire, read_counters
from graphtide_schemas.errors import GraphtideError

FORMAT = 3
# Each call tells every shard of the entities that were active last, since anyone may choose them next, and
# tells their recent counterparts' shards of the busiest. That bounds the work however fast events come.
LATEST_ACTIVE = 64
BUSIEST = 256
_SHARDS_IN_FULL = 6  # more shards each say less, so that what one hears does not grow with their number
_MOST_NOTED = 64  # pieces
_NODE_COUNTERS = len(NODE.counters)
_FIRST_VALUE = _NODE_COUNTERS * COUNTER


class Outbox:
    """The nodes that changed since the last call. It is not state: losing it only delays news."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._noted: deque[tuple[int, np.ndarray]] = deque(maxlen=_MOST_NOTED)

    def note(self, nodes: np.ndarray) -> None:
        if self._state.shard.count > 1:
            self._noted.append((self._state.epoch, nodes))

    def collect(self) -> dict[int, bytes]:
        """A payload for each shard that has news."""
        state = self._state
        shard = state.shard
        noted = [nodes for epoch, nodes in self._noted if epoch == state.epoch]
        self._noted.clear()
        if not noted:
            return {}
        changed = np.concatenate(noted)
        nodes, counts = np.unique(changed[state.owned(changed)], return_counts=True)
        by_time = np.argsort(state.nodes["times"][nodes, LATEST], kind="stable")
        nodes = nodes[by_time]
        share = min(_SHARDS_IN_FULL / shard.count, 1)
        is_latest = np.arange(len(nodes)) >= len(nodes) - math.ceil(share * LATEST_ACTIVE)
        others = [index for index in range(shard.count) if index != shard.index]
        if is_latest.all():
            return dict.fromkeys(others, _pack(state, nodes)) if len(nodes) else {}
        chosen = is_latest.copy()
        chosen[np.argsort(counts[by_time], kind="stable")[-math.ceil(share * BUSIEST) :]] = True
        nodes = nodes[chosen]
        rings = state.nodes["ring"][nodes, LATEST]
        holders = np.where(rings == STRANGER, shard.index, state.owners(rings))
        return {
            index: _pack(state, nodes[is_latest[chosen] | (holders == index).any(axis=1)]) for index in others
        }


def mirrored(state: State, prefix: str) -> Iterator[tuple[str, Column]]:
    """The table and column of all that one kind of summary carries. The graph's columns have no prefix."""
    for table in ("details", "nodes"):
        for column in state.tables[table].columns.values():
            if column.merge != "never" and column.name.rpartition(".")[0] == prefix:
                yield table, column


def key_of(table: str, column: Column) -> str:
    """A shard whose model gives the column another meaning looks for another key, and so passes it over."""
    return f"{table}.{column.signature}"


def _rows_of(state: State, nodes: np.ndarray) -> dict[str, np.ndarray]:
    entities = state.nodes["entity"][nodes]
    return {"nodes": nodes, "entities": entities, "details": state.entities["detail"][entities]}


def summarise(state: State, nodes: np.ndarray, prefix: str) -> Arrays:
    """The mirrored columns of these nodes, with times as their producers would state them."""
    rows = _rows_of(state, nodes)
    arrays = {"format": np.array([FORMAT])}
    for table, column in mirrored(state, prefix):
        values = _latest(state, table, column)[rows[table]]
        arrays[key_of(table, column)] = (
            np.where(values, values - state.clock.skew, 0) if column.is_time else values
        )
    return arrays


def overwrite(state: State, nodes: np.ndarray, arrays: Arrays, taken: np.ndarray, prefix: str) -> None:
    """Copies the `taken` entries of a summary, which are about `nodes`, into the columns that merge so."""
    rows = _rows_of(state, nodes)
    for table, column in mirrored(state, prefix):
        if column.merge == "copy" and (values := arrays.get(key_of(table, column))) is not None:
            values = values[taken]
            if column.is_time:
                values = np.where(values, state.clock.within_reach(values), 0)
            _latest(state, table, column)[rows[table]] = values
    for table, changed in rows.items():
        state.tables[table][UNSAVED][changed] = True
    state.entities["known"][rows["entities"]] = True
    touched = np.maximum(state.nodes["times"][nodes, LATEST], state.clock.now) | 1
    state.entities["touched"][rows["entities"]] = touched


def _latest(state: State, table: str, column: Column) -> np.ndarray:
    values = state.tables[table][column.name]
    return values[:, LATEST] if column.is_versioned else values


def add_mirrors(state: State, names: pa.Array) -> np.ndarray:
    """The node of each name. A summary can overtake the event that would have made its mirror."""
    slots = state.intern(names, np.zeros(len(names), bool), np.ones(len(names), bool))
    return state.entities["node"][slots]


def _pack(state: State, nodes: np.ndarray) -> bytes:
    arrays = summarise(state, nodes, "")
    rings = arrays.pop(key_of("nodes", state.nodes.columns["ring"]))
    # The history goes with its fields' names, so that a release with other fields can still read it.
    arrays["history"] = arrays.pop(key_of("nodes", state.nodes.columns["history"]))
    arrays["fields"] = pack_fields(NODE.names)
    named, places = np.unique(np.append(nodes, rings), return_inverse=True)
    arrays["places"] = places.astype(np.int32)  # among the names: the subjects', then their rings'
    return safetensors.numpy.save(arrays | pack_names("names", state.node_names(named)))


def pack_fields(names: tuple[str, ...]) -> np.ndarray:
    return np.frombuffer(" ".join(names).encode(), np.uint8)


def _history_in(arrays: Arrays) -> np.ndarray:
    fields = tuple(arrays["fields"].tobytes().decode().split())
    if fields == NODE.names:
        return arrays["history"]
    theirs, ours = (Column("history", "float32", (names,)) for names in (fields, NODE.names))
    return ours.carry(theirs, arrays["history"])


def bundle(**parts: dict[int, bytes]) -> dict[int, bytes]:
    """One payload a shard, from several kinds of summary."""
    return {
        index: safetensors.numpy.save(
            {name: np.frombuffer(part[index], np.uint8) for name, part in parts.items() if index in part}
        )
        for index in set().union(*parts.values())
    }


def unbundle(payload: bytes) -> dict[str, Arrays]:
    parts = {
        name: safetensors.numpy.load(part.tobytes()) for name, part in safetensors.numpy.load(payload).items()
    }
    for arrays in parts.values():
        if arrays["format"][0] > FORMAT:
            raise GraphtideError(
                f"another shard sent summaries of format {arrays['format'][0]}: upgrade this worker"
            )
    return parts


class _News(NamedTuple):
    nodes: np.ndarray
    rings: np.ndarray  # STRANGER stands for a counterpart that is not known here
    records: Records  # of one version each, with only times and histories
    is_fresh: np.ndarray  # the kernel's finding: no older than the mirror


def absorb(state: State, arrays: Arrays) -> None:
    """Refreshes the mirrors that a summary of the graph names, creating those that are missing."""
    times = arrays[key_of("nodes", state.nodes.columns["times"])]
    history = _history_in(arrays)
    names = read_names("names", arrays)
    subjects, counterparts = np.split(arrays["places"], [len(times)])
    nodes = add_mirrors(state, names.take(subjects))
    graph = state.graph
    news = _News(
        nodes=nodes,
        rings=state.find(names)[counterparts].reshape(-1, RING),
        records=graph.nodes._replace(
            times=np.array(state.clock.within_reach(times)[:, None]), history=np.array(history[:, None])
        ),
        is_fresh=np.zeros(len(nodes), bool),
    )
    _absorb(graph, news, np.zeros(len(NODE.names), np.float32))
    overwrite(state, nodes[news.is_fresh], arrays, news.is_fresh, "")


@kernel
def _absorb(graph: Graph, news: _News, told: np.ndarray) -> None:
    nodes = graph.nodes
    for index, slot in enumerate(news.nodes):
        time = news.records.times[index, LATEST]
        mirror = nodes.history[slot, LATEST]
        is_blank = not mirror[ALIVE] and not nodes.times[slot, LATEST]
        is_fresh = is_blank or time >= nodes.times[slot, LATEST]
        # Deletions travel as events, and old news must not undo one.
        if not news.records.history[index, LATEST, ALIVE] or not (is_fresh or mirror[ALIVE]):
            continue
        news.is_fresh[index] = is_fresh
        time = time if is_fresh else nodes.times[slot, LATEST]
        touch_node(graph, slot, time)
        read_counters(news.records, index, LATEST, time, _NODE_COUNTERS, told)
        for field in range(_FIRST_VALUE, len(told)):
            told[field] = news.records.history[index, LATEST, field]
        _count_missed_events(graph, slot, time, told)
        _merge_counters(mirror, told, is_fresh)
        _merge_ring(graph.ring[slot, LATEST], news.rings[index], is_fresh)
        for field in range(_FIRST_VALUE, len(told) if is_fresh else 0):
            mirror[field] = told[field]
        mirror[DEGREE] = max(mirror[DEGREE], told[DEGREE])


@inner
def _count_missed_events(graph: Graph, slot: int, time: int, told: np.ndarray) -> None:
    """Adds to the stream's records the events of this entity that went to other shards."""
    nodes = graph.nodes
    mirror = graph.nodes.history[slot, LATEST]
    sent = told[SENT + TOTAL] - mirror[SENT + TOTAL]
    received = told[RECEIVED + TOTAL] - mirror[RECEIVED + TOTAL]
    if sent <= 0 and received <= 0 and mirror[ALIVE]:
        return
    for whole in (STREAM, ORIGIN):
        reached = nodes.times[whole, LATEST]
        touch_node(graph, whole, max(time, reached) if reached else time)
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
    for first in range(0, _FIRST_VALUE, COUNTER):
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
