"""The named features that a model is shown about a source, and about a target from that source's side.

Features are counts and seconds, never negative; the model takes their logarithms a batch at a time.
"""

from typing import NamedTuple

import numpy as np

from graphtide.compiled.kernels import inlined, inner
from graphtide.features import habits
from graphtide.features.counters import ALIVE, DEGREE, EDGE_AGE, EVENTS, LIVE, NODE, PAIR, TURNS
from graphtide.features.graph import (
    NO_RELATION,
    ORIGIN,
    OWN_MARKS,
    RECEIVED_MARKS,
    SENT_MARKS,
    STRANGER,
    STREAM,
    Graph,
)
from graphtide.features.layout import Layout
from graphtide.features.neighbours import link_neighbours
from graphtide.features.paths import PATH_FEATURES, Paths, read_paths
from graphtide.features.update_log import NEIGHBOURS, UpdateLog, row_of
from graphtide.tables.pairs import find_pair
from graphtide.tables.records import (
    COUNTER,
    SINCE,
    STATISTICS,
    Records,
    counter_fields,
    read_counters,
    value_before,
    version_before,
)
from graphtide_schemas.kinds import MICROSECONDS

# The stream's two slowest counts would only tell its age, so its size takes their place.
_TRAFFIC_FEATURES = (*counter_fields("stream")[:-3], "stream.live_nodes", "stream.live_edges", "stream.since")
SOURCE_FEATURES = (*NODE.readable, *_TRAFFIC_FEATURES)
TARGET_FEATURES = (
    *NODE.readable,
    *(f"forward.{name}" for name in PAIR.readable),
    *(f"reverse.{name}" for name in PAIR.readable),
    *PATH_FEATURES,
    *habits.LEAD_FEATURES,
    *habits.TURN_FEATURES,
    *habits.CYCLE_FEATURES,
    "is_source",
    "is_live",
    "edge_age",
)
_RELATION_FEATURES = (*counter_fields("pair_in_relation"), *counter_fields("target_in_relation"))

TRAFFIC = SOURCE_FEATURES.index(_TRAFFIC_FEATURES[0])
LIVE_NODES = SOURCE_FEATURES.index("stream.live_nodes")
LIVE_EDGES = SOURCE_FEATURES.index("stream.live_edges")

FORWARD = TARGET_FEATURES.index(f"forward.{PAIR.readable[0]}")
REVERSE = TARGET_FEATURES.index(f"reverse.{PAIR.readable[0]}")
PATHS = TARGET_FEATURES.index(PATH_FEATURES[0])
LEADS = TARGET_FEATURES.index(habits.LEAD_FEATURES[0])
BY_TURNS = TARGET_FEATURES.index(habits.TURN_FEATURES[0])
CYCLES = TARGET_FEATURES.index(habits.CYCLE_FEATURES[0])
IS_SOURCE = TARGET_FEATURES.index("is_source")
IS_LIVE = TARGET_FEATURES.index("is_live")
_EDGE_AGE = TARGET_FEATURES.index("edge_age")
PAIR_IN_RELATION = len(TARGET_FEATURES)
_TARGET_IN_RELATION = PAIR_IN_RELATION + COUNTER

# For each sort of record: its counters, and those with its values.
_NODE_SIZE = (len(NODE.counters), len(NODE.readable))
_PAIR_SIZE = (len(PAIR.counters), len(PAIR.readable))

# A reading's links: the node's slot and type, then the log's rows for its Z, the pair's and its neighbours'.
# They stop short where a model reads no more.
SLOT, TYPE, NODE_ROW, PAIR_ROW, FIRST_NEIGHBOUR = range(5)
# The blocks of attribute statistics that an event reads, after the three of its source.
_TARGET_SENT, _TARGET_RECEIVED, FORWARD_MARKS, _REVERSE_MARKS, MARK_BLOCKS = range(3, 8)


def target_features(layout: Layout) -> tuple[str, ...]:
    return TARGET_FEATURES + _RELATION_FEATURES * layout.by_relation


def link_count(layout: Layout) -> int:
    return FIRST_NEIGHBOUR + NEIGHBOURS * layout.reads_neighbours


def candidate_link_count(layout: Layout) -> int:
    """For readings that only the heads for partners see."""
    return link_count(layout) if layout.ranks_by_embeddings else NODE_ROW


class Readings(NamedTuple):
    features: np.ndarray  # [readings, features]
    links: np.ndarray  # [readings, links]

    @classmethod
    def blank(cls, count: int, features: tuple[str, ...], links: int) -> "Readings":
        return cls(np.zeros((count, len(features)), np.float32), np.zeros((count, links), np.int32))

    @property
    def linked_rows(self) -> int:
        """The most embeddings that filling these can copy into a log."""
        return self.links[:, NODE_ROW:].size

    def take(self, rows: np.ndarray | slice) -> "Readings":
        return Readings(self.features[rows], self.links[rows])


def blank_marks(count: int, layout: Layout) -> np.ndarray:
    return np.zeros((count, MARK_BLOCKS, STATISTICS, layout.tracked_columns), np.float32)


@inlined
def known_or(graph: Graph, slot: int, time: int, otherwise: int) -> int:
    return slot if value_before(graph.nodes, slot, time, ALIVE) else otherwise


@inlined
def _read_record(records: Records, slot: int, time: int, size: tuple[int, int], out: np.ndarray) -> None:
    counters, readable = size
    version = version_before(records, slot, time)
    read_counters(records, slot, version, time, counters, out)
    for field in range(counters * COUNTER, readable):
        out[field] = records.history[slot, version, field]


