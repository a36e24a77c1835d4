import logging
from dataclasses import replace

import numpy as np
import pytest
import torch

from graphtide.beliefs import BeliefEngine, untrained
from graphtide.beliefs.rules import LINKS
from graphtide.beliefs.training import _Training
from graphtide.config.options import Capacity
from graphtide.features.graph import FIRST_ENTITY
from graphtide_schemas.codec import to_batch
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.queries import Query, Question
from graphtide_schemas.records import GraphEvent, Label
from tests.support.beliefs import (
    ONTOLOGY,
    ask,
    assert_counts_are_votes,
    chance,
    engine_after,
    labelled_records,
    meeting,
    numbers,
    scrambled_model,
    user,
)

HOST = Entity("host", "shared")
# Ann meets Bob, and shares a host with Cat.
PAST = [meeting(0, user("ann"), user("bob")), meeting(5, user("cat"), HOST), meeting(9, user("ann"), HOST)]


@pytest.fixture(scope="module")
def model():
    return scrambled_model()


def team(name, value, time=10):
    return Label(user(name), "team", value, time=time)


@pytest.mark.parametrize("other", ["bob", "cat"])
def test_a_new_changed_or_withdrawn_label_reaches_past_counterparts(model, other):
    def red_after(*values, under=model):
        return chance(
            engine_after(under, [*PAST, *(team(other, each) for each in values)]), user("ann"), "red"
        )

    # Scrambled weights may push either way.
    plain = untrained(ONTOLOGY)
    assert red_after("red", under=plain) > red_after(under=plain) > red_after("blue", under=plain)
    assert len({red_after("red"), red_after(), red_after("blue")}) == 3
    assert red_after("red", "blue") == pytest.approx(red_after("blue"), abs=1e-6)
    assert red_after("red", None) == pytest.approx(red_after(), abs=1e-6)


def test_withdrawing_every_label_leaves_no_trace(model):
    records = labelled_records(600)
    labels = [each for each in records if isinstance(each, Label)]
    withdrawn = engine_after(
        model, [*records, *(Label(each.entity, each.target, None, time=0) for each in labels)]
    )
    never = engine_after(model, [each for each in records if not isinstance(each, Label)])
    for number in range(0, 48, 3):
        assert ask(withdrawn, user(number)).value == pytest.approx(ask(never, user(number)).value, abs=1e-5)


@pytest.mark.parametrize("entities", [10_000, 180])
def test_counts_equal_a_recount_from_the_labels_and_links(model, entities):
    capacity = Capacity(entities=entities, transients=entities)
    view = engine_after(model, labelled_records(2500, people=200), capacity).view
    assert entities == 180 or view.lasting.degree.max() == LINKS
    assert (view.state.sizes()["evicted_entities"] > 0) == (entities == 180)
    assert_counts_are_votes(view)


@pytest.mark.parametrize(
    "other", [GraphEvent(Kind.ADD_EDGE, user("bob"), user("ann")), meeting(0, user("ann"), user("bob")), None]
)
def test_a_deleted_edge_passes_no_label_unless_something_else_joins_the_two(model, other):
    edge = GraphEvent(Kind.ADD_EDGE, user("ann"), user("bob"), time=1)
    past = [*([replace(other, time=0)] if other else []), edge]
    deletion = replace(edge, kind=Kind.DELETE_EDGE, time=2)

    def red_after(*records):
        return chance(engine_after(model, [*past, *records]), user("ann"), "red")

    assert red_after(team("bob", "red")) > red_after() + 0.05
    for records in ([team("bob", "red"), deletion], [deletion, team("bob", "red")]):
        assert (red_after(*records) == pytest.approx(red_after(deletion), abs=1e-6)) == (other is None)


@pytest.mark.parametrize("kind", [Kind.ADD_EDGE, Kind.UPDATE_EDGE, Kind.ADD_NODE])
def test_an_impossible_event_changes_no_belief(model, kind):
    past = [
        GraphEvent(Kind.ADD_NODE, user("ann"), time=0),
        GraphEvent(Kind.ADD_EDGE, user("ann"), user("bob"), time=1),
        team("cat", "red"),
    ]
    target = {Kind.ADD_EDGE: user("bob"), Kind.UPDATE_EDGE: user("cat")}.get(kind)
    impossible = GraphEvent(kind, user("ann"), target, attributes={"size": 9.0}, time=5)
    assert ask(engine_after(model, [*past, impossible]), user("ann")) == ask(
        engine_after(model, past), user("ann")
    )


def test_payments_never_displace_lasting_entities_and_a_label_that_finds_none_is_counted(model, caplog):
    tickets = [Entity("ticket", str(number)) for number in range(500)]
    records = [
        meeting(0, user("idle"), HOST),
        *(meeting(at, user(1), each) for at, each in enumerate(tickets)),
    ]
    records += [Label(each, "verdict", "bad", time=600) for each in (tickets[0], tickets[-1])]
    with caplog.at_level(logging.WARNING):
        sizes = engine_after(model, records, Capacity(entities=10, transients=100)).state.sizes()
    assert (sizes["entities"], sizes["evicted_entities"], sizes["unmatched_labels"]) == (3, 0, 1)
    assert sizes["transients"] <= 100 and "1 labels so far name a transient" in caplog.text


