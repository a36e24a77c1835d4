import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score

from graphtide.beliefs import BeliefEngine, BeliefModel, train_beliefs, untrained
from graphtide.beliefs.training import _Training, belief_loss
from graphtide.config.beliefs import BeliefError
from graphtide.config.ontology import Ontology
from graphtide.config.options import Shard
from graphtide.evaluation.beliefs import evaluate_beliefs
from graphtide.simulate import disease
from graphtide.state.ownership import owners
from graphtide_schemas.codec import to_batch
from graphtide_schemas.kinds import MICROSECONDS, Entity, Kind
from graphtide_schemas.queries import Query, Question
from graphtide_schemas.records import GraphEvent, Interaction, Label, Participant
from tests.support.beliefs import (
    DAY,
    ONTOLOGY,
    PAYMENTS,
    ask,
    assert_same_state,
    chance,
    chances,
    engine_after,
    labelled_records,
    meeting,
    options,
    payment_records,
    stored,
    user,
    whole_engine,
)

QUICK = {"effort": 0.3}
TEST_FROM = 42 * DAY


def _infection_auc(world, events, **settings):
    """On the people who were never tested."""
    engine = BeliefEngine(train_beliefs(events, world.ontology, **QUICK, **settings))
    engine.replay(events)
    tested = events.filter(events["kind"].to_numpy() == Kind.LABEL)["participants"].flatten().field("id")
    people = [each for each in world.classes if each.id not in tested.to_pylist()]
    truth = [world.classes[each] == "infected" for each in people]
    return roc_auc_score(truth, [chance(engine, each, "infected") for each in people])


@pytest.fixture(scope="module")
def town():
    return disease(seed=1, events=12_000)


def test_an_infection_through_shared_objects_needs_the_full_model(town):
    assert _infection_auc(town, town.events) > 0.9
    assert _infection_auc(town, town.events, preset="intrinsic") < 0.65


def test_shuffled_labels_give_chance(town):
    rows = np.arange(len(town.events))
    labels = rows[town.events["kind"].to_numpy() == Kind.LABEL]
    rows[labels] = np.random.default_rng(0).permutation(labels)
    place = town.events.schema.get_field_index("attributes")
    shuffled = town.events.set_column(place, "attributes", town.events["attributes"].take(rows))
    engine = BeliefEngine(train_beliefs(shuffled, town.ontology, **QUICK))
    engine.replay(shuffled)
    people = list(town.classes)
    stated = [chance(engine, each, "infected") for each in people]
    assert abs(roc_auc_score([town.classes[each] == "infected" for each in people], stated) - 0.5) < 0.15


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


@pytest.mark.parametrize(
    ("preset", "choice"), [("full", {}), ("full", {"schedule": "event"}), ("paper", {"time": "lookback"})]
)
def test_training_reaches_all_four_aggregators(preset, choice):
    with options(**choice):
        model = train_beliefs(to_batch(labelled_records(150)), ONTOLOGY, preset=preset, effort=0.1)
    start = BeliefModel(model.layout).state_dict()
    moved = {
        name.split(".")[0] for name, each in model.named_parameters() if not torch.equal(each, start[name])
    }
    assert moved == {"intrinsic", "space", "extrinsic", "heads"}
    assert all(each.isfinite().all() for each in model.state_dict().values())


def _handshakes(people, seed):
    """A host's load is the size of the one user that it met, which only the aggregators can pass on."""
    sizes, records = np.random.default_rng(seed).normal(size=people).tolist(), []
    for number, size in enumerate(sizes):
        host = Entity("host", f"{seed}-{number}")
        records.append(GraphEvent(Kind.ADD_NODE, user(host.id), attributes={"size": size}, time=number))
        records += [meeting(number, user(host.id), host), Label(host, "load", 100 + 10 * size, time=number)]
    return records, 100 + 10 * np.array(sizes)