@inlined
def _read_counter(records: Records, slot: int, time: int, out: np.ndarray) -> None:
    read_counters(records, slot, version_before(records, slot, time), time, 1, out)


@inlined
def _read_node(graph: Graph, log: UpdateLog, slot: int, time: int, out: Readings, index: int) -> None:
    nodes = graph.nodes
    links = out.links[index]
    _read_record(nodes, slot, time, _NODE_SIZE, out.features[index])
    links[SLOT] = slot
    if len(links) > NODE_ROW:
        links[NODE_ROW] = row_of(log, nodes, slot, version_before(nodes, slot, time), slot)
    if len(links) > FIRST_NEIGHBOUR:
        _link_neighbours(graph, log, slot, time, links[FIRST_NEIGHBOUR:])


@inner
def _link_neighbours(graph: Graph, log: UpdateLog, slot: int, time: int, out: np.ndarray) -> None:
    """Few models need this, so it is kept out of line."""
    link_neighbours(graph, log, slot, time, out)


@inner
def read_source(
    graph: Graph, log: UpdateLog, slot: int, time: int, now: int, out: Readings, index: int
) -> int:
    """Reads a node at `time` and the stream at `now`. A newcomer reads as ORIGIN; returns the slot read."""
    source = known_or(graph, slot, time, ORIGIN)
    _read_node(graph, log, source, time, out, index)
    _read_counter(graph.nodes, STREAM, now, out.features[index, TRAFFIC:])
    out.features[index, LIVE_NODES] = value_before(graph.nodes, STREAM, now, DEGREE)
    out.features[index, LIVE_EDGES] = value_before(graph.nodes, ORIGIN, now, DEGREE)
    out.links[index, TYPE] = graph.type[slot]
    return source


class Approach(NamedTuple):
    """A source's side of a pair that is to be read."""

    source: int  # its paths have been traced
    relation: int
    time: int  # when it acts
    now: int  # when the rest of the graph is read


@inlined
def approach_of(source: int, relation: int, time: int, now: int) -> Approach:
    """Widens the integers, so that `read_target` is compiled only once."""
    return Approach(source, relation, time, now)


@inner
def read_target(
    graph: Graph, log: UpdateLog, paths: Paths, approach: Approach, slot: int, out: Readings, index: int
) -> None:
    """Reads a target, and its past with the source. A newcomer reads as blank."""
    source, relation, time, now = approach
    pairs = graph.pairs
    features = out.features[index]
    target = known_or(graph, slot, now, STRANGER)
    _read_node(graph, log, target, now, out, index)
    out.links[index, TYPE] = graph.type[target]

    pair = find_pair(graph.pair_index, source, target, NO_RELATION)
    forward = features[FORWARD:]
    reverse = features[REVERSE:]
    _read_record(pairs, pair, time, _PAIR_SIZE, forward)
    _read_record(pairs, find_pair(graph.pair_index, target, source, NO_RELATION), time, _PAIR_SIZE, reverse)
    ring = graph.ring[target, version_before(graph.nodes, target, now)]
    read_paths(paths, source, target, ring, features[PATHS:])
    habits.read_leads(graph.nodes, source, time, features, forward, reverse, features[LEADS:])
    history = pairs.history[pair, version_before(pairs, pair, time)]
    habits.read_share_of_turns(history, value_before(graph.nodes, source, time, TURNS), features[BY_TURNS:])
    habits.read_cycles(features, forward, reverse, features[CYCLES:])

    if relation != NO_RELATION:
        pair = find_pair(graph.pair_index, source, target, relation)
    if len(features) > PAIR_IN_RELATION:
        from_anyone = find_pair(graph.pair_index, STREAM, target, relation)
        _read_counter(pairs, pair, time, features[PAIR_IN_RELATION:])
        _read_counter(pairs, from_anyone, now, features[_TARGET_IN_RELATION:])
    features[IS_SOURCE] = target == source
    version = version_before(pairs, pair, time)
    history = pairs.history[pair, version]
    features[IS_LIVE] = history[LIVE]
    if history[LIVE]:
        elapsed = max(time - pairs.times[pair, version], 0) / MICROSECONDS
        features[_EDGE_AGE] = history[EDGE_AGE] + history[EVENTS + SINCE] + elapsed
    if out.links.shape[1] > PAIR_ROW:
        out.links[index, PAIR_ROW] = row_of(log, pairs, pair, version, ~pair)


@inlined
def _read_marks(records: Records, slot: int, block: int, time: int, out: np.ndarray) -> None:
    marks = records.marks[slot, version_before(records, slot, time), block]
    for statistic in range(STATISTICS):
        for column in range(marks.shape[1]):
            out[statistic, column] = marks[statistic, column]


@inlined
def read_marks(graph: Graph, source: int, target: int, relation: int, time: int, out: np.ndarray) -> None:
    """The attribute statistics of a source, a target, and their pair in both directions."""
    if out.shape[2]:
        for block in (OWN_MARKS, SENT_MARKS, RECEIVED_MARKS):
            _read_marks(graph.nodes, source, block, time, out[block])
        _read_marks(graph.nodes, target, SENT_MARKS, time, out[_TARGET_SENT])
        _read_marks(graph.nodes, target, RECEIVED_MARKS, time, out[_TARGET_RECEIVED])
        forward = find_pair(graph.pair_index, source, target, relation)
        reverse = find_pair(graph.pair_index, target, source, relation)
        _read_marks(graph.pairs, forward, OWN_MARKS, time, out[FORWARD_MARKS])
        _read_marks(graph.pairs, reverse, OWN_MARKS, time, out[_REVERSE_MARKS])
