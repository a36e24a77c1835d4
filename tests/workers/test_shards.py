"""Many shards, and rebuilds, on the real broker."""

import sqlite3
from contextlib import closing

import pytest
from typer.testing import CliRunner

from graphtide import Client
from graphtide.client.dead_letters import read_dead_letters
from graphtide.config.ontology import Ontology
from graphtide.engine import Engine
from graphtide.model import Model
from graphtide.store import Store
from graphtide_schemas.codec import encode, to_batch
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.kinds import MICROSECONDS, Entity, Kind
from graphtide_schemas.queries import Query, Question
from graphtide_schemas.records import Interaction
from graphtide_workers.cli import build_app
from graphtide_workers.control.deployment import join
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.control.rebuild import start_generation
from graphtide_workers.runtime.process import variables_for
from tests.support.topics import write_values
from tests.support.waiting import wait_until
from tests.support.workers import (
    assert_equals_clean_replay,
    assert_served_as,
    drain,
    nudged,
    predicted_ids,
    publish,
    read_answers,
    read_predictions,
    running,
    worker_settings,
    world,
    world_model,
)


def test_two_workers_share_three_shards_and_merge_graph_wide_answers(broker, prefix, tmp_path):
    settings = worker_settings(broker, prefix, tmp_path, partitions=2, shards=3)
    events, model = world().events, world_model()
    query = Query(Question.LIKELIEST_ITEMS, kind=Kind.DELETE_EDGE, top=1000, query_id="edges")
    with running(settings, model) as first, running(settings, model) as second, Client(settings) as client:
        wait_until(
            lambda: {len(each.status.shards) for each in (first, second)} == {1, 2}, "the shards to spread"
        )
        publish(settings, events)
        drain(first)
        answer = client.ask(query)
        assert client.ask(Query(Question.NEXT_NODE)).wait.expected > 0
        drain(first)
    assert sorted(read_predictions(settings)["event_id"].to_pylist()) == predicted_ids(events)
    assert_equals_clean_replay(Pipeline.existing(settings))

    whole = Engine(model)
    whole.replay(events)
    edges = sorted((each.entities, each.name) for each in whole.answer(query).ranked)
    assert sorted((each.entities, each.name) for each in answer.ranked) == edges != []
    assert len(read_answers(settings, ["edges"])) == 1


def test_a_backlog_merges_by_time_across_routers_under_back_pressure(broker, prefix, tmp_path):
    """Each producer's times interleave with the others'. Out of order, events would be flagged late."""
    settings = worker_settings(broker, prefix, tmp_path, partitions=4, worker={"rows_ahead": 64})
    events = [
        Interaction.between(f"u{n % 11}", f"v{n % 13}", time=1000 + n, event_id=f"e{n:04}")
        for n in range(900)
    ]
    for number in range(3):
        write_values(settings, settings.topics.interactions, map(encode, events[number::3]), partition=number)
    query = Query(Question.NEIGHBOURS, (Entity("node", "u0"),), time=1023 * MICROSECONDS, query_id="then")
    write_values(settings, settings.topics.queries, [encode(query)], partition=3)
    most_waiting = []
    with running(settings) as worker:
        worker.on_commit.append(lambda *_: most_waiting.append(worker.status.shards[0].waiting))
        drain(worker)
    predictions = read_predictions(settings)
    assert max(most_waiting) <= 3 * 64 + 1
    assert_served_as(predictions, Engine(Model.untrained()).process(to_batch(events)))
    (answer,) = read_answers(settings, ["then"])
    assert [each.entities[0].id for each in answer.ranked] == ["v9", "v11", "v0"]


def test_a_rebuild_changes_the_shard_count_and_repeats_nothing(broker, prefix, tmp_path):
    two = worker_settings(broker, prefix, tmp_path, shards=2)
    one = worker_settings(broker, prefix, tmp_path, shards=1)
    events, model = world().events, world_model()
    write_values(two, two.topics.interactions, [b"not avro"])
    write_values(two, two.topics.queries, [encode(Query(Question.NEXT_NODE, query_id="once"))])
    publish(two, events.slice(0, 1000))
    with pytest.raises(GraphtideError, match="has been rebuilt"), running(two, model) as worker:
        drain(worker)
        wait_until(lambda: read_answers(two, ["once"]), "the answer")
        with pytest.raises(GraphtideError, match=r"in 2 shards.*graphtide reshard --shards 1"):
            join(one, None)
        start_generation(one, Store(one), None)
        wait_until(worker.outcome.done, "the old worker to stop")

    publish(one, events.slice(1000))
    with running(one) as worker:
        drain(worker)
    predictions = read_predictions(one)
    assert sorted(predictions["event_id"].to_pylist()) == predicted_ids(events)
    engine = Engine(model)
    engine.replay(events.slice(0, 1000))
    later = engine.process(events.slice(1000))
    assert_served_as(predictions.slice(len(predictions) - len(later)), later)
    assert len(list(read_dead_letters(one))) == len(read_answers(one, ["once"])) == 1


