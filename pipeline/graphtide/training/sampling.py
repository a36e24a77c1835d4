"""Negative samples (the paper's section 4.2), each weighted by the items that it stands for."""

from typing import NamedTuple

import numpy as np

from graphtide.compiled.kernels import inlined, inner, kernel, uniform
from graphtide.features.counters import ALIVE, DEGREE, LIVE
from graphtide.features.graph import FIRST_ENTITY, ORIGIN, OWN_MARKS, RING, STRANGER, STREAM, Graph
from graphtide.features.paths import END, RECENT_END, RING_END, Paths, entry_of, trace
from graphtide.features.readings import SLOT, Readings, approach_of, read_source, read_target
from graphtide.features.update_log import UpdateLog
from graphtide.state.admission import Events
from graphtide.state.updates import ADD_EDGE, INTERACTION
from graphtide.state.walk import Foresight, Observations, apply_and_read, read_before
from graphtide.tables.records import STATISTIC_NAMES, value_before, version_before

RIVALS = 40  # for each event with a partner: that partner, then any newcomer, then others
NODE_SAMPLES = 4  # for each event: newcomers, a node just seen, one lately seen, and any other
EDGE_SAMPLES = 8  # for each event, in a stream with lasting edges
_JUST_SEEN = 4
_RING_HEAD = 8
_RING_TAIL = 6
_RECENT = 8
_TWO_HOP = 6
_NEVER_CHOSEN = 2
_ATTEMPTS = 1024
_LAST_VALUE = STATISTIC_NAMES.index("latest")


class Negatives(NamedTuple):
    """A weight of 0 marks a sample that is padding."""

    rivals: Readings  # [events * RIVALS], targets for Observations.source
    rival_weights: np.ndarray
    times: np.ndarray  # [events, NODE_SAMPLES + 1]: when the nodes and then the edges are read
    nodes: Readings  # [events * NODE_SAMPLES]
    node_weights: np.ndarray
    edge_sources: Readings  # [events * edge samples]: live edges
    edge_targets: Readings
    edge_weights: np.ndarray
    edge_values: np.ndarray  # [events * edge samples, tracked columns]: their latest attributes
    edge_relations: np.ndarray
    draws: np.ndarray  # [1]: the random generator's state
    # All nodes, by when each was first a target. Rivals are drawn mostly from those that have been one.
    by_first_choice: np.ndarray
    place: np.ndarray  # [nodes]: each one's place in that order
    chosen_before: np.ndarray  # [all events]: how many had been a target before each


@kernel
def walk_and_sample(
    graph: Graph,
    log: UpdateLog,
    paths: Paths,
    events: Events,
    seen: Observations,
    negatives: Negatives,
    foresight: Foresight,
    node_count: int,
) -> None:
    """Walk as serving does, sampling on the way. `node_count` is how many slots were taken before."""
    for event in range(len(events.kind)):
        index = seen.row[event]
        first = events.offsets[event]
        end = events.offsets[event + 1]
        for position in range(first, end):
            node_count = max(node_count, events.slots[position] + 1)
        read_before(graph, log, paths, events, event, seen)
        if index >= 0:
            if end > first + 1 and events.kind[event] in (ADD_EDGE, INTERACTION):
                _sample_rivals(graph, log, paths, events, event, seen, negatives, node_count)
            _sample_nodes(graph, log, negatives, index, node_count)
            each = len(negatives.edge_weights) // len(negatives.times)
            for row in range(index * each, (index + 1) * each):
                _sample_edge(graph, log, paths, negatives, row, negatives.times[index, NODE_SAMPLES])
        apply_and_read(graph, log, paths, events, event, seen, foresight)


@inlined
def _draw(negatives: Negatives) -> float:
    negatives.draws[0] += 1
    return uniform(negatives.draws[0])


