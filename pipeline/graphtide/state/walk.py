"""The one sequential pass over a batch: read each event's past, apply it, and read what it leaves."""

from typing import NamedTuple

import numpy as np

from graphtide.compiled.kernels import inlined, inner, kernel
from graphtide.features.counters import EVENTS, OWN
from graphtide.features.graph import NO_RELATION, ORIGIN, RING, STRANGER, STREAM, Graph
from graphtide.features.layout import Layout
from graphtide.features.paths import Paths, trace
from graphtide.features.readings import (
    SOURCE_FEATURES,
    Readings,
    approach_of,
    blank_marks,
    candidate_link_count,
    link_count,
    read_marks,
    read_source,
    read_target,
    target_features,
)
from graphtide.features.shortlist import NO_SCREEN, Chooser, Screen, fill_shortlist
from graphtide.features.update_log import UpdateLog, abandon
from graphtide.state.admission import Admitted, Events, settle
from graphtide.state.state import State
from graphtide.state.updates import ADD_EDGE, ADD_NODE, INTERACTION, apply_event, is_possible
from graphtide.tables.pairs import find_pair
from graphtide.tables.records import LATEST, SINCE, TOTAL

_ACQUAINTED = 4  # meetings, for two whose pair another shard keeps, but who have met


class Foresight(NamedTuple):
    """When forecasts are read, in microseconds after the event."""

    resolution: int  # the graph and the wait: at the next possible timestamp
    typical_wait: int  # the source's side of its next partners: when it is likely to act again


class Observations(NamedTuple):
    """What a walk read, for each event that was asked for."""

    row: np.ndarray  # [all events]: its row here, or -1
    offsets: np.ndarray  # [events + 1], into `targets`
    possible: np.ndarray  # Events.possible
    created: np.ndarray  # [all events]: brought a new node
    age: np.ndarray  # [events]: seconds since the stream began
    source: Readings  # before the event
    targets: Readings  # before it: one for each participant after the anchor, then a spare
    marks: np.ndarray  # before it
    meetings: np.ndarray  # [Events.slots]: each one's events with its anchor, in arrival order, with this
    after: Readings  # the source after it, if asked for
    later: Readings  # the source when it next acts, if there are candidates
    candidates: Readings  # [events * shortlist]; a slot of STRANGER is padding
    screen: Screen  # picks them

    @classmethod
    def blank(
        cls, events: Events, wanted: np.ndarray, layout: Layout, after: bool, screen: Screen | None = None
    ) -> "Observations":
        partners = (events.offsets[1:] - events.offsets[:-1] - 1)[wanted]
        count = len(partners)
        columns = target_features(layout)
        links = link_count(layout)
        shortlist = len(screen.shortlist.members) if screen else 0
        offsets = np.zeros(count + 1, np.int64)
        partners.cumsum(out=offsets[1:])
        return cls(
            row=np.where(wanted, wanted.cumsum() - 1, -1),
            offsets=offsets,
            possible=events.possible,
            created=np.zeros(len(wanted), bool),
            age=np.zeros(count, np.float32),
            source=Readings.blank(count, SOURCE_FEATURES, links),
            targets=Readings.blank(offsets[-1] + 1, columns, links),
            marks=blank_marks(count, layout),
            meetings=np.empty(len(events.slots), np.float32),
            after=Readings.blank(count * after, SOURCE_FEATURES, links),
            later=Readings.blank(count * (shortlist > 0), SOURCE_FEATURES, candidate_link_count(layout)),
            candidates=Readings.blank(count * shortlist, columns, candidate_link_count(layout)),
            screen=screen or NO_SCREEN,
        )

    @classmethod
    def nothing(cls, events: Events, layout: Layout) -> "Observations":
        return cls.blank(events, np.zeros(len(events.kind), bool), layout, False)

    @property
    def linked_rows(self) -> int:
        return sum(part.linked_rows for part in self if isinstance(part, Readings))


def walk_through(
    state: State, paths: Paths, admitted: Admitted, seen: Observations, foresight: Foresight
) -> UpdateLog:
    """Applies admitted rows. The caller works out the embeddings that the log calls for, and stores them."""
    log = UpdateLog.with_room(len(admitted.events.slots), seen.linked_rows)
    walk(state.graph, log, paths, admitted.events, seen, foresight)
    settle(state, admitted)
    return log.trimmed()


