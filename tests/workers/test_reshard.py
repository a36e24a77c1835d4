"""`graphtide reshard` on the real broker."""

from contextlib import closing

import pytest
from confluent_kafka.admin import AdminClient
from typer.testing import CliRunner

from graphtide import Client
from graphtide.client.dead_letters import read_dead_letters
from graphtide.engine import Engine
from graphtide.online import OnlineSettings
from graphtide.store.tables import snapshots
from graphtide_schemas.codec import encode, encode_events
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.kinds import Kind
from graphtide_schemas.queries import Query, Question
from graphtide_workers.cli import build_app
from graphtide_workers.control import generations
from graphtide_workers.control.deployment import join
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.operations import catching_up
from graphtide_workers.operations.reshard import reshard
from graphtide_workers.runtime.process import variables_for
from graphtide_workers.trainer.agent import TrainerAgent
from tests.support.topics import expire, write_values
from tests.support.waiting import wait_until
from tests.support.workers import (
    assert_served_as,
    drain,
    predicted_ids,
    publish,
    read_answers,
    read_predictions,
    running,
    wait_for,
    worker_settings,
    world,
    world_model,
)

NEVER_DUE = OnlineSettings(first_round=10**9)


class Interrupted(BaseException):
    pass


def interrupt(*_, **__):
    raise Interrupted


def interrupt_at(*step):
    return lambda *reported: reported[:2] == step and interrupt()


def with_shards(settings, shards):
    return settings.model_copy(update={"shards": shards})


def events_the_trainer_has_seen(settings):
    with (
        closing(Pipeline.existing(settings)) as pipeline,
        closing(TrainerAgent(pipeline, NEVER_DUE)) as agent,
    ):
        wait_until(lambda: agent.step() or agent.follower.is_caught_up, "the trainer to catch up")
        agent.save()
        return agent.trainer.snapshot()["positions"][-1]


def test_a_reshard_in_mid_backlog_survives_interruptions_and_loses_and_repeats_nothing(
    broker, prefix, tmp_path, monkeypatch
):
    two = worker_settings(broker, prefix, tmp_path, partitions=2, shards=2, worker={"rows_ahead": 64})
    three = with_shards(two, 3)
    events = world().events.slice(0, 1500)
    model = world_model()
    values = encode_events(events)
    write_values(two, two.topics.interactions, [b"not avro"], partition=0)
    write_values(two, two.topics.queries, [encode(Query(Question.NEXT_NODE, time=0, query_id="once"))])
    for partition in range(2):
        write_values(two, two.topics.interactions, values[partition::2], partition=partition)

    def stop_in_the_middle(*_):
        if sum(shard.events for shard in worker.status.shards.values()) > 1200:
            worker.stop()

    with running(two, model, stop_in_the_middle) as worker:
        worker.outcome.result(120)
    assert 0 < events_the_trainer_has_seen(two) < len(events)
    with closing(Pipeline.existing(two)) as pipeline:
        with pipeline.store.database.writing() as connection:  # as if its worker had been killed
            connection.execute(snapshots.delete().filter_by(owner="shard-1"))
        routed = [pipeline.progress.router_offsets(router, settled=True)[1].offset for router in range(2)]
    expire(two, [two.topics.interactions], routed)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(catching_up.ShardJob, "close", interrupt)
        reshard(three)
    with pytest.raises(GraphtideError, match="graphtide reshard --shards 3"):
        join(two, None)
    with pytest.raises(Interrupted):
        reshard(with_shards(two, 5), report=interrupt_at("Making the new shards", 4))
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(generations, "replace_inbox", interrupt)
        reshard(three)
    deployment = reshard(three)
    assert generations.generations(three) == [deployment.generation] == [2]
    assert any(any(handover.note["sent"]) for handover in deployment.handovers.values()), "no row waited"

    for partition in range(2):  # the producers send it all again
        write_values(two, two.topics.interactions, values[partition::2], partition=partition)
    query = Query(Question.LIKELIEST_ITEMS, kind=Kind.DELETE_EDGE, top=1000)
    with running(three) as worker, Client(three) as client:
        drain(worker)
        edges = client.ask(query).ranked
    assert sorted(read_predictions(three)["event_id"].to_pylist()) == predicted_ids(events)
    assert len(list(read_dead_letters(three))) == len(read_answers(three, ["once"])) == 1
    assert events_the_trainer_has_seen(three) == len(events)
    whole = Engine(model)
    whole.replay(events)
    expected = sorted((each.entities, each.name) for each in whole.answer(query).ranked)
    assert sorted((each.entities, each.name) for each in edges) == expected != []


def test_the_command_stops_the_workers_and_goes_on_when_kafka_has_dropped_everything(
    broker, prefix, tmp_path
):
    def command(*options):
        variables = variables_for(settings) | {"GRAPHTIDE_SHARDS": ""}
        CliRunner().invoke(build_app(), ["reshard", *options], env=variables, catch_exceptions=False)

    settings = worker_settings(broker, prefix, tmp_path)
    events = world().events
    publish(settings, events.slice(0, 300))
    with pytest.raises(GraphtideError, match="resharded"), running(settings, world_model()) as worker:
        drain(worker)
        expire(settings, settings.topics.inputs)
        command("--shards", "2")
        wait_for(worker, lambda: False, "the worker to stop")
    command("--shards", "1")
    publish(settings, events.slice(300, 100))
    with running(settings) as worker:
        drain(worker)

    expire(settings, [worker.pipeline.inbox])
    with AdminClient(settings.kafka.confluent_config()) as admin:
        for deleted in admin.delete_consumer_groups([worker.pipeline.named("offsets")]).values():
            deleted.result()
    publish(settings, events.slice(400, 100))
    with pytest.raises(GraphtideError, match="graphtide reshard --allow-expired"):
        join(settings, None)
    with pytest.raises(GraphtideError, match=r"committed offset.*--allow-expired"):
        command()
    command("--allow-expired")
    with running(settings) as worker:
        drain(worker)
    assert_served_as(read_predictions(settings), Engine(world_model()).process(events.slice(0, 500)))