def test_a_label_on_a_hub_reaches_only_its_latest_counterparts(model):
    spokes = [meeting(each, user("hub"), user(each)) for each in range(3 * LINKS)]
    counts = engine_after(model, [*spokes, team("hub", "red")]).view.lasting.counts[FIRST_ENTITY:]
    assert np.flatnonzero(counts.any((1, 2))).tolist() == list(range(2 * LINKS + 1, 3 * LINKS + 1))


def _relabelled(records, entity, target, value):
    others = [each for each in records if not (isinstance(each, Label) and each.entity == entity)]
    return to_batch([Label(entity, target, value, time=others[0].time), *others])


@pytest.mark.parametrize(
    ("entity", "target", "values"),
    [
        (user(0), "team", ("red", "green")),
        (Entity("host", "1"), "load", (-40.0, 3.0)),
        (Entity("ticket", "9"), "verdict", ("fine", "bad")),
    ],
)
def test_an_own_label_never_reaches_the_training_estimate(model, entity, target, values):
    records = [each for each in labelled_records(500) if getattr(each, "source", None) != entity]
    own, rest = [], []
    for value in values:
        events = _relabelled(records, entity, target, value)
        training = _Training(model.clone(), events, None, np.random.default_rng(0))
        training.loss()
        fit = training.fits[list(ONTOLOGY.targets).index(target)]
        with torch.no_grad():
            estimates = fit.estimator(fit.states, fit.readings).numpy()
        slot = training.view.state.names.find(np.array(["\x1f".join(entity)], object))[0]
        own.append(
            estimates[
                (fit.examples.slot == slot) & (fit.examples.member < 0 if target != "verdict" else True)
            ]
        )
        rest.append(BeliefEngine(model).process(events).flatten())
    assert len(own[0])
    np.testing.assert_allclose(*own, atol=1e-6)
    is_own = (np.array(rest[0].field("id")) == entity.id) & (np.array(rest[0].field("type")) == entity.type)
    first, second = (np.array(each.field("value")) for each in rest)
    np.testing.assert_allclose(first[is_own], second[is_own], atol=1e-6)
    assert np.abs(first - second).max() > 1e-3, "the label should reach everyone else"


def test_in_the_paper_preset_a_label_echoes_through_a_neighbour():
    """The reason for the default's departure, and proof that the test above can fail."""
    model, again = scrambled_model("paper"), [meeting(at, user("ann"), user("bob")) for at in (1, 2)]
    red, blue = (
        BeliefEngine(model).process(to_batch([team("ann", each, 0), *again])) for each in ("red", "blue")
    )
    moved = np.abs(numbers(red) - numbers(blue))[:4]  # Ann and Bob, twice
    assert moved[0] < 1e-6 < min(moved[1], moved[2])


def test_causes_are_what_a_withdrawal_would_change(model):
    labels = [team("bob", "red"), team("cat", "red")]
    answer = ask(engine_after(model, [*PAST, *labels]), user("ann"))
    assert answer.ranked[0].name == "red"
    named = {cause.entities: cause for cause in answer.causes if cause.name == "labelled team = red"}
    for route, left in (((user("bob"),), labels[1]), ((user("cat"), HOST), labels[0])):
        without = chance(engine_after(model, [*PAST, left]), user("ann"), "red")
        assert named[route].score == pytest.approx(answer.value - without, abs=1e-5)
    met = {cause.name: cause.entities for cause in answer.causes if " at " in cause.name}
    assert met["interaction at 1970-01-01T00:00:00Z"] == (user("bob"),) and len(met) == 2
    sizes = [abs(cause.score) for cause in answer.causes]
    assert sizes == sorted(sizes, reverse=True)


def test_queries_without_an_answer_say_why(model):
    engine = BeliefEngine(model)
    assert "'team' of 'user'" in ask(engine, Entity("ship", "1")).error
    assert "no such belief" in ask(engine, user(1), "load").error
    assert "one entity" in engine.answer(Query(Question.BELIEF)).error
    assert ask(engine, user(1)).flags == ("unknown_entity", "warming_up")


def test_a_label_that_fits_no_target_is_counted_and_changes_nothing(model, caplog):
    misfits = [
        team("bob", "purple"),
        Label(user("bob"), "mood", "red", time=9),
        Label(HOST, "load", "high", time=9),
    ]
    with caplog.at_level(logging.WARNING):
        engine = engine_after(model, [*PAST, team("bob", "red"), *misfits])
    assert engine.state.sizes()["ignored_labels"] == 3 and "3 labels" in caplog.text
    assert ask(engine, user("ann")) == ask(engine_after(model, [*PAST, team("bob", "red")]), user("ann"))


def test_an_untrained_model_follows_the_labels_nearby():
    answer = ask(engine_after(untrained(ONTOLOGY), [*PAST, team("cat", "blue")]), user("ann"))
    assert answer.ranked[0].name == "blue" and answer.flags == ("warming_up",)
