import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score

from graphtide.beliefs import BeliefEngine, train_beliefs, untrained
from graphtide.beliefs.training import _Training, belief_loss
from graphtide.config.options import Shard
from graphtide.evaluation.beliefs import evaluate_beliefs
from graphtide.simulate import cybersecurity, disease
from graphtide.state.ownership import owners
from graphtide_schemas.codec import to_batch
from graphtide_schemas.kinds import MICROSECONDS, Entity, Kind
from graphtide_schemas.queries import Query, Question
from graphtide_schemas.records import Interaction, Label, Participant
from tests.support.beliefs import (
    DAY,
    ONTOLOGY,
    PAYMENTS,
    ask,
    assert_same_state,
    chance,
    chances,
    engine_after,
    meeting,
    payment_records,
    stored,
    whole_engine,
)

QUICK = {"effort": 0.3}
TEST_FROM = 42 * DAY


@pytest.fixture(scope="module")
def payments():
    records, fraud = payment_records(12_000)
    past, future = ([each for each in records if (each.time < TEST_FROM) == early] for early in (True, False))
    return train_beliefs(to_batch(past), PAYMENTS, effort=0.5), past, future, fraud


def _scored(beliefs, fraud):
    stated = chances(beliefs, "payment")
    return np.array([fraud[each] for each in stated]), np.array(list(stated.values()))


def test_late_labels_of_a_rare_class_give_calibrated_risks(payments):
    model, past, future, fraud = payments
    truth, stated = _scored(engine_after(model, past).process(to_batch(future)), fraud)
    assert truth.mean() < 0.1 and average_precision_score(truth, stated) > 0.7
    for chosen in (stated < 0.1, stated > 0.5):
        assert stated[chosen].mean() == pytest.approx(truth[chosen].mean(), rel=0.2, abs=0.01)


def test_a_shop_gets_the_risk_of_its_next_payment(payments):
    model, past, future, fraud = payments
    engine, following = engine_after(model, past), {}
    for each in reversed(future):
        if not isinstance(each, Label):
            following[each.participants[1].id] = fraud[each.participants[2].id]
    risks = {shop: chance(engine, Entity("shop", shop), "fraud") for shop in following}
    assert roc_auc_score(list(following.values()), list(risks.values())) > 0.8
    # A breach lasts 20 days, so near its end another label rightly foretells a genuine payment.
    ending = {
        each.participants[1].id
        for each in past
        if not isinstance(each, Label)
        and fraud[each.participants[2].id]
        and each.attributes["amount"] <= 200
        and each.time < TEST_FROM - 15 * DAY
    }
    toward_fraud = [
        cause.score if risk > 0.5 else -cause.score
        for shop, risk in risks.items()
        for cause in ask(engine, Entity("shop", shop)).causes
        if cause.name == "labelled verdict = fraud" and shop not in ending
    ]
    assert len(toward_fraud) > 100 and max(toward_fraud) > 0.2 and min(toward_fraud) > -0.12
    # Together, fraud labels lower no shop's risk, whether or not its breach is ending.
    engine.replay(
        to_batch([replace(each, value=None) for each in past if getattr(each, "value", "") == "fraud"])
    )
    assert min(risk - chance(engine, Entity("shop", shop), "fraud") for shop, risk in risks.items()) > -0.05


def test_a_risk_is_the_rare_class_and_its_first_reason_is_the_planted_cause(payments):
    model, past, future, fraud = payments
    amounts = {
        each.participants[2].id: each.attributes["amount"] for each in future if not isinstance(each, Label)
    }
    beliefs = engine_after(model, past).process(to_batch(future)).flatten().to_pylist()
    assert all(each["risk"] == each["classes"][1]["probability"] for each in beliefs)
    assert all(bool(each["reasons"]) == (each["risk"] >= 0.5) for each in beliefs)
    caught = [each for each in beliefs if each["type"] == "payment" and each["reasons"] and fraud[each["id"]]]
    large = [each["reasons"][0] for each in caught if amounts[each["id"]] > 200]
    breached = [each["reasons"][0] for each in caught if amounts[each["id"]] <= 200]
    assert len(large) > 20 and np.mean([reason.startswith("amount") for reason in large]) > 0.8
    assert len(breached) > 20 and np.mean(["fraud label" in reason for reason in breached]) > 0.8


