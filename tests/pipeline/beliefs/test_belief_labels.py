import logging

import numpy as np
import pytest
import torch

from graphtide.beliefs import BeliefEngine, untrained
from graphtide.beliefs.counts import ROW_BITS
from graphtide.beliefs.tables import LINKS
from graphtide.beliefs.training import _Training
from graphtide.config.options import Capacity
from graphtide_schemas.codec import to_batch
from graphtide_schemas.kinds import Entity
from graphtide_schemas.queries import Query, Question
from graphtide_schemas.records import Label
from tests.support.beliefs import (
    ONTOLOGY,
    ask,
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
    def red_after(*values):
        return chance(
            engine_after(model, [*PAST, *(team(other, each) for each in values)]), user("ann"), "red"
        )

    assert red_after("red") > red_after() > red_after("blue")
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


@pytest.mark.parametrize("entities", [10_000, 150])
def test_counts_equal_a_recount_from_the_labels_and_links(model, entities):
    state = engine_after(model, labelled_records(2500, people=200), Capacity(entities=entities)).state
    each, lasting = state.entities, state.lasting
    assert entities == 150 or lasting.degree.max() == LINKS
    expected = np.zeros_like(lasting.counts)
    for slot in np.flatnonzero(each.labelled):
        row = each.lasting[slot]
        links = [(link, 1.0, each.met[slot]) for link in each.links[slot]]
        if row >= 0:
            columns = lasting.links, lasting.link_weights, lasting.link_times
            links = zip(*(column[row, : lasting.degree[row]] for column in columns), strict=True)
        for link, weight, time in links:
            if link and lasting.life[far := link & ROW_BITS] == link >> 32:
                votes = [*np.exp((time - lasting.clock[far]) / state.rules.scales), weight, 1]
                expected[far] += np.outer(votes, each.labels[slot])
    assert np.abs(expected).sum() > 100
    np.testing.assert_allclose(lasting.counts, expected, atol=1e-9)


def test_a_label_on_a_hub_reaches_only_its_latest_counterparts(model):
    spokes = [meeting(each, user("hub"), user(each)) for each in range(3 * LINKS)]
    counts = engine_after(model, [*spokes, team("hub", "red")]).snapshot()["beliefs.lasting.counts"]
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
        lesson = training.lessons[list(ONTOLOGY.targets).index(target)]
        with torch.no_grad():
            estimates = lesson.estimator(lesson.states, lesson.readings).numpy()
        slot = training.state.names.find(np.array(["\x1f".join(entity)], object))[0]
        own.append(
            estimates[
                (lesson.examples.slot == slot) & (lesson.examples.member < 0 if target != "verdict" else True)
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
    assert engine.sizes()["ignored_labels"] == 3 and "3 labels" in caplog.text
    assert ask(engine, user("ann")) == ask(engine_after(model, [*PAST, team("bob", "red")]), user("ann"))


def test_an_untrained_model_follows_the_labels_nearby():
    answer = ask(engine_after(untrained(ONTOLOGY), [*PAST, team("cat", "blue")]), user("ann"))
    assert answer.ranked[0].name == "blue" and answer.flags == ("warming_up",)
