import random
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch

from graphtide.beliefs import BeliefEngine, untrained
from graphtide.config.ontology import Ontology
from graphtide.config.options import Capacity
from graphtide.engine import Engine
from graphtide.model import Model
from graphtide_schemas.codec import to_batch
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.queries import Query, Question
from graphtide_schemas.records import GraphEvent, Interaction, Label, Participant
from tests.support.beliefs import (
    ONTOLOGY,
    ask,
    assert_same_state,
    beliefs_of,
    chance,
    engine_after,
    labelled_records,
    meeting,
    numbers,
    options,
    scrambled_model,
    stored,
    user,
    whole_engine,
)

RECORDS = labelled_records(400, seed=1)
EVENTS = to_batch(RECORDS)


@pytest.fixture(scope="module")
def model():
    return scrambled_model()


@pytest.mark.parametrize(
    ("preset", "time", "entities"),
    [
        ("full", "markov", 10_000),
        ("full", "lookback", 10_000),
        ("paper", "markov", 10_000),
        ("full", "markov", 32),
    ],
)
def test_batch_sizes_agree(preset, time, entities):
    with options(time=time):
        model = scrambled_model(preset)
    engines = {
        size: BeliefEngine(model, Capacity(entities=entities, transients=entities // 2))
        for size in (1, 7, 4096)
    }
    beliefs = {size: beliefs_of(engine, EVENTS[:200], size) for size, engine in engines.items()}
    assert numbers(beliefs[1]).std() > 0.05
    assert (engines[1].state.sizes()["evicted_entities"] > 0) == (entities == 32)
    for size in (7, 4096):
        assert beliefs[size].flatten().field("id").equals(beliefs[1].flatten().field("id"))
        np.testing.assert_allclose(numbers(beliefs[size]), numbers(beliefs[1]), rtol=1e-4, atol=1e-5)
        assert_same_state(stored(engines[size]), stored(engines[1]), 1e-4)


def test_later_events_and_labels_change_no_earlier_belief(model):
    other = to_batch(RECORDS[:250] + labelled_records(150, seed=2))
    earlier = sum(not isinstance(each, Label) for each in RECORDS[:250])
    first, second = (BeliefEngine(model).process(events)[:earlier] for events in (EVENTS, other))
    np.testing.assert_allclose(numbers(first), numbers(second), rtol=1e-4, atol=1e-6)


def test_a_restored_engine_continues_exactly(model):
    capacity = Capacity(entities=40, transients=16)
    running = whole_engine(model, capacity=capacity)
    running.replay(EVENTS[:200])
    arrays = safetensors.numpy.load(safetensors.numpy.save(running.snapshot()))
    restored = Engine.restore(running.model, arrays, capacity=capacity)
    assert restored.process(EVENTS[200:]).equals(running.process(EVENTS[200:]))
    assert_same_state(restored.snapshot(), running.snapshot())


def test_an_empty_engine_restores_and_takes_an_empty_batch(model):
    empty = whole_engine(model)
    restored = Engine.restore(empty.model, empty.snapshot())
    assert len(restored.process(EVENTS[:0])) == 0
    assert restored.process(EVENTS).equals(empty.process(EVENTS))


def test_replay_and_queries_leave_the_state_that_processing_does(model):
    processed, replayed = BeliefEngine(model), engine_after(model, RECORDS)
    processed.process(EVENTS)
    asked = [*map(user, range(0, 30, 3)), Entity("host", "1"), Entity("ticket", "3")]
    assert sum(bool(ask(replayed, entity).causes) for entity in asked) > 8
    ask(replayed, user("stranger"))
    assert_same_state(stored(processed), stored(replayed))


def test_a_query_repeats_the_belief_of_the_last_prediction(model):
    engine = engine_after(model, RECORDS)
    last = meeting(RECORDS[-1].time, user(0), Entity("host", "1"), Entity("ticket", "last"))
    beliefs = engine.process(to_batch([last])).to_pylist()[0]
    assert [each["target"] for each in beliefs] == ["team", "load", "verdict"]
    for belief in beliefs:
        answer = ask(engine, Entity(belief["type"], belief["id"]))
        assert answer.value == pytest.approx(belief["value"], rel=1e-4)
        assert [each.name for each in answer.ranked[:1]] == ([belief["label"]] if belief["label"] else [])


def test_the_order_of_participants_in_one_role_does_not_matter(model):
    draw = random.Random(0)
    shuffled = [
        replace(each, participants=draw.sample(each.participants, len(each.participants)))
        if isinstance(each, Interaction)
        else each
        for each in RECORDS
    ]
    found = []
    for records in (RECORDS, shuffled):
        rows = BeliefEngine(model).process(to_batch(records)).to_pylist()
        found.append(
            [each["value"] for row in rows for each in sorted(row, key=lambda x: (x["type"], x["id"]))]
        )
    np.testing.assert_allclose(*found, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("size", [1, 1000])
def test_an_interaction_of_any_size_makes_few_links(model, size):
    engine = BeliefEngine(model)
    beliefs = engine.process(to_batch([meeting(0, *map(user, range(size)))]))
    assert len(beliefs[0]) == size and np.isfinite(numbers(beliefs)).all()
    assert engine.view.lasting.degree.max() == min(size - 1, 8)


def test_new_types_relations_and_attributes_still_carry_labels(model):
    parties = [
        Participant("pilot", *user("a")),
        Participant("crew", *user("b")),
        Participant("craft", "ship", "1"),
    ]
    flight = Interaction("flight", parties, {"colour": "mauve", "size": "large", "place": [1.0]}, time=1)
    plain = engine_after(model, [flight])
    labelled = engine_after(model, [flight, Label(user("b"), "team", "red", time=2)])
    assert chance(labelled, user("a"), "red") > chance(plain, user("a"), "red") + 0.1


def test_missing_attributes_are_carried_forward(model):
    added = GraphEvent(Kind.ADD_NODE, user(1), attributes={"size": 9.0, "tag": "a"}, time=0)
    updates = ({"tag": "b"}, {"tag": "b", "size": 9.0}, {"tag": "b", "size": 1.0})
    partial, whole, other = (
        ask(
            engine_after(model, [added, GraphEvent(Kind.UPDATE_NODE, user(1), attributes=each, time=5)]),
            user(1),
        )
        for each in updates
    )
    assert partial.value == whole.value != other.value


def test_a_deleted_entity_starts_again_with_no_past(model):
    end = RECORDS[-1].time
    back = meeting(end, user(0), user("new"))
    engine = engine_after(model, [*RECORDS, GraphEvent(Kind.DELETE_NODE, user(0), time=end)])
    assert "unknown_entity" in ask(engine, user(0)).flags
    fresh = engine_after(model, [GraphEvent(Kind.ADD_NODE, user("other"), time=end)])
    np.testing.assert_allclose(
        *(numbers(each.process(to_batch([back]))) for each in (engine, fresh)), rtol=1e-5
    )


def test_one_far_future_timestamp_does_not_age_anyone(model):
    stray = [meeting(time, user(0), user(3)) for time in (RECORDS[199].time, 4e9)]
    first, second = (engine_after(model, [*RECORDS[:200], each]).process(EVENTS[200:]) for each in stray)
    np.testing.assert_allclose(numbers(first), numbers(second), rtol=1e-4, atol=1e-6)


def test_memory_stays_under_the_cap_and_keeps_the_active(model):
    engine = BeliefEngine(model, Capacity(entities=200))
    for first in range(0, 3000, 500):
        engine.replay(
            to_batch([meeting(each, user("hub"), user(each)) for each in range(first, first + 500)])
        )
        assert 150 <= engine.state.sizes()["entities"] <= 200
    assert engine.state.sizes()["evicted_entities"] == 3001 - engine.state.sizes()["entities"]
    known = ["unknown_entity" not in ask(engine, user(each)).flags for each in ("hub", 2999, 0)]
    assert known == [True, True, False]


@pytest.mark.parametrize("preset", ["full", "paper"])
def test_states_follow_the_equations_one_event_at_a_time(preset):
    model, draw = scrambled_model(preset), random.Random(0)
    layout, hops = model.layout, range(model.layout.hops)
    seat = layout.seats.index(("", "guest", "user"))
    crowds = [draw.sample(range(6), draw.choice([1, 2, 4])) for _ in range(30)]
    engine = engine_after(model, [meeting(60 * at, *map(user, crowd)) for at, crowd in enumerate(crowds)])
    states, last = torch.zeros(len(hops), 6, layout.width), {}
    for at, crowd in enumerate(crowds):
        before, angle, size = states[:, crowd].clone(), 2 * np.pi * 60 * at / 86_400, len(crowd)
        environment = [0] * len(model.framer.columns) + [np.sin(angle), np.cos(angle), np.log1p(size)]
        elapsed = torch.tensor([60.0 * (at - last.get(each, at)) for each in crowd])
        for hop in hops:
            earlier = [before[0]] * hop
            if preset == "paper":  # Eq. 4: a place for each interaction type
                assert model.rules.lanes > 1
                earlier = [
                    before[0] * int(lane == model.rules.lane[seat]) for lane in range(model.rules.lanes)
                ]
            messages = model.space[f"{hop}/{model.seat_relation[seat]}"](  # Eq. 11
                torch.cat([torch.zeros(size, layout.width), *earlier], 1),
                torch.zeros(size, model.rules.columns[-1]),
                torch.full((size,), model.seat_role[seat]),
                torch.zeros(size, dtype=torch.int64),
                torch.tensor([environment], dtype=torch.float32),
            )
            aggregator = model.extrinsic[f"{hop}/{model.seat_lane[seat]}"]
            states[hop, crowd] = aggregator(messages, elapsed, before[hop]).detach()  # Eq. 12
        last |= dict.fromkeys(crowd, at)
    slots = engine.state.names.find(np.array([f"user\x1f{each}" for each in range(6)], object))
    found = engine.view.learned_states(slots)[1][:, :, model.rules.lane[seat]]
    np.testing.assert_allclose(found, states.transpose(0, 1), rtol=1e-4, atol=1e-5)


def test_the_engine_carries_beliefs_through_files_and_snapshots(model):
    plain = Model.untrained(ONTOLOGY)
    whole = Model.from_bytes(Model(plain.network, ONTOLOGY, beliefs=model).to_bytes())
    engine = Engine(whole)
    engine.replay(EVENTS[:200])
    engine = Engine.restore(whole, engine.snapshot())
    alone = BeliefEngine(model, network=plain.network)
    alone.replay(EVENTS[:200])
    assert engine.process(EVENTS[200:])["beliefs"].equals(alone.process(EVENTS[200:]))
    assert engine.answer(Query(Question.BELIEF, (user(0),))).model_version == whole.version


def test_a_stream_without_targets_keeps_no_belief_state():
    assert untrained(Ontology()) is None
    engine = Engine(Model.untrained())
    assert not len(engine.process(EVENTS)["beliefs"].flatten())
    assert not [name for name in engine.snapshot() if "belief" in name]
