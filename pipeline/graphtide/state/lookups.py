"""Readings of the graph as it stands, for questions. They change nothing."""

from typing import NamedTuple

import numpy as np

from graphtide.compiled.kernels import kernel
from graphtide.features.counters import ALIVE
from graphtide.features.graph import STRANGER, Graph
from graphtide.features.paths import END, Paths, trace
from graphtide.features.readings import (
    SOURCE_FEATURES,
    Readings,
    approach_of,
    blank_marks,
    link_count,
    read_marks,
    read_source,
    read_target,
    target_features,
)
from graphtide.features.update_log import UpdateLog, abandon
from graphtide.state.state import State
from graphtide.tables.records import LATEST, STATE

_THIRD_HOPS = 64
_BLANK_ROW = np.zeros((1, STATE), np.float32)


class Asked(NamedTuple):
    """Sources with any number of targets: source i has targets[offsets[i] : offsets[i + 1]]."""

    sources: np.ndarray
    relations: np.ndarray
    times: np.ndarray  # when each source acts
    nows: np.ndarray  # when the rest of the graph is read
    offsets: np.ndarray
    targets: np.ndarray


class Found(NamedTuple):
    sources: Readings
    targets: Readings
    marks: np.ndarray
    table: np.ndarray  # the embeddings that the readings link to


def look_up(state: State, paths: Paths, asked: Asked) -> Found:
    layout = state.layout
    graph = state.graph
    sources = Readings.blank(len(asked.sources), SOURCE_FEATURES, link_count(layout))
    targets = Readings.blank(len(asked.targets), target_features(layout), link_count(layout))
    marks = blank_marks(len(asked.sources), layout)
    log = UpdateLog.with_room(0, sources.linked_rows + targets.linked_rows)
    _read(
        graph, log, paths, Asked(*(np.array(column, np.int64) for column in asked)), sources, targets, marks
    )
    log = log.trimmed()
    abandon(graph, log)
    return Found(sources, targets, marks, np.concatenate([_BLANK_ROW, log.loaded]))


@kernel
def _read(
    graph: Graph,
    log: UpdateLog,
    paths: Paths,
    asked: Asked,
    sources: Readings,
    targets: Readings,
    marks: np.ndarray,
) -> None:
    traced = (-1, -1)
    for index in range(len(asked.sources)):
        time = asked.times[index]
        now = asked.nows[index]
        relation = asked.relations[index]
        target = STRANGER
        source = read_source(graph, log, asked.sources[index], time, now, sources, index)
        for row in range(asked.offsets[index], asked.offsets[index + 1]):
            if traced != (source, now):
                trace(graph, paths, source, now)
                traced = source, now
            target = asked.targets[row]
            read_target(graph, log, paths, approach_of(source, relation, time, now), target, targets, row)
        read_marks(graph, source, target, relation, time, marks[index])


@kernel
def _trace(graph: Graph, paths: Paths, source: int, now: int) -> None:
    trace(graph, paths, source, now)


def search_partners(state: State, paths: Paths, source: int, now: int) -> np.ndarray:
    """At most 7,000 live nodes: within two hops, three along the best paths, or lately chosen by anyone."""
    graph = state.graph
    _trace(graph, paths, source, now)
    near = paths.slots[: paths.ends[END]]
    best = near[np.argsort(-paths.weights[: len(near), 1], kind="stable")[:_THIRD_HOPS]]
    found = np.unique(np.concatenate([near, graph.ring[best, LATEST].ravel(), graph.active, graph.popular]))
    return found[graph.nodes.history[found, LATEST, ALIVE] > 0]