def test_an_ontology_may_only_grow(broker, prefix, tmp_path):
    def with_ontology(text):
        (tmp_path / "ontology.toml").write_text(text)
        return worker_settings(broker, prefix, tmp_path, ontology=tmp_path / "ontology.toml")

    user = '[entities.user.attributes]\nage = "number"\n'
    join(with_ontology(user), None)
    grown = with_ontology(user + "[entities.device]\n")
    assert join(grown, None).deployment.ontology == Ontology.load(grown.ontology)
    changed = with_ontology(user.replace("number", "text") + "[entities.device]\n")
    with pytest.raises(GraphtideError, match=r"entities\.user\.attributes\.age.*graphtide rebuild"):
        join(changed, None)
    start_generation(changed, Store(changed), None)
    assert join(changed, None).deployment.generation == 2


def test_a_workers_model_goes_live_once_whatever_it_was_trained_on(broker, prefix, tmp_path):
    settings = worker_settings(broker, prefix, tmp_path)
    first, second = world_model(), nudged(world_model(), 1)
    models = join(settings, first).store.models
    join(settings, second)
    assert models.live().version == second.version
    models.roll_back()
    join(settings, second)
    assert models.live() == (first.version, True)
    models.lift_hold()
    join(settings, Model.untrained())
    assert models.live().version == Model.untrained().version


def test_the_wrong_database_is_refused_and_a_lost_one_can_be_rebuilt(broker, prefix, tmp_path):
    settings = worker_settings(broker, prefix, tmp_path)
    publish(settings, world().events.slice(0, 100))
    with running(settings, world_model()) as worker:
        drain(worker)
    empty = worker_settings(broker, prefix, tmp_path, database_url=f"sqlite:///{tmp_path}/other.db")
    with pytest.raises(GraphtideError, match="not with this database"):
        join(empty, None)
    start_generation(empty, Store(empty), world_model())
    publish(settings, world().events.slice(100, 100))
    with running(empty) as worker:
        drain(worker)
    assert_served_as(read_predictions(empty), Engine(world_model()).process(world().events.slice(0, 200)))


def test_a_rebuild_with_another_database_spares_live_workers_and_repeats_nothing(
    broker, prefix, tmp_path, monkeypatch
):
    def with_database(name):
        return worker_settings(broker, prefix, tmp_path, database_url=f"sqlite:///{tmp_path}/{name}.db")

    def rebuild(settings, model):
        return start_generation(settings, Store(settings), model)

    right, wrong, copy, third = map(with_database, ["right", "wrong", "copy", "third"])
    events, model = world().events, world_model()
    write_values(right, right.topics.interactions, [b"not avro"])
    publish(right, events.slice(0, 100))
    with running(right, model) as worker:
        drain(worker)
        with pytest.raises(GraphtideError, match="another database are running"):
            rebuild(wrong, Model.untrained())
        with closing(sqlite3.connect(tmp_path / "right.db")) as connection:
            connection.execute("VACUUM INTO ?", [str(tmp_path / "copy.db")])
        with monkeypatch.context() as patch, pytest.raises(GraphtideError, match="another database"):
            patch.setattr("graphtide_workers.control.generations._STOP_SECONDS", 0.5)
            rebuild(copy, None)
    with pytest.raises(GraphtideError, match="--model or --untrained"):
        rebuild(wrong, None)

    rebuild(wrong, model)
    publish(right, events.slice(100, 100))
    with running(wrong) as worker:
        drain(worker)
    with pytest.raises(GraphtideError, match="not with this database since"):
        join(right, None)
    with pytest.raises(GraphtideError, match="--model or --untrained"):
        rebuild(right, None)
    rebuild(right, model)
    rebuild(third, model)  # after a generation that predicted nothing itself
    publish(right, events.slice(200, 100))
    with running(third) as worker:
        drain(worker)
    assert_served_as(read_predictions(third), Engine(model).process(events.slice(0, 300)))
    assert len(list(read_dead_letters(third))) == 1


def test_the_rebuild_command_makes_the_state_before_it_returns(broker, prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = worker_settings(broker, prefix, tmp_path)
    join(settings, None)
    publish(settings, to_batch(Interaction.between(f"u{n}", "v", time=n) for n in range(20)))
    command = ["rebuild", "--shards", "2"]
    CliRunner().invoke(build_app(), command, env=variables_for(settings), catch_exceptions=False)
    pipeline = Pipeline.existing(settings)
    assert all(pipeline.snapshots(f"shard-{shard}").latest_notes()["offset"] for shard in range(2))
    assert len(read_predictions(settings)) == 20
    assert all(path.name.startswith("graphtide.db") for path in tmp_path.iterdir())
