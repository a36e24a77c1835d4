"""The engine's contracts, on a stream with every kind of event."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from graphtide.config.model_file import ModelError
from graphtide.config.options import Capacity, Outputs
from graphtide.engine import Engine
from graphtide.model import Model
from graphtide.state.eviction import GraphFull
from graphtide_schemas.codec import to_batch
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.records import GraphEvent, Interaction, Participant
from tests.support.graphs import (
    EVERYTHING,
    assert_same_predictions,
    assert_same_state,
    predictions_of,
    run,
    scrambled_model,
    unruly_records,
)

MANY = 4096
SMALL = Capacity(entities=400, pairs=1500, evidence=1000)


@pytest.fixture(scope="module")
def model():
    return scrambled_model()


@pytest.mark.parametrize(("size", "count"), [(1, 400), (7, 1500)])
def test_batch_sizes_agree_with_4096(model, size, count):
    records, engines = unruly_records(count), [Engine(model, EVERYTHING) for _ in range(2)]
    assert_same_predictions(
        predictions_of(engines[0], records, size), predictions_of(engines[1], records, 4096)
    )
    assert_same_state(engines[0].snapshot(), engines[1].snapshot())


@pytest.mark.parametrize("preset", ["full", "history", "embeddings", "paper"])
def test_later_events_change_no_earlier_prediction(preset):
    model, records = scrambled_model(preset), unruly_records(600)
    other = records[:300] + unruly_records(600, seed=1)[300:]
    first, second = (predictions_of(Engine(model, EVERYTHING), each) for each in (records, other))
    assert_same_predictions(first.slice(0, 300), second.slice(0, 300))
    assert not first["intensity"].slice(300).equals(second["intensity"].slice(300))


def test_an_intensity_knows_nothing_of_other_events_at_its_timestamp(model):
    records = unruly_records(300)
    time = records[-1].time + 5
    last = Interaction.between(Entity("host", "1"), Entity("host", "2"), time=time)
    crowd = [replace(record, time=time) for record in unruly_records(100, seed=2)]
    alone, crowded = (run(model, [*records, *between, last])[1][-1] for between in ([], [*crowd, last]))
    assert alone["intensity"] == pytest.approx(crowded["intensity"], rel=1e-4)
    assert alone["embeddings"] != crowded["embeddings"]


def test_a_restored_engine_continues_as_if_it_had_never_stopped(model):
    events = to_batch(unruly_records(2 * MANY + 300, people=3000))
    capacity, cut = Capacity(entities=2000, pairs=5000), MANY + 777
    whole, stopped = (Engine(model, EVERYTHING, capacity) for _ in range(2))
    expected = predictions_of(whole, events).slice(cut)
    stopped.replay(events.slice(0, cut))
    arrays = safetensors.numpy.load(safetensors.numpy.save(stopped.snapshot()))
    resumed = Engine.restore(Model.from_bytes(model.to_bytes()), arrays, EVERYTHING, capacity)
    assert_same_predictions(predictions_of(resumed, events.slice(cut), 999), expected)
    assert_same_state(resumed.snapshot(), whole.snapshot())
    assert whole.sizes()["evicted_entities"] > 0 and whole.sizes()["evicted_pairs"] > 0


def test_what_a_prediction_carries_changes_no_state(model):
    records = unruly_records(500)
    assert_same_state(
        *(run(model, records, outputs)[0].snapshot() for outputs in (EVERYTHING, Outputs(0, False)))
    )


def test_the_order_of_participants_after_the_anchor_changes_nothing(model):
    records = unruly_records(400)
    turned = [
        replace(record, participants=[record.participants[0], *record.participants[:0:-1]])
        if isinstance(record, Interaction)
        else record
        for record in records
    ]
    first, second = ([each["intensity"] for each in run(model, stream)[1]] for stream in (records, turned))
    assert first == pytest.approx(second, rel=1e-4)


@pytest.mark.parametrize(
    "impossible",
    [
        GraphEvent(Kind.ADD_NODE, "a"),
        GraphEvent(Kind.DELETE_NODE, "z"),
        GraphEvent(Kind.UPDATE_NODE, "z"),
        GraphEvent(Kind.ADD_EDGE, "a", "b"),
        GraphEvent(Kind.DELETE_EDGE, "b", "a"),
        GraphEvent(Kind.UPDATE_EDGE, "a", "b", "owns"),
    ],
)
def test_an_impossible_event_gets_intensity_zero_a_flag_and_no_change(model, impossible):
    records = [GraphEvent(Kind.ADD_EDGE, "a", "b", time=1), GraphEvent(Kind.ADD_NODE, "a", time=2)]
    engine, predictions = run(model, [*records, replace(impossible, time=3)])
    assert [("impossible" in each["flags"], each["intensity"] > 0) for each in predictions] == [
        (False, True), (False, True), (True, False)
    ]  # fmt: skip
    assert (engine.sizes()["entities"], engine.sizes()["live_edges"]) == (2, 1)


def test_new_types_relations_attributes_and_crowds_are_welcome(model):
    crowd = [Participant("guest", "alien", str(number)) for number in range(1000)]
    event = Interaction("abduction", crowd, {"size": 1e38, "mood": "odd", "tag": "new"}, time=0)
    first, second = run(model, [*unruly_records(50), event, replace(event, time=1)])[1][-2:]
    assert "unknown_entity" in first["flags"] and "unknown_entity" not in second["flags"]
    assert 0 < second["intensity"] < np.inf and 0 <= second["anomaly"] < 1
    assert np.isfinite(second["embeddings"]).all()


def test_memory_stays_flat_over_ever_new_ids_and_live_edges_survive(model):
    engine, sizes = Engine(model, capacity=SMALL), []
    engine.replay(to_batch([GraphEvent(Kind.ADD_EDGE, "old", "older", "owns", time=0)]))
    for first in range(1, 4 * MANY, MANY):
        numbers = range(first, first + MANY)
        engine.replay(to_batch([Interaction.between(f"a{n}", f"b{n}", f"r{n}", time=n) for n in numbers]))
        sizes.append(engine.sizes())
    assert all(each["entities"] <= SMALL.entities and each["pairs"] <= SMALL.pairs for each in sizes)
    assert max(each["bytes"] for each in sizes) < 1.15 * sizes[0]["bytes"]
    assert len(engine.state.relations) < SMALL.pairs
    assert sizes[-1]["entities"] + sizes[-1]["evicted_entities"] == 2 + 8 * MANY
    deleted = predictions_of(engine, [GraphEvent(Kind.DELETE_EDGE, "old", "older", "owns", time=10**5)])
    assert "impossible" not in deleted["flags"][0].as_py()


def test_a_graph_full_of_live_edges_stops_and_says_so(model):
    edges = [GraphEvent(Kind.ADD_EDGE, f"a{n}", f"b{n}", time=n) for n in range(MANY)]
    with pytest.raises(GraphFull, match=r"capacity\.entities"):
        Engine(model, capacity=SMALL).replay(to_batch(edges))


def test_the_cap_holds_after_every_event_however_large(model):
    engine = Engine(model, capacity=Capacity(entities=1000))
    crowds = [[Participant("guest", "user", f"{time}-{n}") for n in range(900)] for time in range(40)]
    events = to_batch([Interaction("", crowd, time=time) for time, crowd in enumerate(crowds)])
    engine.replay(events)
    assert engine.state.nodes.room < 4000
    for row in range(len(events)):
        engine.replay(events.slice(row, 1))
        assert 800 < engine.sizes()["entities"] <= 1000


def test_a_model_without_training_flags_its_predictions():
    assert all("warming_up" in each["flags"] for each in run(Model.untrained(), unruly_records(50))[1])


def test_a_damaged_model_file_is_named(model, tmp_path):
    (path := tmp_path / "cut.model").write_bytes(model.to_bytes()[:5000])
    with pytest.raises(ModelError, match=r"cut\.model is not a graphtide model"):
        Model.load(path)


def test_next_partners_for_an_added_edge_leave_out_the_edges_that_exist(model):
    edges = [GraphEvent(Kind.ADD_EDGE, "hub", str(number), time=number) for number in range(200)]
    engine = run(model, [*edges[:-1], Interaction.between("3", "free", time=198)])[0]
    (partners,) = predictions_of(engine, edges[-1:])["next_partners"].to_pylist()
    assert [partner["id"] for partner in partners] == ["free"]
