"""What the model is shown about a source, and about a target from that source's side.

Features are counts and seconds, never negative; the model takes their logarithms a batch at a time.
"""

from typing import NamedTuple

import numpy as np

from graphtide.compiled.kernels import inlined, inner
from graphtide.state.history import (
    ALIVE,
    COUNTER,
    DECAY_TURNS,
    DEGREE,
    LIVE,
    OWN_MARKS,
    RECEIVED,
    RECEIVED_MARKS,
    SENT,
    SENT_MARKS,
    SINCE,
    STATISTICS,
    TOTAL,
    TURNS,
    Records,
    read_counters,
    read_turns,
    version_before,
)
from graphtide.state.layout import Layout
from graphtide.state.pairs import find_pair
from graphtide.state.paths import PATH_FEATURES, Paths, read_paths
from graphtide.state.state import NO_RELATION, ORIGIN, STRANGER, STREAM, Graph
from graphtide.state.tape import Tape, row_of
from graphtide_schemas.kinds import MICROSECONDS

NODE_FEATURES = ALIVE + 1
# After a source's node features: the stream's counter, with its two slowest counts, which would only
# tell the stream's age, replaced by the numbers of live nodes and edges.
TRAFFIC = NODE_FEATURES
LIVE_NODES, LIVE_EDGES = TRAFFIC + 5, TRAFFIC + 6
SOURCE_FEATURES = TRAFFIC + COUNTER
# After a target's node features:
FORWARD = NODE_FEATURES
REVERSE = FORWARD + COUNTER
PATHS = REVERSE + COUNTER
LEADS = PATHS + PATH_FEATURES
BY_TURNS = LEADS + 8  # the pair's counts over its source's turns, then the turns since its last event
HABITS = BY_TURNS + len(DECAY_TURNS) + 1
IS_SOURCE = HABITS + 4
IS_LIVE = IS_SOURCE + 1
TYPED = IS_LIVE + 1  # with Layout.by_relation: the pair's counter for this relation, then the target's
POPULAR = TYPED + COUNTER

SLOT, TYPE, NODE_ROW, PAIR_ROW = range(4)
MARK_BLOCKS = 7
_DAY, _WEEK = 86_400, 7 * 86_400
_NEVER_TURNS = 8192


def target_features(layout: Layout) -> int:
    return POPULAR + COUNTER if layout.by_relation else TYPED


class Readings(NamedTuple):
    features: np.ndarray  # [readings, columns]
    links: np.ndarray  # [readings, 4]: the node's slot and type, and the tape rows of its and the pair's Z

    @classmethod
    def blank(cls, count: int, columns: int) -> "Readings":
        return cls(np.zeros((count, columns), np.float32), np.zeros((count, 4), np.int32))

    def take(self, rows: np.ndarray | slice) -> "Readings":
        return Readings(self.features[rows], self.links[rows])


def blank_marks(count: int, layout: Layout) -> np.ndarray:
    return np.zeros((count, MARK_BLOCKS, STATISTICS, layout.tracked_columns), np.float32)


@inlined
def value_before(records: Records, slot: int, time: int, column: int) -> float:
    return records.history[slot, version_before(records, slot, time), column]


@inlined
def known_or(graph: Graph, slot: int, time: int, otherwise: int) -> int:
    return slot if value_before(graph.nodes, slot, time, ALIVE) else otherwise


