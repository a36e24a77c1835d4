"""Events that await a label: what they cost, how long they are kept, and what their labels then reach."""

from dataclasses import replace

import numpy as np
import pytest

from graphtide.beliefs import BeliefEngine, BeliefModel
from graphtide.beliefs.feature_names import reading_names
from graphtide.beliefs.layout import BeliefLayout
from graphtide.beliefs.rules import RECENT_TRANSIENTS
from graphtide.config.ontology import Ontology
from graphtide.config.options import Capacity, Outputs, Shard
from graphtide.engine import Engine
from graphtide.model import Model
from graphtide.tables.arrow import name_of
from graphtide_schemas.codec import to_batch
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.records import GraphEvent, Interaction, Label, Participant
from tests.support.beliefs import DAY, ask, assert_same_state, chance, whole_engine

BY_ID = Ontology.model_validate({"targets": {"fraud": {"entity": "event", "classes": ["no", "yes"]}}})


def payment(number, card, shop, time=None, **attributes):
    parties = [Participant("card", "card", str(card)), Participant("shop", "shop", str(shop))]
    attributes = attributes or {"amount": float(number % 97)}
    return Interaction(
        "pay", parties, attributes, time=number if time is None else time, event_id=str(number)
    )


def fraud(number, value="yes", time=10**7):
    return Label(Entity("event", str(number)), "fraud", value, time=time)


def model_for(records):
    return BeliefModel(BeliefLayout.fit(to_batch(records), BY_ID))


def reading(engine, number):
    view = (engine.beliefs if isinstance(engine, Engine) else engine).view
    values = view.read(view.state.names.find([name_of(Entity("event", str(number)))]))[0]
    return dict(zip(reading_names(view_model(engine), "event"), values.tolist(), strict=True))


def view_model(engine):
    return engine.model.beliefs if isinstance(engine, Engine) else engine.model


@pytest.fixture(scope="module")
def crowd():
    records = [payment(number, number % 50, number % 7) for number in range(3 * RECENT_TRANSIENTS)]
    return model_for(records[:500]), to_batch(records)


@pytest.mark.parametrize("kind", [Kind.INTERACTION, Kind.ADD_EDGE])
def test_an_event_takes_a_label_by_its_id_with_nothing_but_a_target_declared(kind):
    def event(number):
        parties = [Participant("source", "node", f"card {number}"), Participant("target", "node", "shop")]
        if kind == Kind.INTERACTION:
            return Interaction("pay", parties, time=number, event_id=str(number))
        return GraphEvent(kind, f"card {number}", "shop", time=number, event_id=str(number))

    def risk_after(*labels):
        engine = Engine(Model.untrained(BY_ID))
        engine.process([event(1), *labels])
        assert (engine.sizes()["unmatched_labels"], engine.sizes()["entities"]) == (0, 2)
        tried = engine.what_if(to_batch([event(2)]))["beliefs"].to_pylist()[0]
        (belief,) = [each for each in engine.process(event(2)).beliefs if each.type == "event"]
        assert belief.id == "2" and belief.risk in [each["risk"] for each in tried]
        return belief.risk

    assert risk_after(fraud(1, time=1)) > risk_after() > risk_after(fraud(1, "no", time=1))


def test_an_event_that_awaits_a_label_takes_at_most_120_bytes(crowd):
    model, events = crowd
    engine = BeliefEngine(model)
    engine.replay(events[:RECENT_TRANSIENTS])
    before = engine.state.sizes()
    engine.replay(events[RECENT_TRANSIENTS:])
    after = engine.state.sizes()
    assert after["transients"] == len(events)
    assert (after["bytes"] - before["bytes"]) / (after["transients"] - before["transients"]) <= 120