@inner
def _sample_rivals(
    graph: Graph,
    log: UpdateLog,
    paths: Paths,
    events: Events,
    event: int,
    seen: Observations,
    negatives: Negatives,
    node_count: int,
) -> None:
    index = seen.row[event]
    time = events.time[event]
    first = events.offsets[event]
    start = index * RIVALS
    end = (index + 1) * RIVALS
    slots = negatives.rivals.links[:, SLOT]
    weights = negatives.rival_weights
    partner = events.slots[first + 1 + int(_draw(negatives) * (events.offsets[event + 1] - first - 1))]
    slots[start] = partner
    weights[start] = 1
    weights[start + 1] = value_before(graph.nodes, partner, time, ALIVE)
    row = start + 2
    lower = 1
    ends = paths.ends
    for upper, quota in (
        (min(1 + _RING_HEAD, ends[RING_END]), _RING_HEAD),
        (ends[RING_END], _RING_TAIL),
        (ends[RECENT_END], _RECENT),
        (ends[END], _TWO_HOP),
    ):
        count = min(quota, upper - lower)
        offset = _draw(negatives)
        for taken in range(count):
            slot = paths.slots[lower + int((taken + offset) * (upper - lower) / count)]
            if slot != partner and value_before(graph.nodes, slot, time, ALIVE):
                slots[row] = slot
                weights[row] = (upper - lower) / count
                row += 1
        lower = upper
    # The rest of the graph, uniformly: a few that nobody has chosen, and then those that somebody has.
    chosen = negatives.chosen_before[event]
    for of_chosen in (False, True):
        stratum = chosen if of_chosen else node_count - FIRST_ENTITY
        first_drawn = row
        limit = end if of_chosen else row + _NEVER_CHOSEN
        attempts = 0
        while row < limit and attempts < min(_ATTEMPTS, 4 * stratum):
            attempts += 1
            drawn = int(_draw(negatives) * stratum)
            slot = negatives.by_first_choice[drawn] if of_chosen else FIRST_ENTITY + drawn
            is_rival = slot != partner and (negatives.place[slot] < chosen) == of_chosen
            if is_rival and not entry_of(paths, slot) and value_before(graph.nodes, slot, time, ALIVE):
                slots[row] = slot
                row += 1
        for rival in range(first_drawn, row):
            weights[rival] = stratum / attempts
    approach = approach_of(seen.source.links[index, SLOT], events.relation[event], time, time)
    for rival in range(start, row):
        read_target(graph, log, paths, approach, slots[rival], negatives.rivals, rival)


@inner
def _sample_nodes(graph: Graph, log: UpdateLog, negatives: Negatives, index: int, node_count: int) -> None:
    for sample in range(NODE_SAMPLES):
        time = negatives.times[index, sample]
        draw = _draw(negatives)
        slot = ORIGIN
        weight = 1
        recent = graph.ring[STREAM, version_before(graph.nodes, STREAM, time)]
        if sample == 1:
            slot = recent[int(draw * _JUST_SEEN)]
            weight = _JUST_SEEN
        elif sample == 2:
            slot = recent[_JUST_SEEN + int(draw * (RING - _JUST_SEEN))]
            weight = RING - _JUST_SEEN
        elif sample == 3:
            weight = node_count - FIRST_ENTITY
            slot = FIRST_ENTITY + int(draw * weight)
            for other in recent:
                slot = STRANGER if other == slot else slot
        if slot == ORIGIN or value_before(graph.nodes, slot, time, ALIVE):
            negatives.node_weights[index * NODE_SAMPLES + sample] = weight
            read_source(graph, log, slot, time, time, negatives.nodes, index * NODE_SAMPLES + sample)


@inner
def _sample_edge(
    graph: Graph, log: UpdateLog, paths: Paths, negatives: Negatives, index: int, time: int
) -> None:
    live_edges = value_before(graph.nodes, ORIGIN, time, DEGREE)
    for _ in range(_ATTEMPTS if live_edges else 0):
        pair = int(_draw(negatives) * graph.pair_index.filled[0])
        if value_before(graph.pairs, pair, time, LIVE):
            ends = graph.pair_index.ends[pair]
            relation = graph.pair_index.relation[pair]
            source = read_source(graph, log, ends[0], time, time, negatives.edge_sources, index)
            trace(graph, paths, source, time)
            approach = approach_of(source, relation, time, time)
            read_target(graph, log, paths, approach, ends[1], negatives.edge_targets, index)
            negatives.edge_weights[index] = live_edges
            negatives.edge_relations[index] = relation
            marks = graph.pairs.marks[pair, version_before(graph.pairs, pair, time), OWN_MARKS]
            for column in range(marks.shape[1]):
                negatives.edge_values[index, column] = marks[_LAST_VALUE, column]
            return