@inlined
def _read_node(nodes: Records, tape: Tape, slot: int, time: int, out: Readings, index: int) -> None:
    version = version_before(nodes, slot, time)
    read_counters(nodes, slot, version, time, DEGREE // COUNTER, out.features[index])
    out.features[index, DEGREE] = nodes.history[slot, version, DEGREE]
    out.features[index, ALIVE] = nodes.history[slot, version, ALIVE]
    out.links[index, SLOT] = slot
    out.links[index, NODE_ROW] = row_of(tape, nodes, slot, version, slot)


@inlined
def _read_counter(records: Records, slot: int, time: int, out: np.ndarray, column: int) -> None:
    read_counters(records, slot, version_before(records, slot, time), time, 1, out[column:])


@inner
def read_source(graph: Graph, tape: Tape, slot: int, time: int, now: int, out: Readings, index: int) -> int:
    """Read a node at `time` and the stream at `now`. A newcomer reads as ORIGIN; returns the slot read."""
    source = known_or(graph, slot, time, ORIGIN)
    _read_node(graph.nodes, tape, source, time, out, index)
    _read_counter(graph.nodes, STREAM, now, out.features[index], TRAFFIC)
    out.features[index, LIVE_NODES] = value_before(graph.nodes, STREAM, now, DEGREE)
    out.features[index, LIVE_EDGES] = value_before(graph.nodes, ORIGIN, now, DEGREE)
    out.links[index, TYPE] = graph.type[slot]
    return source


@inlined
def pair_or_blank(graph: Graph, source: int, target: int, relation: int) -> int:
    return max(find_pair(graph.pair_index, source, target, relation), 0)


@inner
def read_target(
    graph: Graph, tape: Tape, paths: Paths, source: int, slot: int, relation: int, time: int, now: int,
    out: Readings, index: int,
) -> None:  # fmt: skip
    """Read a target at `now`, and its past with the traced `source` at `time`. A newcomer reads as blank."""
    pairs, features, target = graph.pairs, out.features[index], known_or(graph, slot, now, STRANGER)
    _read_node(graph.nodes, tape, target, now, out, index)
    out.links[index, TYPE] = graph.type[target]
    pair = pair_or_blank(graph, source, target, NO_RELATION)
    _read_counter(pairs, pair, time, features, FORWARD)
    _read_counter(pairs, pair_or_blank(graph, target, source, NO_RELATION), time, features, REVERSE)
    read_paths(
        paths, source, target, graph.ring[target, version_before(graph.nodes, target, now)], features[PATHS:]
    )
    _read_leads(graph.nodes, source, time, features)
    _read_habits(graph, source, pair, time, features)
    if relation != NO_RELATION:
        pair = pair_or_blank(graph, source, target, relation)
    if len(features) > TYPED:
        _read_counter(pairs, pair, time, features, TYPED)
        _read_counter(pairs, pair_or_blank(graph, STREAM, target, relation), now, features, POPULAR)
    features[IS_SOURCE] = target == source
    features[IS_LIVE] = value_before(pairs, pair, time, LIVE)
    out.links[index, PAIR_ROW] = row_of(tape, pairs, pair, version_before(pairs, pair, time), ~pair)


@inlined
def _read_leads(nodes: Records, source: int, time: int, out: np.ndarray) -> None:
    """By how long one last event preceded another. Who spoke last is lost in the logarithms of their ages."""
    version = version_before(nodes, source, time)
    elapsed = np.float32(max(time - nodes.times[source, version], 0) / MICROSECONDS)
    forward, reverse = out[FORWARD + SINCE], out[REVERSE + SINCE]
    sent, received = out[SENT + SINCE], out[RECEIVED + SINCE]
    source_sent = nodes.history[source, version, SENT + SINCE] + elapsed
    source_received = nodes.history[source, version, RECEIVED + SINCE] + elapsed
    leads = (
        (forward, reverse), (reverse, forward), (forward, source_sent), (reverse, source_received),
        (source_sent, reverse), (reverse, sent), (forward, received), (forward, sent),
    )  # fmt: skip
    for column, (earlier, later) in enumerate(leads):
        # Shaved, so that two roundings of one moment give exactly 0.
        out[LEADS + column] = max(earlier * np.float32(1 - 1e-6) - later, np.float32(0))


@inlined
def _read_habits(graph: Graph, source: int, pair: int, time: int, out: np.ndarray) -> None:
    """The pair by its source's turns, and how near earlier events were to this time of day or week."""
    history = graph.pairs.history[pair, version_before(graph.pairs, pair, time)]
    passed = read_turns(history, value_before(graph.nodes, source, time, TURNS), out[BY_TURNS:])
    for column in range(BY_TURNS, HABITS - 1):
        out[column] *= 4  # so that fractions outlast the logarithm
    out[HABITS - 1] = min(passed, _NEVER_TURNS) if history[TOTAL] else _NEVER_TURNS
    for column, (counter, period) in enumerate(
        ((FORWARD, _DAY), (REVERSE, _DAY), (SENT, _DAY), (FORWARD, _WEEK))
    ):
        cycles = out[counter + SINCE] * np.float32(1 / period)
        out[HABITS + column] = 8 * (2 * (cycles - np.floor(cycles)) - 1) ** 2 if out[counter + TOTAL] else 2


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
        _read_marks(graph.nodes, target, SENT_MARKS, time, out[3])
        _read_marks(graph.nodes, target, RECEIVED_MARKS, time, out[4])
        _read_marks(graph.pairs, pair_or_blank(graph, source, target, relation), OWN_MARKS, time, out[5])
        _read_marks(graph.pairs, pair_or_blank(graph, target, source, relation), OWN_MARKS, time, out[6])