@pytest.mark.parametrize(("schedule", "people"), [("batch", 800), ("event", 400)])
def test_regression_learns_end_to_end(schedule, people):
    ontology = ONTOLOGY.model_copy(update={"targets": {"load": ONTOLOGY.targets["load"]}})
    with options(schedule=schedule):
        model = train_beliefs(to_batch(_handshakes(people, 0)[0]), ontology)
    records, loads = _handshakes(100, 1)
    stated = np.array(BeliefEngine(model).process(to_batch(records)).flatten().field("value"))
    assert np.sqrt(np.mean((stated - loads) ** 2)) < 0.5 * loads.std()


def test_the_same_seed_gives_the_same_model():
    events = to_batch(labelled_records(100))
    first, again, other = (
        train_beliefs(events, ONTOLOGY, seed=seed, effort=0.05).state_dict() for seed in (1, 1, 2)
    )
    assert all(map(torch.equal, first.values(), again.values()))
    assert not all(map(torch.equal, first.values(), other.values()))


def test_too_little_to_learn_from():
    met, label = meeting(0, user(1), user(2)), Label(user(1), "team", "red", time=1)
    assert train_beliefs(to_batch([met, label]), Ontology()) is None
    for records, flags in (
        ([met], ("warming_up",)),
        ([met, label], ()),
        ([label, replace(label, value=None)], None),
    ):
        model = train_beliefs(to_batch(records), ONTOLOGY, effort=0.05)
        answer = ask(engine_after(model, [met]), user(2))
        assert np.isfinite(answer.value) and answer.flags == (("warming_up",) if flags is None else flags)


def test_a_label_outside_the_ontology_is_named():
    events = to_batch([meeting(0, user(1), user(2)), Label(user(2), "team", "purple", time=1)])
    with pytest.raises(BeliefError, match=r"'team' = 'purple' of 'user' '2'.*'red', 'green', 'blue'"):
        train_beliefs(events, ONTOLOGY)


def test_five_runs_each_know_a_fifth_of_the_labels(monkeypatch):
    teams, shown = ONTOLOGY.targets["team"].classes, []
    records = [meeting(at, user(at % 30), user((at + 3 * (1 + at // 30)) % 30)) for at in range(240)]
    records += [Label(user(each), "team", teams[each % 3], time=300) for each in range(30)]

    def spy(events, **settings):
        labels = events.filter(events["kind"].to_numpy() == Kind.LABEL)
        shown.append(sorted(map(int, labels["participants"].flatten().field("id").to_pylist())))
        return train_beliefs(events, **settings | {"effort": 0.05})

    monkeypatch.setattr("graphtide.evaluation.beliefs.train_beliefs", spy)
    measure, _ = evaluate_beliefs(to_batch(records), ONTOLOGY, label_order=np.arange(30)[::-1])
    assert shown[0] == [12, 13, 14, 27, 28, 29] and sorted(np.ravel(shown[::2])) == list(range(30))
    assert (measure.name, measure.value, measure.baselines["label propagation"]) == ("macro_f1", 1, 1)
    assert measure.baselines["intrinsic only"] < 0.4


def test_average_precision_scores_later_payments_as_they_happen():
    records, _ = payment_records(3000, shops=40)
    measure, threshold, precision, recall, _ = evaluate_beliefs(
        to_batch(records), PAYMENTS, label_delay=2 * DAY, test_from=TEST_FROM * MICROSECONDS, budget=2
    )
    assert precision.estimate.samples == 36 and 0 < threshold.value < 1  # 18 days
    assert precision.value * 36 == pytest.approx(recall.value * recall.estimate.samples)
    assert measure.baselines.pop("window features and trees") > measure.baselines["label propagation"]
    later = sum(each.time >= TEST_FROM for each in records if not isinstance(each, Label))
    assert (measure.name, measure.note, measure.estimate.samples) == ("belief_ap", "fraud", later)
    assert measure.value > max(measure.baselines.values()) and measure.baselines["label propagation"] > 0.1


@pytest.mark.parametrize(("world", "target"), [("cybersecurity", "verdict"), ("disease", "infection")])
def test_the_example_runs(world, target, capsys):
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "beliefs.py"))["main"](world, events=1500)
    assert f"{target}: right about" in capsys.readouterr().out