@pytest.mark.parametrize(
    ("world", "events", "risky", "cause"),
    [
        (cybersecurity, 20_000, "phishing", "this domain|urgent is true|a first contact"),
        (disease, 6000, "infected", "each object"),
    ],
)
def test_in_the_simulated_worlds_the_first_reason_is_what_was_planted(world, events, risky, cause):
    world, cut = world(seed=3, events=events), events * 7 // 10
    engine = BeliefEngine(train_beliefs(world.events[:cut], world.ontology, **QUICK))
    engine.replay(world.events[:cut])
    firsts = [
        each["reasons"][0]
        for each in engine.process(world.events[cut:]).flatten().to_pylist()
        if each["reasons"] and world.classes.get(Entity(each["type"], each["id"])) == risky
    ]
    assert len(firsts) > 20 and np.mean([bool(re.search(cause, each)) for each in firsts]) >= 0.8


def test_reasons_give_the_true_counts_and_ratios(payments):
    model, past, _, _ = payments
    start = past[-1].time

    def payment(number, amount):
        parties = Entity("card", "new"), Entity("shop", "new"), Entity("payment", f"new-{number}")
        return Interaction(
            "pay",
            [Participant(each.type, *each) for each in parties],
            {"amount": amount},
            time=start + number,
        )

    records = [payment(number, 50.0) for number in range(5)]
    records += [
        Label(Entity("payment", f"new-{n}"), "verdict", "fraud" if n else "genuine", time=start + 5)
        for n in range(4)
    ]
    beliefs = (
        engine_after(model, [*past, *records])
        .process(to_batch([payment(6, 450.0)]), reasons_above=0)
        .flatten()
    )
    reasons = {each["type"]: each["reasons"] for each in beliefs.to_pylist()}
    assert reasons["payment"][0] == "amount 450 is 9 times this card's usual"
    assert "3 fraud labels among 4 at this shop" in reasons["shop"]


def test_a_missing_amount_gives_about_the_average_over_amounts(payments):
    model, past, future, _ = payments
    engine = whole_engine(model)
    engine.replay(to_batch(past))
    events = [each for each in future if not isinstance(each, Label)][:400]

    def risks(attributes):
        batch = to_batch([replace(each, attributes=attributes) for each in events])
        return np.array(list(chances(engine.what_if(batch)["beliefs"], "payment").values()))

    small = risks({"amount": 20.0})
    quiet = small < 0.02
    over_amounts = small[quiet].mean() + np.exp(-200 / 45)  # the share of amounts that are fraud
    assert quiet.sum() > 100 and 1 / 3 < risks({})[quiet].mean() / over_amounts < 3


def test_the_riskiest_shops_are_those_that_a_belief_query_finds_so(payments):
    model, past, _, _ = payments
    engine = engine_after(model, past)
    risks = {str(shop): chance(engine, Entity("shop", str(shop)), "fraud") for shop in range(150)}
    ranked = engine.answer(Query(Question.RISKIEST, top=5, entity_type="shop")).ranked
    assert [each.entities[0].id for each in ranked] == sorted(risks, key=risks.get, reverse=True)[:5]
    assert ranked[0].score == pytest.approx(max(risks.values()), rel=1e-4) and "fraud label" in ranked[0].name
    assert "'verdict' of 'card'" in engine.answer(Query(Question.RISKIEST, entity_type="bank")).error


def test_chargebacks_alone_are_enough():
    records, fraud = payment_records(8000, report_genuine=False)
    past, future = ([each for each in records if (each.time < TEST_FROM) == early] for early in (True, False))
    model = train_beliefs(to_batch(past), PAYMENTS, **QUICK)
    truth, stated = _scored(engine_after(model, past).process(to_batch(future)), fraud)
    assert average_precision_score(truth, stated) > 0.6
    assert stated.mean() == pytest.approx(truth.mean(), rel=0.4)
    measure, _ = evaluate_beliefs(
        to_batch(records), PAYMENTS, test_from=TEST_FROM * MICROSECONDS, model=model, effort=0.05
    )
    # It leaves out the last few payments, whose chargebacks would not have come.
    assert 0.9 * len(truth) < measure.estimate.samples <= len(truth)
    assert measure.value == pytest.approx(average_precision_score(truth, stated), abs=1e-3)


