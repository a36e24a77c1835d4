"""What training finds in streams whose truth is known, and the answers that it then gives."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import kstest

from graphtide.config.options import Outputs
from graphtide.engine import Engine
from graphtide.evaluation import fit, measure
from graphtide.events.probe import Items
from graphtide.simulate import RATES, known_rates
from graphtide.simulate.rates import MEAN_LEVEL
from graphtide.training import TrainingError, TrainingSettings, train
from graphtide.training.fitting import held_out_loss
from graphtide_schemas.codec import to_batch
from graphtide_schemas.kinds import MICROSECONDS, Entity, Kind
from graphtide_schemas.queries import Query, Question
from graphtide_schemas.records import GraphEvent, Interaction
from tests.support.graphs import assert_same_state, predictions_of
from tests.support.streams import habitual_rows, rows_as_events

BRIEF = TrainingSettings(effort=0.2)


@pytest.fixture(scope="module")
def model():
    world = known_rates(seed=0, events=24_000)
    return train(world.events, world.ontology)


@pytest.fixture(scope="module")
def world():
    return known_rates(seed=1, events=10_000)


@pytest.fixture(scope="module")
def engine(model, world):
    engine = Engine(model)
    engine.replay(world.events)
    return engine


@pytest.fixture(scope="module")
def predictions(model, world):
    return predictions_of(Engine(model), world.events)


def anchors(events):
    return events["participants"].flatten().take(events["participants"].offsets[:-1])


def living(engine, group):
    entities = map(engine.state.entity_at, engine.state.alive().nonzero()[0])
    return [entity for entity in entities if entity.type == group]


@pytest.mark.parametrize("group", ["slow", "fast"])
@pytest.mark.parametrize("kind", list(RATES))
def test_the_learned_intensity_recovers_the_true_rate(world, predictions, kind, group):
    chosen = (world.events["kind"].to_numpy() == kind) & (
        np.array(anchors(world.events).field("type")) == group
    )
    chosen[:1000] = False
    ratios = predictions["intensity"].to_numpy()[chosen] / world.intensities[chosen]
    # The groups' rates differ fourfold.
    assert 1 / 1.35 < np.median(ratios) < 1.35
    assert np.mean(abs(np.log(ratios)) < np.log(2)) > 0.9


def total_rates(engine, time):
    probe, nodes, edges = (
        engine.probe,
        engine.state.alive().nonzero()[0],
        engine.state.live_edges().nonzero()[0],
    )
    for kind in RATES:
        if kind in (Kind.DELETE_EDGE, Kind.UPDATE_EDGE):
            items = probe.edge_items(kind, edges, time)
        else:
            sources = nodes[:1] if kind == Kind.ADD_NODE else nodes
            times, none = np.full(len(sources), time), np.zeros((len(sources), 0), int)
            items = Items(
                np.full(len(sources), kind), sources, np.full(len(sources), "", object), times, times, none
            )
        yield kind, np.exp(probe.log_intensities(items)).sum()


def test_time_rescaled_waits_are_exponential_with_mean_one(model, world):
    """Between two events of a kind, the whole graph's intensity integrates to an Exp(1) draw."""
    engine, events, first = Engine(model), world.events, 3000
    engine.replay(events.slice(0, first))
    times, kinds = events["time"].to_numpy(), events["kind"].to_numpy()
    integrals, waits = dict.fromkeys(RATES, 0.0), {kind: [] for kind in RATES}
    for row in range(first, first + 700):
        middle, seconds = int(times[row - 1] + times[row]) // 2, (times[row] - times[row - 1]) / MICROSECONDS
        for kind, rate in total_rates(engine, middle):
            integrals[kind] += rate * seconds
        waits[kinds[row]].append(integrals[kinds[row]])
        integrals[kinds[row]] = 0.0
        engine.replay(events.slice(row, 1))
    assert kstest(np.concatenate(list(waits.values())), "expon").statistic < 0.06
    for kind, rescaled in waits.items():
        assert np.mean(rescaled) == pytest.approx(1, abs=0.15 + 3 / len(rescaled) ** 0.5), kind


def test_a_threshold_alerts_at_the_rate_that_it_states(predictions):
    anomaly = predictions["anomaly"].to_numpy()[2000:]
    assert np.mean(anomaly > 0.9) == pytest.approx(0.1, rel=0.35)
    assert np.mean(anomaly > 0.999) < 0.004


