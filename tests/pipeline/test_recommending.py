"""Partners for recommendation, similar entities, and the list that a prediction carries."""

import math
from dataclasses import replace

import numpy as np
import pytest

from graphtide.config.options import Outputs
from graphtide.engine import Engine
from graphtide.evaluation import fit, measure
from graphtide.events.screening import SCREENED_FEATURES
from graphtide.features.paths import Paths
from graphtide.features.readings import SLOT, target_features
from graphtide.model import Model
from graphtide.state.admission import admit
from graphtide.state.walk import Observations, walk_through
from graphtide.training import TrainingSettings, train
from graphtide_schemas.codec import to_batch
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.many_sources import MAX_SOURCES
from graphtide_schemas.queries import Query, Question
from graphtide_schemas.records import Interaction
from tests.support.graphs import run, scrambled_model, unruly_records
from tests.support.streams import rows_as_events

BRIEF = TrainingSettings(effort=0.15)


@pytest.fixture(scope="module")
def purchases():
    random = np.random.default_rng(0)
    return [
        (
            Entity("user", str(random.integers(40))),
            Entity(random.choice(["book", "film"]), str(random.integers(12))),
        )
        for _ in range(300)
    ]


@pytest.fixture(scope="module")
def engine(purchases):
    return run(
        scrambled_model(), [Interaction.between(*pair, time=time) for time, pair in enumerate(purchases)]
    )[0]


def scores(engine, question, entity, **options):
    answer = engine.answer(Query(question, entity, top=1000, **options))
    assert answer.error is None
    return {line.entities[-1]: line.score for line in answer.ranked}


def test_partners_can_be_kept_to_those_not_yet_chosen_and_to_one_type(engine, purchases):
    user = purchases[-1][0]
    chosen = {item for buyer, item in purchases if buyer == user}
    everyone = scores(engine, Question.NEXT_PARTNERS, user)
    assert chosen < everyone.keys()
    assert scores(engine, Question.NEXT_PARTNERS, user, new_only=True, entity_type="book") == {
        item: score for item, score in everyone.items() if item.type == "book" and item not in chosen
    }
    assert scores(engine, Question.NEXT_PARTNERS, user, new_only=True).keys() == everyone.keys() - chosen - {
        user
    }


@pytest.mark.parametrize("side", [0, 1])
def test_similarity_is_the_cosine_between_audiences(engine, purchases, side):
    audiences = {pair[side]: set() for pair in purchases}
    for pair in purchases:
        audiences[pair[side]].add(pair[1 - side])
    own = audiences.pop(purchases[0][side])
    expected = {
        other: len(own & theirs) / math.sqrt(len(own) * len(theirs))
        for other, theirs in audiences.items()
        if own & theirs
    }
    assert scores(engine, Question.SIMILAR, purchases[0][side]) == pytest.approx(expected)


def test_those_who_wrote_to_an_audience_do_not_share_it():
    pairs = ["ax", "ay", "za"]
    engine, _ = run(
        scrambled_model(), [Interaction.between(*pair, time=time) for time, pair in enumerate(pairs)]
    )
    assert scores(engine, Question.SIMILAR, "x") == {Entity("node", "y"): 1}


@pytest.mark.parametrize("question", [Question.NEXT_PARTNERS, Question.SIMILAR])
def test_many_sources_each_get_their_own_lines(engine, question):
    sources = (Entity("user", "3"), Entity("user", "nobody"), Entity("user", "1"))
    query = Query(question, sources, top=2, new_only=True, query_id="all")
    answer = engine.answer(query)
    assert (answer.query_id, answer.flags) == ("all", ("unknown_entity",))
    assert [(*line.entities, line.score) for line in answer.ranked] == [
        (source, *line.entities, line.score)
        for source in sources
        for line in engine.answer(replace(query, entities=(source,))).ranked
    ]
    assert "up to 1,000" in engine.answer(replace(query, entities=sources[:1] * (MAX_SOURCES + 1))).error
    assert "100,000 lines" in engine.answer(replace(query, entities=sources * 10, top=5000)).error


def test_the_shortlist_is_ordered_by_the_screens_weights_on_the_features_that_the_head_reads():
    model = scrambled_model()
    screening, state = model.network.screening, Engine(model).state
    named = np.array([bool(name) for name in SCREENED_FEATURES])
    random = np.random.default_rng(0)
    screening.weights.numpy()[:] = random.normal(size=len(named)) * named
    admitted = admit(state, to_batch(unruly_records(400)))
    screen = screening.screen(admitted.relation_codes, 40)
    seen = Observations.blank(admitted.events, admitted.events.owned, state.layout, False, screen)
    walk_through(state, Paths.empty(), admitted, seen, model.design.foresight)
    columns = [target_features(state.layout).index(name) for name in SCREENED_FEATURES if name]
    exact = np.log1p(seen.candidates.features[:, columns]) @ screening.weights[0].numpy()[named]
    listed = seen.candidates.links[:, SLOT].reshape(400, -1) > 0
    steps = np.diff(exact.reshape(400, -1))[listed[:, 1:]]
    # Each of its logarithms is up to 0.06 out, so close neighbours may swap.
    assert len(steps) > 3000 and steps.max() < 0.06 * screening.weights[0].abs().sum()


def test_a_prediction_lists_nearly_what_a_query_would_where_pairs_never_repeat():
    """Each reader goes once to each of some titles, of which a few are far more popular than the rest."""
    random = np.random.default_rng(0)
    odds = 1 / np.arange(1, 301)
    draws = zip(random.integers(250, size=7000), random.choice(300, 7000, p=odds / odds.sum()), strict=True)
    events = rows_as_events(
        (f"r{reader}", f"t{title}", 600 * row) for row, (reader, title) in enumerate(dict.fromkeys(draws))
    )
    results = measure(fit(events, settings=BRIEF), events, ["listed_hits", "queried_hits"], every=3)
    assert results["listed_hits"] >= 0.9 * results["queried_hits"] > 0.05


def test_after_brief_training_a_source_gets_partners_of_the_relations_that_its_type_has():
    random = np.random.default_rng(0)

    def event(time):
        relation, source, target = ("query", "host", "domain") if time % 10 == 0 else ("open", "user", "file")
        ends = (Entity(each, str(random.integers(15))) for each in (source, target))
        return Interaction.between(*ends, relation, time=time)

    events = to_batch([event(time) for time in range(1500)])
    engine = Engine(
        Model.from_bytes(train(events, settings=TrainingSettings(effort=0.02)).to_bytes()), Outputs()
    )
    listed = engine.process(events)["next_partners"][1490].as_py()
    asked = engine.answer(Query(Question.NEXT_PARTNERS, Entity("host", "1"), Kind.INTERACTION, top=15)).ranked
    assert {each["type"] for each in listed} == {line.entities[0].type for line in asked} == {"domain"}
    assert sum(line.score for line in asked) > 0.9