def test_silence_is_no_class_when_most_are_labelled_or_both_were_reported(payments):
    model, past, future, _ = payments

    def classes_taught(kept, start):
        events = to_batch([each for each in future if not isinstance(each, Label) or kept(each)])
        return set(_Training(model.clone(), events, start, np.random.default_rng(0)).fits[0].examples.label)

    assert classes_taught(lambda label: label.value == "fraud", None) == {0, 1}
    assert classes_taught(lambda label: label.value == "fraud", engine_after(model, past)) == {1}
    assert classes_taught(lambda label: label.value == "genuine", None) == {0}


def _exchange(engines):
    for index, payload in [each for engine in engines for each in engine.summaries().items()]:
        engines[index].absorb(payload)


def _deal(engines, batch):
    """Each shard's beliefs about the rows that touch its entities. Labels go to all."""
    participants, is_label = batch["participants"], batch["kind"].to_numpy() == Kind.LABEL
    members, rows = participants.flatten(), participants.value_parent_indices().to_numpy()
    homes = owners(members.field("type"), members.field("id"), len(engines))
    return [
        engine.process(batch.filter(is_label | np.isin(np.arange(len(batch)), rows[homes == index])))[
            "beliefs"
        ]
        for index, engine in enumerate(engines)
    ]


def test_summaries_carry_a_label_through_a_host_on_a_third_shard():
    def owned_by(shard, kind):
        ids = pa.array(map(str, range(50)))
        return Entity(kind, str(owners(pa.repeat(kind, 50), ids, 3).tolist().index(shard)))

    model, ann, cat, host = untrained(ONTOLOGY), owned_by(0, "user"), owned_by(1, "user"), owned_by(2, "host")
    whole, engines = BeliefEngine(model), [whole_engine(model, shard=Shard(index, 3)) for index in range(3)]
    steps = [[meeting(0, cat, host), meeting(1, ann, host)]]
    steps += [[Label(cat, "team", value, time=2)] for value in ("red", "blue", None)]
    for step, batch in enumerate(map(to_batch, steps)):
        whole.replay(batch)
        _deal(engines, batch)
        expected = pytest.approx(chance(whole, ann, "red"), abs=1e-5)
        assert not step or chance(engines[0], ann, "red") != expected
        _exchange(engines)
        assert chance(engines[0], ann, "red") == expected
        assert not any(engine.summaries() for engine in engines)


def test_each_payment_is_scored_on_one_shard_and_kept_on_few(payments):
    model, past, _, _ = payments
    engines = [whole_engine(model, shard=Shard(index, 4)) for index in range(4)]
    scored = [each for beliefs in _deal(engines, to_batch(past)) for each in chances(beliefs, "payment")]
    assert sorted(map(int, scored)) == list(range(sum(not isinstance(each, Label) for each in past)))
    assert max(engine.sizes()["transients"] for engine in engines) < 0.7 * len(scored)


def test_a_warm_start_switches_in_place_and_leaves_its_start_alone(payments):
    model, past, future, _ = payments
    engine, events = engine_after(model, past), to_batch(future)
    state, weights = stored(engine), {name: each.clone() for name, each in model.state_dict().items()}
    warmed = train_beliefs(events, PAYMENTS, start=engine, **QUICK)
    assert belief_loss(warmed, engine, events) < belief_loss(model, engine, events)
    assert_same_state(stored(engine), state)
    assert all(torch.equal(each, weights[name]) for name, each in model.state_dict().items())
    engine.switch(warmed)
    assert (
        belief_loss(model, engine, to_batch([each for each in future if not isinstance(each, Label)])) is None
    )