def test_a_flood_is_an_alert_that_keeps_rising_and_gives_its_reasons(model, engine, world):
    engine = Engine.restore(model, engine.snapshot())
    now, (source, *_), (target, *_) = (
        engine.state.clock.now / MICROSECONDS,
        living(engine, "slow"),
        living(engine, "fast"),
    )
    flood = predictions_of(
        engine, [Interaction.between(source, target, time=now + step / 50) for step in range(1, 3001)]
    )
    anomaly = flood["anomaly"].to_numpy()
    assert anomaly[100:].min() > 0.999 and anomaly[500] < anomaly[-1] < 1
    assert any("events in 2 min; usually" in reason for reason in flood["reasons"][-1].as_py())


def test_a_scan_is_named_as_new_targets():
    chats = [(f"p{(n + turn) % 20}", f"p{(n + 1 - turn) % 20}") for n in range(0, 3000, 2) for turn in (0, 1)]
    scan = [("p0", f"p{target}") for target in range(2, 20)]
    events = rows_as_events((*pair, 600 * row) for row, pair in enumerate(chats + scan))
    engine = Engine(train(events.slice(0, len(chats)), settings=BRIEF))
    *_, last = predictions_of(engine, events.slice(0, len(events))).to_pylist()
    assert last["anomaly"] > 0.999
    assert re.fullmatch(r"source p0 met 1[5-8] new targets in 1 day; usually .*", last["reasons"][0])


def test_a_wild_attribute_is_named_as_the_reason(model, engine):
    engine = Engine.restore(model, engine.snapshot())
    time = engine.state.clock.now / MICROSECONDS + 1
    wild = GraphEvent(Kind.UPDATE_NODE, living(engine, "slow")[0], attributes={"level": 40.0}, time=time)
    (prediction,) = predictions_of(engine, [wild]).to_pylist()
    assert prediction["anomaly"] > 0.99 and prediction["reasons"][0].startswith("level is")