def test_an_old_event_keeps_its_numbers_and_its_label_still_counts(crowd):
    model, events = crowd
    engine = BeliefEngine(model)
    engine.replay(events)
    first, last = Entity("event", "97"), Entity("event", str(97 + 350 * 97))  # same parties and amount
    assert "partial" in ask(engine, first).flags and "partial" not in ask(engine, last).flags
    amounts = [reading(engine, each.id)["shop.amount.deviation"] for each in (first, last)]
    assert amounts[0] == amounts[1] < 0
    before = chance(engine, last, "yes")
    engine.replay(to_batch([fraud(first.id)]))
    assert chance(engine, last, "yes") > before and ask(engine, first).attributes == {"fraud": "yes"}


def test_taking_turns_with_details_does_not_depend_on_batches_trials_or_restarts(crowd):
    model, events = crowd
    events = events[: RECENT_TRANSIENTS + 600]
    whole, stepped = whole_engine(model), whole_engine(model)
    whole.replay(events)
    stepped.replay(events[: RECENT_TRANSIENTS - 100])
    for first in range(RECENT_TRANSIENTS - 100, len(events), 233):
        stepped.what_if(events[-3:])
        stepped = Engine.restore(stepped.model, stepped.snapshot())
        stepped.replay(events[first : first + 233])
    assert_same_state(stepped.snapshot(), whole.snapshot(), 1e-4)


def test_an_event_awaits_its_label_for_the_horizon_and_a_labelled_one_stays():
    records = [payment(number, number % 5, 0, time=number * DAY // 10) for number in range(1000)]
    engine = BeliefEngine(model_for(records), Capacity(transients=900, label_horizon="30d"))
    engine.replay(to_batch([records[0], fraud(0, time=1), *records[1:]]))
    assert engine.state.sizes()["evicted_transients"] == 0 < 300 < engine.state.sizes()["transients"] < 500
    engine.replay(to_batch([fraud(0, "no"), fraud(700)]))
    assert engine.state.sizes()["unmatched_labels"] == 0
    engine.replay(to_batch([fraud(1)]))
    assert engine.state.sizes()["unmatched_labels"] == 1


@pytest.mark.parametrize("seed", range(3))
def test_pairs_and_categories_have_the_label_rates_of_a_plain_count(seed):
    random = np.random.default_rng(seed)
    events = [
        payment(number, random.integers(3), random.integers(3), country=str(random.choice(list("abc"))))
        for number in range(120)
    ]
    records, labels = [], {}
    for event in events:
        number = int(random.integers(120))  # so some labels come before their events, and some twice
        labels[number] = random.choice(["yes", "no", None])
        records += [event, fraud(number, labels[number] and str(labels[number]), event.time)]
    engine = whole_engine(model_for(events))
    engine.replay(to_batch(records[:100]))
    before = engine.snapshot()
    engine.what_if(to_batch(events[50:70]))
    assert_same_state(engine.snapshot(), before)
    engine.replay(to_batch(records[100:]))
    engine.erase(Entity("card", "0"))
    resharded = Engine.resharded(engine.model, [engine], Outputs(), Capacity(), Shard())

    left = [event for event in events if event.participants[0].id != "0"]
    for event in left[::5]:
        for tally, key in (
            ("pair_0", lambda each: each.participants),
            ("country", lambda each: each.attributes),
        ):
            others = [
                labels.get(int(each.event_id)) for each in left if each != event and key(each) == key(event)
            ]
            given = [each == "yes" for each in others if each]
            for reader in (engine, resharded):
                share = reading(reader, event.event_id)[f"{tally}.fraud.by_counterparts.share_of_yes"]
                assert share == pytest.approx(np.mean(given) if given else 0, abs=1e-5)


def test_two_roles_of_one_type_have_label_rates_of_their_own():
    def transfer(number, payer, payee):
        parties = [Participant("payer", "account", payer), Participant("payee", "account", payee)]
        return replace(payment(number, 0, 0), participants=parties)

    records = [transfer(0, "a", "b"), fraud(0), transfer(1, "a", "c"), transfer(2, "d", "b")]
    engine = BeliefEngine(model_for(records))
    engine.replay(to_batch(records))
    shares = [
        [round(reading(engine, number)[f"{role}.fraud.long.share_of_yes"]) for role in ("payer", "payee")]
        for number in (1, 2)
    ]
    assert shares == [[1, 0], [0, 1]]
