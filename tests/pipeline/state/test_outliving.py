"""The state outlives models and shard counts, forgets on request, and is copied without stopping."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from graphtide.beliefs.layout import BeliefLayout
from graphtide.beliefs.model import BeliefModel
from graphtide.beliefs.rules import FIXED_MARKS
from graphtide.config.ontology import Target
from graphtide.config.options import Capacity, Outputs, Shard
from graphtide.engine import Engine
from graphtide.events.design import Design
from graphtide.events.network import Network
from graphtide.features.counters import RECEIVED, SENT
from graphtide.model import Model
from graphtide.online import OnlineSettings, OnlineTrainer
from graphtide.state.ownership import owners
from graphtide.state.snapshots import GradualSnapshot
from graphtide.tables import replica
from graphtide.tables.arrow import name_of
from graphtide.tables.names import digests
from graphtide.tables.records import TOTAL
from graphtide.training.designing import fit_layout
from graphtide_schemas.codec import to_batch
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.queries import Query, Question
from graphtide_schemas.records import GraphEvent, Label
from tests.support.beliefs import ONTOLOGY, ask, assert_counts_are_votes, labelled_records, meeting, user

RECORDS = labelled_records(1500, people=90)
EVENTS = to_batch(RECORDS)
USERS = [user(number) for number in range(0, 90, 3)]


def model_of(sample, ontology=ONTOLOGY, seed=0):
    sample = to_batch(sample)
    design = Design(layout=fit_layout(sample, sample, ontology)).from_seed(seed)
    beliefs = BeliefModel(BeliefLayout.fit(sample, ontology, seed=seed), seed) if ontology.targets else None
    return Model(Network.seeded(design, seed), ontology, beliefs=beliefs)


@cache
def model():
    return model_of(RECORDS)


def after(model, events=EVENTS, **settings):
    engine = Engine(model, **settings)
    engine.replay(events)
    return engine


def test_another_model_keeps_the_facts_in_its_own_units_and_starts_its_learned_columns_again():
    other = model_of(labelled_records(300, seed=5), seed=1)
    running, rebuilt = after(other), after(model())
    for taken in (Engine.restore(model(), running.snapshot()), running):
        taken.switch(model())
        found, expected = taken.snapshot(), rebuilt.snapshot()
        for name in ("nodes.history", "nodes.ring", "nodes.type", "pairs.history", "entities.beliefs.labels"):
            np.testing.assert_array_equal(found[name], expected[name], err_msg=name)
        size = model().design.layout.encoding.column_names.index("size:number[0]")
        for name, column in (
            ("nodes.marks", np.s_[:, :, :, 0, size]),
            ("details.beliefs.attributes", np.s_[...]),
            ("nodes.beliefs.activity", np.s_[:, 1, :11]),
            ("nodes.beliefs.counts", np.s_[...]),
        ):
            assert expected[name][column].any()
            np.testing.assert_allclose(found[name][column], expected[name][column], atol=1e-3, err_msg=name)
        assert not found["nodes.embedding"].any() and not found["details.beliefs.extrinsic"].any()
        assert_counts_are_votes(taken.beliefs.view)


@pytest.mark.parametrize("targets", [ONTOLOGY.targets, {}])
def test_a_first_model_inherits_links_labels_and_numbers_from_none(targets):
    engine = after(Model.untrained(ONTOLOGY.model_copy(update={"targets": targets})))
    engine.switch(model())
    found, expected = (each.beliefs.view for each in (engine, after(model())))
    np.testing.assert_array_equal(
        found.entities.labels[: len(expected.entities.labels)], expected.entities.labels
    )
    assert_counts_are_votes(found)
    mean = expected.rules.marks + FIXED_MARKS + 1  # of all of an entity's sizes
    assert expected.lasting.profile[:, mean].std() > 0.1
    np.testing.assert_allclose(found.lasting.profile[:, mean], expected.lasting.profile[:, mean], atol=1e-4)


def test_a_model_of_the_same_lineage_keeps_everything():
    engine = after(model())
    before = engine.snapshot()
    engine.switch(Model.from_bytes(model().to_bytes()))
    np.testing.assert_equal(engine.snapshot(), before)


@pytest.mark.parametrize("targets", [{"team": Target(entity="user", classes=("red", "green"))}, {}])
def test_labels_wait_for_a_model_that_has_their_target_and_class(targets):
    engine = after(model_of(RECORDS, ONTOLOGY.model_copy(update={"targets": targets})))
    engine.switch(model())
    rebuilt = after(model())

    def labels(engine):
        return engine.beliefs.view.entities.labels[engine.state.nodes["entity"][engine.state.find(names)]]

    names = [*map(name_of, USERS), *(name_of(Entity("host", str(number))) for number in range(1, 90, 3))]
    assert labels(rebuilt)[:, 3].any()
    np.testing.assert_array_equal(labels(engine), labels(rebuilt))


def test_a_spell_under_a_model_without_targets_loses_no_link_and_misses_no_label():
    engine = after(model())
    engine.switch(Model.untrained())
    changes = to_batch(
        [Label(each, "team", "green", time=0) for each in USERS[:9]]
        + [GraphEvent(Kind.DELETE_NODE, USERS[9], time=RECORDS[-1].time)]
    )
    engine.replay(changes)
    engine.switch(model())
    expected = after(model())
    expected.replay(changes)
    np.testing.assert_allclose(
        *(each.snapshot()["nodes.beliefs.counts"] for each in (engine, expected)), atol=1e-9
    )


def run_shards(engines, events):
    """Deals as a router does, but with no overhearing, and exchanges summaries."""
    for first in range(0, len(events), 50):
        batch = events.slice(first, 50)
        members, rows = (
            batch["participants"].flatten(),
            batch["participants"].value_parent_indices().to_numpy(),
        )
        homes = owners(members.field("type"), members.field("id"), len(engines))
        for_all = np.isin(batch["kind"], [Kind.ADD_NODE, Kind.UPDATE_NODE, Kind.DELETE_NODE, Kind.LABEL])
        for index, engine in enumerate(engines):
            engine.replay(batch.filter(for_all | np.isin(np.arange(len(batch)), rows[homes == index])))
        for index, payload in [news for engine in engines for news in engine.summaries().items()]:
            engines[index].absorb(payload)


def resharded(engines, count, capacity=Capacity()):
    return [
        Engine.resharded(model(), engines, Outputs(), capacity, Shard(index, count)) for index in range(count)
    ]


def owner_of(engines, entity):
    return engines[digests([name_of(entity)])[0] % len(engines)]


def test_splitting_and_joining_changes_no_answer():
    whole = after(model())
    before = whole.snapshot()
    three = resharded([whole], 3)
    two = resharded(three, 2)
    np.testing.assert_equal(whole.snapshot(), before)
    assert max(each.sizes()["pairs"] for each in three) < 0.7 * whole.sizes()["pairs"]
    for engines in (three, two, resharded(two, 1)):
        for entity in USERS:
            owner = owner_of(engines, entity)
            assert ask(owner, entity).value == pytest.approx(ask(whole, entity).value, abs=1e-5)
            for question in (Question.NEIGHBOURS, Question.EMBEDDING):
                found, expected = (each.answer(Query(question, (entity,))) for each in (owner, whole))
                assert (found.ranked, found.embedding) == (expected.ranked, expected.embedding)
    (one,) = engines
    assert all(one.sizes()[name] == whole.sizes()[name] for name in ("entities", "live_edges"))
    later = to_batch(
        [replace(each, time=each.time - RECORDS[0].time + RECORDS[-1].time + 1) for each in RECORDS[:300]]
    )
    np.testing.assert_allclose(*(each.process(later)["intensity"] for each in (one, whole)), rtol=1e-4)


def test_shards_that_were_joined_and_split_again_carry_on_with_exact_counts():
    engines = [Engine(model(), shard=Shard(index, 2)) for index in range(2)]
    run_shards(engines, EVENTS[:1000])
    engines = resharded(engines, 3)
    run_shards(engines, EVENTS[1000:])
    whole = after(model())
    for entity in USERS:
        found, expected = (
            each.state.nodes["history"][
                each.state.find([name_of(entity)])[0], 0, [SENT + TOTAL, RECEIVED + TOTAL]
            ]
            for each in (owner_of(engines, entity), whole)
        )
        np.testing.assert_array_equal(found, expected)
    for engine in engines:
        assert_counts_are_votes(engine.beliefs.view)


def test_too_few_shards_for_the_cap_are_refused():
    with pytest.raises(GraphtideError, match=r"raise capacity\.entities"):
        resharded([after(model())], 1, Capacity(entities=50))


SECRET = user("secret-person")
WITH_SECRET = [
    *RECORDS[:700],
    meeting(RECORDS[699].time, SECRET, USERS[0], Entity("ticket", "secret-ticket")),
    GraphEvent(Kind.ADD_EDGE, USERS[1], SECRET, time=RECORDS[699].time),
    Label(SECRET, "team", "red", time=0),
    *RECORDS[700:720],
    Label(Entity("ticket", "secret-ticket"), "verdict", "bad", time=0),
]


def mentions_secret(arrays):
    return any(b"secret" in array.tobytes() for array in arrays.values())


def test_erasing_leaves_no_name_no_vote_and_no_edge():
    engine = after(model(), to_batch(WITH_SECRET))
    edges = engine.sizes()["live_edges"]
    assert mentions_secret(engine.snapshot())
    assert engine.entities_hashed_to(digests([name_of(SECRET)])[0]) == [SECRET]
    assert engine.erase(SECRET) == [SECRET, Entity("ticket", "secret-ticket")]
    assert not mentions_secret(engine.snapshot()) and engine.erase(SECRET) == []
    assert engine.sizes()["live_edges"] == edges - 1 == engine.state.live_edges().sum()
    engine.replay(EVENTS[720:])
    assert_counts_are_votes(engine.beliefs.view)


@pytest.mark.parametrize("window", [10, 200])
def test_the_trainer_erases_from_its_graph_and_its_window(window):
    trainer = OnlineTrainer(model(), OnlineSettings(window=window))
    trainer.observe(to_batch(WITH_SECRET))
    assert trainer.entities_hashed_to(digests([name_of(SECRET)])[0]) == [SECRET]
    trainer.erase(SECRET)
    assert not mentions_secret(trainer.snapshot())


@pytest.mark.parametrize("capacity", [Capacity(), Capacity(entities=60)])
def test_a_gradual_snapshot_is_the_state_at_its_end(monkeypatch, capacity):
    monkeypatch.setattr(replica, "_BYTES_AT_ONCE", 20_000)
    engines = [Engine(model(), capacity=capacity, shard=Shard(index, 2)) for index in range(2)]
    run_shards(engines, EVENTS[:500])
    copy, steps = GradualSnapshot(engines[0].state), 0
    while (arrays := copy.step(0)) is None:
        run_shards(engines, EVENTS.slice(500 + 10 * steps, 10))
        steps += 1
    assert steps > 30 or capacity.entities == 60
    np.testing.assert_equal(arrays, engines[0].snapshot())


@pytest.mark.parametrize("other", [model, Model.untrained])
def test_what_a_borrower_does_is_undone_even_when_nested(other):
    engine, untouched = after(model(), EVENTS[:500]), after(model(), EVENTS[:500])
    for first in (500, 600):
        with engine.lent_to(model()) as outer:
            outer.replay(EVENTS[first : first + 300])
            halfway = outer.snapshot()
            with outer.lent_to(other()) as inner:
                inner.replay(EVENTS[first + 300 :])
            np.testing.assert_equal(outer.snapshot(), halfway)
        np.testing.assert_equal(engine.snapshot(), untouched.snapshot())
        assert engine.process(EVENTS.slice(first, 100)).equals(untouched.process(EVENTS.slice(first, 100)))


def test_a_what_if_gives_the_prediction_that_would_come_and_changes_nothing():
    engine = after(model(), EVENTS[:900])
    for row in range(900, 1000):
        event = EVENTS.slice(row, 1)
        if event["kind"][0].as_py() in (Kind.LABEL, Kind.DELETE_NODE):
            with pytest.raises(GraphtideError, match="cannot be tried"):
                engine.what_if(event)
            engine.replay(event)
            continue
        before = engine.snapshot()
        tried = engine.what_if(event)
        np.testing.assert_equal(engine.snapshot(), before)
        assert tried.equals(engine.process(event))


def test_borrowing_again_copies_only_the_rows_that_changed(monkeypatch):
    engine, copied = after(model()), []
    with engine.lent_to(model()):
        transfer = replica._transfer
    monkeypatch.setattr(replica, "_transfer", lambda *given: copied.append(len(given[2])) or transfer(*given))
    with engine.lent_to(model()) as borrower:
        borrower.replay(to_batch([meeting(RECORDS[-1].time + 1, user("new"), user("newer"))]))
    assert 0 < sum(copied) < 10