def test_mrr_is_at_chance_on_uniformly_random_pairs():
    random, people = np.random.default_rng(0), 100
    pairs = [random.choice(people, 2, replace=False) for _ in range(8000)]
    events = rows_as_events((f"p{a}", f"p{b}", 10 * (row // 4)) for row, (a, b) in enumerate(pairs))
    model = fit(events, settings=BRIEF, test_from=0.4)
    mrr = measure(model, events, ["mrr"], period="test", test_from=0.4, baselines=False)["mrr"]
    assert mrr == pytest.approx(np.mean(1 / np.arange(1, people)), abs=0.007)  # four standard errors


def test_a_seed_fixes_the_model():
    events = rows_as_events(habitual_rows(800))
    versions = [
        train(events, settings=TrainingSettings(seed=seed, effort=0.02)).version for seed in (1, 1, 2)
    ]
    assert versions[0] == versions[1] != versions[2]


@pytest.mark.parametrize("preset", ["history", "embeddings", "paper"])
def test_every_preset_trains_on_every_kind(world, preset):
    """The same held-out events and negatives judge it after two steps and after sixty."""
    events = world.events
    losses = []
    for effort in (0.002, 0.1):
        engine = Engine(train(events.slice(0, 1500), world.ontology, TrainingSettings(preset, effort=effort)))
        engine.replay(events.slice(0, 1500))
        losses.append(held_out_loss(engine, events.slice(1500, 1000)))
    assert losses[1] < losses[0] - 0.05


@pytest.mark.parametrize("count", [1, 2, 9])
def test_a_handful_of_events_gives_a_usable_model(count):
    events = to_batch([Interaction.between("a", str(row), time=row // 2) for row in range(count)])
    predictions = Engine(train(events, settings=TrainingSettings(effort=0.01))).process(events)
    assert np.isfinite(predictions["intensity"]).all() and np.isfinite(predictions["anomaly"]).all()


def test_nothing_to_learn_from_is_a_clear_error():
    with pytest.raises(TrainingError, match="start graph"):
        train(to_batch([GraphEvent(Kind.ADD_NODE, "a", start=True)]))
    with pytest.raises(TrainingError, match="device 'abacus'"):
        train(to_batch([Interaction.between("a", "b")]), settings=TrainingSettings(device="abacus"))


def ask(engine, question, *entities, **options):
    answer = engine.answer(Query(question, entities, **options))
    assert answer.error is None
    return answer


@pytest.mark.parametrize("group", ["slow", "fast"])
def test_next_time_and_attributes_match_the_truth(engine, group):
    nodes = living(engine, group)
    # A node updates at one rate unless it is deleted first.
    update, deletion = RATES[Kind.UPDATE_NODE][group], RATES[Kind.DELETE_NODE][group]
    horizon = 1 / (update + deletion)
    waits = [
        ask(engine, Question.NEXT_TIME, node, kind=Kind.UPDATE_NODE, horizon=horizon).wait for node in nodes
    ]
    assert np.mean([wait.median for wait in waits]) == pytest.approx(np.log(2) * horizon, rel=0.35)
    assert np.mean([wait.probability for wait in waits]) == pytest.approx(
        update * horizon * (1 - 1 / np.e), rel=0.25
    )
    assert all(wait.low < wait.median < wait.high for wait in waits)
    levels = [ask(engine, Question.NEXT_ATTRIBUTES, node).attributes["level"] for node in nodes]
    assert np.mean(levels) == pytest.approx(MEAN_LEVEL[group], abs=0.3)


def test_the_next_node_matches_the_truth(engine):
    answer, rates = ask(engine, Question.NEXT_NODE), RATES[Kind.ADD_NODE]
    assert answer.wait.median == pytest.approx(np.log(2) / sum(rates.values()), rel=0.4)
    assert answer.attributes["level"] == pytest.approx(
        np.average([*MEAN_LEVEL.values()], weights=[*rates.values()]), abs=0.5
    )


def test_likely_kinds_and_items_match_the_truth(engine):
    kinds = {
        line.name: line.score for line in ask(engine, Question.NEXT_KIND, living(engine, "fast")[0]).ranked
    }
    assert sum(kinds.values()) == pytest.approx(1, abs=1e-3) and kinds["interaction"] > kinds["delete_node"]
    for kind in (Kind.DELETE_EDGE, Kind.DELETE_NODE, Kind.INTERACTION):
        ranked = ask(engine, Question.LIKELIEST_ITEMS, kind=kind, top=5).ranked
        assert [line.entities[0].type for line in ranked] == ["fast"] * 5
    edge = ask(engine, Question.LIKELIEST_ITEMS, kind=Kind.DELETE_EDGE).ranked[0].entities
    assert {line.name for line in ask(engine, Question.NEXT_KIND, *edge).ranked} == {
        "delete_edge",
        "update_edge",
        "interaction",
    }
    assert ask(engine, Question.NEXT_TIME, *edge, kind=Kind.DELETE_EDGE).wait.median == pytest.approx(
        np.log(2) / 4e-3, rel=0.6
    )


@pytest.mark.parametrize("kind", list(RATES))
def test_a_what_if_intensity_is_what_the_event_would_get(model, world, kind):
    row = 500 + world.events["kind"].to_pylist()[500:].index(kind)
    engine, event = Engine(model, Outputs(0, False)), world.events.slice(row, 1)
    engine.replay(world.events.slice(0, row))
    entities = [Entity(each["type"], each["id"]) for each in event["participants"][0].as_py()]
    answer = ask(engine, Question.INTENSITY, *entities, kind=kind, time=event["time"][0].as_py())
    assert answer.value == pytest.approx(engine.process(event)["intensity"][0].as_py(), rel=1e-4)


def test_next_partners_include_those_never_met(engine):
    node = living(engine, "slow")[-1]
    met = {line.entities for line in ask(engine, Question.NEIGHBOURS, node, top=100).ranked}
    ranked = ask(engine, Question.NEXT_PARTNERS, node, kind=Kind.INTERACTION, top=1000).ranked
    assert {line.entities for line in ranked} - met and 0.9 < sum(line.score for line in ranked) <= 1.0001


@pytest.mark.parametrize(
    "question",
    sorted(
        set(Question) - {Question.BELIEF, Question.RISKIEST, Question.NEXT_NODE, Question.LIKELIEST_ITEMS}
    ),
)
def test_an_unknown_entity_gets_the_priors_and_no_query_changes_state(engine, question):
    before = engine.snapshot()
    answer = ask(engine, question, Entity("slow", "nobody"), relation="never seen")
    assert "unknown_entity" in answer.flags
    assert "unknown_entity" not in ask(engine, question, living(engine, "slow")[0]).flags
    assert_same_state(before, engine.snapshot())


def test_a_query_that_makes_no_sense_says_why(engine):
    query = Query(Question.NEXT_PARTNERS, (Entity("slow", "1"),), Kind.DELETE_NODE)
    assert "add_edge, interaction" in engine.answer(query).error
    assert "takes 1" in engine.answer(replace(query, entities=())).error


def test_a_query_without_a_relation_covers_those_that_its_source_uses():
    random = np.random.default_rng(0)
    people, buys = random.integers(10, size=3000), random.random(3000) < 0.75
    rows = [
        (
            f"p{person}",
            f"shop{person}" if buy else f"bank{person}",
            60 * row,
            "buys" if buy else "saves",
            9 * int(buy),
        )
        for row, (person, buy) in enumerate(zip(people, buys, strict=True))
    ]
    events = rows_as_events(rows, ("source", "target", "time", "relation", "amount"))
    engine, person = Engine(train(events, settings=BRIEF)), (Entity("node", "p3"),)
    engine.replay(events.slice(0, len(events)))

    def partners(relation):
        answer = engine.answer(Query(Question.NEXT_PARTNERS, person, relation=relation, top=2))
        return {line.entities[0].id: line.score for line in answer.ranked}

    assert partners("saves")["bank3"] > 0.9
    assert partners("") == pytest.approx({"shop3": 0.75, "bank3": 0.25}, abs=0.1)
    assert engine.answer(Query(Question.NEXT_ATTRIBUTES, person)).attributes == pytest.approx(
        {"amount": 9}, abs=1
    )
    (busiest,) = engine.answer(Query(Question.LIKELIEST_ITEMS, kind=Kind.INTERACTION, top=1)).ranked
    assert busiest.entities[1].id.startswith("shop") and busiest.score > 1e-5


def test_a_long_tailed_amount_is_judged_by_its_ratio():
    random = np.random.default_rng(0)
    amounts = np.append(random.lognormal(8, 1.5, 3000), [1.0, np.exp(8 + 1.5 * 1.5)])
    rows = [(*row, amount) for row, amount in zip(habitual_rows(len(amounts)), amounts, strict=True)]
    events = rows_as_events(rows, ("source", "target", "time", "amount"))
    engine = Engine(train(events.slice(0, 3000), settings=BRIEF), Outputs(reasons_above=0))
    tiny, large = predictions_of(engine, events.slice(0, len(events)))["reasons"].to_pylist()[-2:]
    assert [any("amount" in reason for reason in reasons) for reasons in (tiny, large)] == [True, False]


def test_a_slowly_drifting_number_is_forecast_about_as_well_as_by_its_last_value():
    random = np.random.default_rng(0)
    levels = random.lognormal(5, 1, 30) * np.exp(random.normal(0, 0.01, (100, 30)).cumsum(axis=0))
    rows = [
        ("update_node", f"n{node}", None, 1 + step, levels[step, node]) for step, node in np.ndindex(100, 30)
    ]
    added = [("add_node", f"n{node}", None, 0, levels[0, node]) for node in range(30)]
    events = rows_as_events(added + rows, ("op", "source", "target", "time", "level"))
    found = measure(fit(events, settings=BRIEF), events, ["attribute_rmse"], period="test").measures[
        "attribute_rmse"
    ]
    assert found.value < 1.05 * found.baselines["last value"] < 0.1 * found.baselines["mean"]


def test_light_edges_are_expected_to_go_first_where_they_do():
    random = np.random.default_rng(0)
    rows = []
    for edge in range(1200):
        weight, ends = random.lognormal(0, 1.5), (f"a{edge % 40}", f"b{edge // 40}")
        added = random.uniform(0, 1000)
        rows += [
            ("add_edge", *ends, added, weight),
            ("delete_edge", *ends, added + random.exponential(50 * weight), None),
        ]
    events = rows_as_events(
        [row for row in rows if row[3] < 1000], ("op", "source", "target", "time", "weight")
    )
    model = fit(events, settings=TrainingSettings("history", effort=0.2))
    found = measure(model, events, ["deletion_auc"], period="test").measures["deletion_auc"]
    assert found.value > found.baselines["youngest first"] + 0.05


def test_waits_are_measured_where_deleted_nodes_come_back(model):
    kinds = (Kind.ADD_NODE, Kind.UPDATE_NODE, Kind.DELETE_NODE)
    events = to_batch([GraphEvent(kinds[row % 3], str(row // 3 % 5), time=row) for row in range(300)])
    assert np.isfinite(measure(model, events, ["wait_mae"], baselines=False)["wait_mae"])