def walk_without_embeddings(state: State, paths: Paths, admitted: Admitted, seen: Observations) -> None:
    """Applies admitted rows for a reader that has no event model."""
    abandon(state.graph, walk_through(state, paths, admitted, seen, Foresight(0, 0)))


@kernel
def walk(
    graph: Graph, log: UpdateLog, paths: Paths, events: Events, seen: Observations, foresight: Foresight
) -> None:
    for event in range(len(events.kind)):
        read_before(graph, log, paths, events, event, seen)
        apply_and_read(graph, log, paths, events, event, seen, foresight)


@inlined
def read_before(
    graph: Graph, log: UpdateLog, paths: Paths, events: Events, event: int, seen: Observations
) -> None:
    """Leaves `paths` traced for the event's source, if it has partners."""
    index = seen.row[event]
    first = events.offsets[event]
    if index < 0:
        return
    time = events.time[event]
    relation = events.relation[event]
    target = STRANGER
    anchor = ORIGIN if events.kind[event] == ADD_NODE else events.slots[first]
    source = read_source(graph, log, anchor, time, time, seen.source, index)
    partners = events.offsets[event + 1] - first - 1
    if partners:
        trace(graph, paths, source, time)
    for partner in range(partners):
        target = events.slots[first + 1 + partner]
        row = seen.offsets[index] + partner
        read_target(
            graph,
            log,
            paths,
            approach_of(source, relation, time, time),
            target,
            seen.targets,
            row,
        )
    read_marks(graph, source, target, relation, time, seen.marks[index])


@inlined
def apply_and_read(
    graph: Graph,
    log: UpdateLog,
    paths: Paths,
    events: Events,
    event: int,
    seen: Observations,
    foresight: Foresight,
) -> None:
    index = seen.row[event]
    first = events.offsets[event]
    time = events.time[event]
    _read_meetings(graph, events, event, seen.meetings)
    seen.possible[event] = is_possible(graph, events, event)
    if seen.possible[event]:
        seen.created[event] = apply_event(graph, log, events, event)
    if index < 0:
        return
    anchor = events.slots[first]
    now = time + foresight.resolution
    seen.age[index] = graph.nodes.history[STREAM, LATEST, OWN + SINCE]
    if len(seen.after.links):
        read_source(
            graph, log, ORIGIN if events.kind[event] == ADD_NODE else anchor, now, now, seen.after, index
        )
    if len(seen.later.links) and events.kind[event] in (ADD_EDGE, INTERACTION):
        _read_shortlist(graph, log, paths, events, event, seen, time + foresight.typical_wait, now)


@inlined
def _read_meetings(graph: Graph, events: Events, event: int, out: np.ndarray) -> None:
    anchor = events.slots[events.offsets[event]]
    for position in range(events.offsets[event] + 1, events.offsets[event + 1]):
        partner = events.slots[position]
        pair = find_pair(graph.pair_index, anchor, partner, NO_RELATION)
        out[position] = graph.pairs.history[pair, LATEST, EVENTS + TOTAL] + 1
        for neighbour in graph.ring[anchor, LATEST, : RING * events.overheard[event]]:
            if neighbour == partner:
                out[position] = _ACQUAINTED


@inner
def _read_shortlist(
    graph: Graph,
    log: UpdateLog,
    paths: Paths,
    events: Events,
    event: int,
    seen: Observations,
    time: int,
    now: int,
) -> None:
    index = seen.row[event]
    relation = events.relation[event]
    screen = seen.screen
    source = read_source(graph, log, events.slots[events.offsets[event]], time, now, seen.later, index)
    trace(graph, paths, source, now)
    adds_edge = events.kind[event] == ADD_EDGE
    fill_shortlist(
        graph, paths, screen, Chooser(source, relation, screen.relation_codes[event], adds_edge, time, now)
    )
    approach = approach_of(source, relation, time, now)
    for row, slot in enumerate(screen.shortlist.members, index * len(screen.shortlist.members)):
        if slot != STRANGER:
            read_target(graph, log, paths, approach, slot, seen.candidates, row)
