"""One worker on the real broker."""

import pyarrow as pa
import pytest
import sqlalchemy as sql
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from graphtide import Client, Publisher
from graphtide.client.dead_letters import read_dead_letters
from graphtide.engine import Engine
from graphtide.files import read_events
from graphtide.store.tables import snapshot_chunks, snapshots
from graphtide_schemas.codec import encode, to_batch
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.kinds import Entity
from graphtide_schemas.queries import Query, Question
from graphtide_schemas.records import Interaction
from graphtide_workers.kafka.feed import LogExpired
from tests.support.topics import write_values
from tests.support.workers import (
    assert_served_as,
    drain,
    nudged,
    publish,
    read_predictions,
    running,
    wait_for,
    worker_settings,
    world,
    world_model,
)


@pytest.fixture
def settings(broker, prefix, tmp_path):
    return worker_settings(broker, prefix, tmp_path)


def chatter(count, first=0):
    pairs = ((f"u{n % 7}", f"u{n % 5 + 7}", n) for n in range(first, first + count))
    return to_batch(Interaction.between(a, b, time=1000 + n, event_id=f"e{n:04}") for a, b, n in pairs)


def test_a_mixed_stream_gives_what_the_engine_gives_live_and_from_a_backlog(broker, prefix, tmp_path):
    settings = worker_settings(broker, prefix, tmp_path, partitions=2)
    events, model = world().events, world_model()
    with Publisher(settings) as publisher:
        with running(settings, model) as worker:
            drain(worker)
            for start in range(0, 1500, 100):
                publisher.publish_batch(events.slice(start, 100))
            publisher.flush()
            drain(worker)
        publisher.publish_batch(events.slice(1500))
    with running(settings) as worker:
        drain(worker)
        assert worker.status.shards[0].events == len(events) - 1500
    assert_served_as(read_predictions(settings), Engine(model).process(events))


def test_a_file_published_twice_counts_once_and_repeated_rows_all_count(settings, tmp_path):
    path = tmp_path / "events.csv"
    path.write_text("source,target,time\n" + "a,b,1000\n" * 3 + "b,c,1001\n")
    events = read_events(path).slice(0, 4)
    with running(settings) as worker:
        publish(settings, events.slice(0, 2))  # as if interrupted
        publish(settings, events)
        publish(settings, events)
        drain(worker)
    predictions = read_predictions(settings)
    assert predictions["event_id"].to_pylist() == events["event_id"].to_pylist()
    assert all("warming_up" in flags for flags in predictions["flags"].to_pylist())
    assert worker.status.shards[0].resends == 6


def test_bad_records_are_dead_lettered_with_their_bytes_and_the_stream_goes_on(settings):
    good = [encode(Interaction.between("a", "b", time=1000 + n, event_id=f"good{n}")) for n in range(2)]
    bad = [
        b"not avro",
        None,
        good[0][:-3],
        encode(Interaction.between("", "b")),
        encode(Interaction.between("a", "b", attributes={"amount": float("nan")})),
    ]
    write_values(settings, settings.topics.interactions, [good[0], *bad, good[1]])
    write_values(settings, settings.topics.queries, [good[0]])
    with running(settings) as worker:
        drain(worker)
    letters = sorted(read_dead_letters(settings), key=lambda letter: (letter.topic, letter.offset))
    expected = [(settings.topics.interactions, offset, value) for offset, value in enumerate(bad, 1)]
    assert [(each.topic, each.offset, each.value) for each in letters] == [
        *expected,
        (settings.topics.queries, 0, good[0]),
    ]
    assert all(letter.reason for letter in letters)
    assert read_predictions(settings)["event_id"].to_pylist() == ["good0", "good1"]


def test_a_promotion_switches_in_place_and_queries_see_the_state(settings):
    model, events = world_model(), world().events
    better, engine = nudged(model, 1), Engine(model)
    expected = [engine.process(events.slice(0, 500))]
    engine.switch(better)
    expected.append(engine.process(events.slice(500, 500)))
    anchor = expected[1]["entities"][-1][0].as_py()
    query = Query(Question.NEXT_PARTNERS, (Entity(anchor["type"], anchor["id"]),))
    with running(settings, model) as worker, Client(settings) as client:
        publish(settings, events.slice(0, 500))
        drain(worker)
        worker.pipeline.store.models.add(better, "import")
        worker.pipeline.store.models.promote(better.version)
        wait_for(worker, lambda: worker.status.shards[0].model_version == better.version, "the switch")
        publish(settings, events.slice(500, 500))
        drain(worker)
        answer = client.ask(query)
    assert_served_as(read_predictions(settings), pa.concat_batches(expected))
    assert answer.model_version == better.version
    assert (
        [each.entities for each in answer.ranked]
        == [each.entities for each in engine.answer(query).ranked]
        != []
    )


def test_a_corrupt_snapshot_falls_back_and_an_expired_log_stops_the_worker(settings):
    def run_with(events):
        publish(settings, events)
        with running(settings) as worker:
            drain(worker)
        return worker

    def corrupt_the_newest(store):
        with store.database.writing() as connection:
            newest = connection.scalar(sql.select(sql.func.max(snapshots.c.id)))
            connection.execute(
                snapshot_chunks.update().filter_by(snapshot=newest, number=0).values(content=b"x")
            )

    run_with(chatter(30))
    pipeline = run_with(chatter(30, 30)).pipeline
    corrupt_the_newest(pipeline.store)
    run_with(chatter(30, 60))
    model = pipeline.store.models.load(pipeline.live_version)
    assert_served_as(read_predictions(settings), Engine(model).process(chatter(90)))

    corrupt_the_newest(pipeline.store)
    with AdminClient(settings.kafka.confluent_config()) as admin:
        for deleted in admin.delete_records([TopicPartition(pipeline.inbox, 0, -1)]).values():
            deleted.result()
    with pytest.raises(LogExpired, match=f"{pipeline.inbox} partition 0.*graphtide reshard --allow-expired"):
        run_with(chatter(30, 90))
    assert len(read_predictions(settings)) == 90


def test_lost_offsets_stop_the_worker_before_it_repeats_a_prediction(settings):
    publish(settings, chatter(10))
    with running(settings) as worker:
        drain(worker)
    with AdminClient(settings.kafka.confluent_config()) as admin:
        for deleted in admin.delete_consumer_groups([worker.pipeline.named("offsets")]).values():
            deleted.result()
    with pytest.raises(GraphtideError, match="lost the committed offset"), running(settings) as worker:
        wait_for(worker, lambda: False, "the worker to stop")
    assert len(read_predictions(settings)) == 10
