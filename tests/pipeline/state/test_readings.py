"""The compiled graph against a plain one made of dictionaries and lists."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

from graphtide.engine import Engine
from graphtide.features import readings
from graphtide.features.counters import ALIVE, ATTRACTED, DECAY_TURNS, DEGREE, RECEIVED, SENT
from graphtide.features.paths import SEQUELS, Paths
from graphtide.features.update_log import UpdateLog
from graphtide.state.admission import admit
from graphtide.state.state import Reader, State
from graphtide.state.walk import Foresight, Observations, walk, walk_through
from graphtide.tables.records import COUNTER, DECAY_SECONDS, NEVER, TOTAL
from graphtide_schemas.codec import to_batch
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.records import GraphEvent, Interaction
from tests.support.graphs import predictions_of, scrambled_model, unruly_records


class PlainGraph:
    def __init__(self):
        self.nodes, self.declared, self.edges = set(), set(), set()
        self.times = defaultdict(list)  # by (source, target), with None for anyone

    def apply(self, record):
        """Returns whether the event was possible."""
        kind, (source, *targets) = getattr(record, "kind", Kind.INTERACTION), ends_of(record)
        edge = (source, *targets, getattr(record, "relation", None))
        impossible = {
            Kind.ADD_NODE: source in self.declared,
            Kind.DELETE_NODE: source not in self.nodes,
            Kind.UPDATE_NODE: source not in self.nodes,
            Kind.ADD_EDGE: edge in self.edges,
            Kind.DELETE_EDGE: edge not in self.edges,
            Kind.UPDATE_EDGE: edge not in self.edges,
        }
        if impossible.get(kind):
            return False
        self.nodes |= {source, *targets}
        self.declared |= {source} if kind == Kind.ADD_NODE else set()
        self.edges ^= {edge} if kind in (Kind.ADD_EDGE, Kind.DELETE_EDGE) else set()
        keys = [(source, target) for target in targets]
        if "NODE" not in kind.name and kind != Kind.DELETE_EDGE:
            keys += [(source, None), *((None, target) for target in targets)]
        for key in keys:
            self.times[key].append(record.time)
        if kind == Kind.DELETE_NODE:
            self.nodes.remove(source)
            self.declared.discard(source)
            self.edges = {edge for edge in self.edges if source not in edge}
            self.times = defaultdict(
                list, {key: each for key, each in self.times.items() if source not in key}
            )
        return True

    def counter(self, key, now):
        times = self.times[key]
        counts = [sum(math.exp((time - now) / scale) for time in times) for scale in DECAY_SECONDS]
        return [*counts, len(times), now - times[-1] if times else NEVER]

    def degree(self, node):
        return sum(edge[:2].count(node) for edge in self.edges)


def ends_of(record):
    if isinstance(record, Interaction):
        return [Entity(each.type, each.id) for each in record.participants]
    return [record.source, *filter(None, [record.target])]


def observe(records):
    design = scrambled_model().design
    state = State(Reader(design.layout))
    events = admit(state, to_batch(records)).events
    seen = Observations.blank(events, np.ones(len(records), bool), design.layout, False)
    walk(
        state.graph,
        UpdateLog.with_room(len(events.slots), seen.linked_rows),
        Paths.empty(),
        events,
        seen,
        design.foresight,
    )
    return seen


@pytest.mark.parametrize("seed", range(3))
def test_each_event_reads_the_graph_as_it_was_strictly_before_its_time(seed):
    records = unruly_records(600, seed, people=12)
    seen, plain, applied, checked = observe(records), PlainGraph(), 0, 0
    for index, record in enumerate(records):
        while records[applied].time < record.time:
            assert plain.apply(records[applied]) == seen.possible[applied]
            applied += 1
        ends = ends_of(record)
        if len(ends) != 2 or not plain.nodes.issuperset(ends):
            continue
        source, target = seen.source.features[index], seen.targets.features[seen.offsets[index]]
        for found, column, key in [
            (source, SENT, (ends[0], None)),
            (target, RECEIVED, (None, ends[1])),
            (target, readings.FORWARD, tuple(ends)),
            (target, readings.REVERSE, tuple(ends[::-1])),
        ]:
            assert found[column : column + COUNTER] == pytest.approx(
                plain.counter(key, record.time), rel=1e-3, abs=1e-5
            )
        assert [source[DEGREE], target[DEGREE], target[ALIVE]] == [*map(plain.degree, ends), 1]
        assert [source[readings.LIVE_NODES], source[readings.LIVE_EDGES]] == [
            len(plain.nodes),
            len(plain.edges),
        ]
        checked += 1
    assert checked > 200


def test_paths_count_common_neighbours_and_three_hops():
    pairs = ["ab", "ac", "bd", "cd", "ce", "df", "ad", "af"]
    records = [Interaction.between(*pair, time=min(index, 6)) for index, pair in enumerate(pairs)]
    to_d, to_f = observe(records).targets.features[6:8, readings.PATHS : readings.LEADS]
    adamic_adar = 1 / math.log(2 + 2) + 1 / math.log(2 + 3)  # through b and c, by their degrees
    assert to_d[0] == pytest.approx(4 * adamic_adar)
    assert (to_f[0], to_f[4]) == (0, pytest.approx(adamic_adar))


def test_deleting_a_hub_deletes_its_edges_and_frees_its_state():
    engine = Engine(scrambled_model())
    spokes = [GraphEvent(Kind.ADD_EDGE, "hub", str(spoke), time=spoke) for spoke in range(500)]
    predictions_of(engine, [*spokes, GraphEvent(Kind.DELETE_NODE, "hub", time=600)])
    assert (engine.sizes()["entities"], engine.sizes()["live_edges"]) == (500, 0)
    again = predictions_of(engine, [GraphEvent(Kind.ADD_EDGE, "hub", "7", time=700)])
    assert again["flags"].to_pylist() == [["unknown_entity"]]


def last_target(pairs, times):
    records = [Interaction.between(*pair, time=time) for pair, time in zip(pairs, times, strict=True)]
    return observe(records).targets.features[len(records) - 1]


@pytest.mark.parametrize("pace", [1, 5000])
def test_a_pair_is_counted_in_its_sources_turns_whatever_the_pace(pace):
    pairs, turns = ["ab", "ab", "ac", "ab", "xb", "ac", "ad", "ab"], [1, 1, 1, 2, 3, 4, 5, 6]
    *counts, passed = last_target(pairs, [pace * turn for turn in turns])[readings.BY_TURNS : readings.CYCLES]
    assert passed == 2
    assert counts == pytest.approx(
        [4 * (math.exp(-3 / scale) + math.exp(-2 / scale)) for scale in DECAY_TURNS]
    )


def test_a_target_counts_the_sources_that_it_has_attracted():
    target = last_target(["ab", "ab", "cb", "bd", "eb"], range(5))
    assert (target[ATTRACTED + TOTAL], target[RECEIVED + TOTAL]) == (2, 3)


def test_sequels_are_whom_others_met_around_the_sources_latest_counterpart():
    others = ["xp", "xw", "xq", "xr", "yw", "yq", "aw"]
    sequels = slice(readings.LEADS - SEQUELS, readings.LEADS)
    found = {end: last_target([*others, "a" + end], range(8))[sequels].tolist() for end in "pqr"}
    assert found == {"p": [0, 4, 0, 0], "q": [8, 0, 0, 0], "r": [1, 0, 0, 0]}


@pytest.mark.parametrize(("days", "of_day", "of_week"), [(7, 8, 8), (3.5, 0, 0), (1.75, 2, 2)])
def test_habits_peak_at_whole_days_and_weeks(days, of_day, of_week):
    times = [*(step * days * 86_400 / 200 for step in range(201))]  # small steps, which the clock follows
    habits = last_target(["ab", "bc", *["xy"] * 199, "ab"], [0, *times])[readings.CYCLES : readings.IS_SOURCE]
    assert habits == pytest.approx([of_day, 2, of_day, of_week], abs=1e-4)


@pytest.mark.parametrize(
    ("then", "attended"),
    [
        ([], "c"),
        ([GraphEvent(Kind.ADD_EDGE, "b", "a")], "bc"),
        ([Interaction.between("b", "a")], "bc"),
        ([GraphEvent(kind, "a", "c", "owns") for kind in (Kind.ADD_EDGE, Kind.DELETE_EDGE)], "c"),
        ([GraphEvent(Kind.DELETE_EDGE, "a", "c")], ""),
    ],
)
def test_a_node_stops_attending_to_a_neighbour_when_their_last_edge_is_deleted(then, attended):
    edges = [GraphEvent(Kind.ADD_EDGE, "a", end) for end in "bc"] + [GraphEvent(Kind.DELETE_EDGE, "a", "b")]
    engine = Engine(scrambled_model())
    engine.replay(to_batch([replace(record, time=time) for time, record in enumerate(edges + then)]))
    state = engine.state
    admitted = admit(state, to_batch([GraphEvent(Kind.UPDATE_NODE, "a", time=9)]))
    log = walk_through(
        state, Paths.empty(), admitted, Observations.nothing(admitted.events, state.layout), Foresight(1, 1)
    )
    (reads,) = log.reads
    assert "".join(state.entity_at(log.owners[row]).id for row in reads[1:] if row) == attended


def test_an_edges_age_counts_from_when_it_was_last_added():
    kinds = [
        Kind.ADD_EDGE,
        Kind.DELETE_EDGE,
        Kind.ADD_EDGE,
        Kind.UPDATE_EDGE,
        Kind.UPDATE_EDGE,
        Kind.DELETE_EDGE,
    ]
    seen = observe([GraphEvent(kind, "a", "b", "owns", time=10 * step) for step, kind in enumerate(kinds)])
    column = readings.target_features(scrambled_model().design.layout).index("edge_age")
    assert seen.targets.features[:6, column].tolist() == [0, 10, 0, 10, 20, 30]
