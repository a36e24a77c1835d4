"""No record, query, variable or long wait stops a worker. On the real broker."""

import random
import time
from dataclasses import replace
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from aiokafka.consumer import subscription_state
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from graphtide import Client, Publisher
from graphtide.client.connection import Topic, create_topics
from graphtide.client.dead_letters import read_dead_letters
from graphtide.engine import Engine
from graphtide.model import Model
from graphtide_schemas.codec import decode, encode, encode_events, to_batch
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.queries import Answer, Query, Question
from graphtide_schemas.records import GraphEvent, Interaction
from graphtide_workers.control.deployment import join
from graphtide_workers.inbox.intake import Intake
from graphtide_workers.inbox.messages import Summaries, unpack
from graphtide_workers.inbox.pieces import pack_to_fit
from graphtide_workers.kafka.limits import LEAST_BYTES
from graphtide_workers.router import lane, router
from graphtide_workers.trainer.follower import Follower
from tests.support.topics import expire, read_messages, write_values
from tests.support.waiting import wait_until
from tests.support.workers import (
    assert_equals_clean_replay,
    assert_served_as,
    drain,
    publish,
    read_predictions,
    running,
    wait_for,
    worker_settings,
)


@pytest.fixture
def settings(broker, prefix, tmp_path):
    return worker_settings(broker, prefix, tmp_path)


def chatter(*event_ids, first=0):
    return to_batch(
        Interaction.between(f"u{n % 7}", f"v{n % 5}", time=1000 + n, event_id=str(event_id))
        for n, event_id in enumerate(event_ids, first)
    )


def set_limit(settings, topic, limit):
    entry = ConfigEntry("max.message.bytes", str(limit), incremental_operation=AlterConfigOpType.SET)
    admin = AdminClient(settings.kafka.confluent_config())
    resource = ConfigResource("topic", topic, incremental_configs=[entry])
    admin.incremental_alter_configs([resource])[resource].result()
    wait_until(
        lambda: (
            admin.describe_configs([resource])[resource].result()["max.message.bytes"].value == str(limit)
        ),
        "the limit",
    )


def test_everything_fits_topics_with_kafkas_default_limit_and_then_a_lower_one(broker, prefix, tmp_path):
    """The ids are random, so that compression is no help."""
    settings, chance = worker_settings(broker, prefix, tmp_path, shards=2), random.Random(0)
    topics = settings.topics
    outputs = [Topic(topics.predictions, 1), Topic(topics.dead_letters, 1), Topic(topics.named("inbox-1"), 2)]
    create_topics(settings, outputs)

    def name(size):
        return chance.randbytes(size // 2).hex()

    def crowd(event_id):
        return Interaction(
            "", [("member", "node", name(3900)) for _ in range(250)], time=9000, event_id=event_id
        )

    pairs = [GraphEvent(Kind.ADD_EDGE, name(2000), name(2000), time=n, event_id=f"e{n}") for n in range(300)]
    query = Query(Question.LIKELIEST_ITEMS, kind=Kind.DELETE_EDGE, top=10_000)
    junk = chance.randbytes(999_000)
    with running(settings) as worker, Client(settings) as client:
        publish(settings, to_batch([*pairs, crowd("whole")]))
        write_values(settings, topics.interactions, [junk])
        drain(worker)
        answer = client.ask(query, 120)
        assert "truncated" in answer.flags and 500_000 < len(encode(answer)) < 2**20
        assert [each.score for each in answer.ranked] == sorted(
            (each.score for each in answer.ranked), reverse=True
        )

        for topic in outputs:
            set_limit(settings, topic.name, LEAST_BYTES)
        publish(
            settings,
            to_batch(
                [
                    crowd("cut"),
                    *(Interaction.between(each.source, each.target, time=9001) for each in pairs[:50]),
                ]
            ),
        )
        write_values(settings, topics.interactions, [junk])
        drain(worker)
        assert 0 < len(client.ask(query, 120).ranked) < 100
        drain(worker)
    predictions = {each["event_id"]: each for each in read_predictions(settings).to_pylist()}
    assert len(predictions) == len(read_predictions(settings)) == 352
    assert [event_id for event_id, each in predictions.items() if "truncated" in each["flags"]] == ["cut"]
    assert len(predictions["whole"]["entities"]) == 250 > len(predictions["cut"]["entities"]) > 0
    whole, cut = read_dead_letters(settings)
    assert (
        whole.value == junk and junk.startswith(cut.value) and len(cut.value) + cut.omitted_bytes == len(junk)
    )

    set_limit(settings, topics.predictions, 1000)
    with (
        pytest.raises(GraphtideError, match=r"predictions has max\.message\.bytes=1000"),
        running(settings) as worker,
    ):
        wait_for(worker, lambda: False, "the worker to stop")


@pytest.mark.parametrize("name", ["labels", "inbox-1"])
def test_a_compacted_input_or_inbox_is_refused(settings, name):
    create_topics(settings, [Topic(settings.topics.named(name), 1, {"cleanup.policy": "compact,delete"})])
    with pytest.raises(GraphtideError, match=f"{name} has cleanup.policy=compact,delete"):
        join(settings, None)


@pytest.mark.parametrize("seed", range(5))
def test_pieces_of_several_senders_come_together_through_snapshots(seed):
    chance, intake = random.Random(seed), Intake()
    sent = {
        sender: [Summaries(sender.encode() + chance.randbytes(chance.randrange(900))) for _ in range(5)]
        for sender in "abc"
    }
    queues = [[value for each in sent[sender] for value in pack_to_fit(each, sender, 200)] for sender in sent]
    received = []
    while queues := [queue for queue in queues if queue]:
        value = chance.choice(queues).pop(0)
        assert len(value) <= 200
        intake = Intake.restore(intake.snapshot())
        received += filter(None, [intake.pieces.whole(unpack(value))])
    assert sorted(received, key=lambda each: each.payload[0]) == [
        each for sender in sent for each in sent[sender]
    ]


class Panic(BaseException):
    """As a Rust library raises."""


def test_no_reader_in_a_worker_holds_all_that_a_compressed_fetch_does(settings):
    """80 MB, in less than one fetch, on their way through the inbox to the shard and the trainer."""
    attributes = {f"text {n}": "x" * 65_000 for n in range(15)}
    events = (Interaction.between("a", "b", time=n, attributes=attributes) for n in range(80))
    compressed = settings.model_copy(
        update={"kafka": settings.kafka.model_copy(update={"compression": "zstd"})}
    )
    with Publisher(compressed) as publisher:
        for event in events:
            publisher.publish_batch(to_batch([event]))
    sizes = []
    with running(compressed, on_commit=lambda _, events, __: sizes.append(len(events))) as worker:
        drain(worker)
        follower, followed = Follower(worker.pipeline, None), []
        wait_until(lambda: followed.append(len(follower.poll())) or sum(followed) == 80, "the trainer")
        follower.close()
    assert sum(sizes) == 80 and max(sizes + followed) < 30


def test_an_exception_anywhere_costs_only_its_record(settings, monkeypatch):
    decode_events, deal, process = lane.decode_events, router.deal, Engine.process

    def has(events, word):
        return pc.any(pc.starts_with(events["event_id"], word)).as_py()

    def failing_decode(values, *rest):
        if any(b"decode" in value for value in values):
            raise Panic("decoding")
        return decode_events(values, *rest)

    def failing_deal(rows, shards):
        return deal(rows, shards)[len(rows) + shards] if has(rows, "deal") else deal(rows, shards)

    def failing_process(engine, events):
        """After it has changed the state, and not in a replay."""
        predictions = process(engine, events)
        return 1 / 0 if has(events, "engine") else predictions

    monkeypatch.setattr(lane, "decode_events", failing_decode)
    monkeypatch.setattr(router, "deal", failing_deal)
    monkeypatch.setattr(Engine, "process", failing_process)
    poisons = {5: "decode", 6: "engine 1", 20: "deal", 21: "engine 2", 45: "engine 3"}
    events = chatter(*(poisons.get(n, n) for n in range(80)))
    values = encode_events(events)
    with running(settings) as worker:
        for first in (0, 40):
            write_values(settings, settings.topics.interactions, values[first : min(first + 40, 60)])
            drain(worker)
        assert (worker.status.shards[0].dead_letters, worker.status.shards[0].restarts) == (3, 1)
    # With no snapshot the whole inbox is replayed, which must leave out the same events.
    monkeypatch.setattr(type(worker.pipeline.snapshots("shard-0")), "latest", lambda _: None)
    write_values(settings, settings.topics.interactions, values[60:])
    with running(settings) as worker:
        drain(worker)
    letters = sorted(read_dead_letters(settings), key=lambda letter: letter.offset)
    assert [(each.topic, each.offset, decode(each.value).event_id) for each in letters] == [
        (settings.topics.interactions, *poison) for poison in poisons.items()
    ]
    assert "ZeroDivisionError" in letters[1].reason
    sound = events.filter(pa.array([n not in poisons for n in range(80)]))
    assert_served_as(read_predictions(settings), Engine(Model.untrained()).process(sound))


def test_an_engine_that_fails_on_every_event_stops_the_worker_and_refuses_nothing(settings, monkeypatch):
    with pytest.raises(RuntimeError, match="no one event is the cause"), running(settings) as worker:
        drain(worker)
        monkeypatch.setattr(Engine, "process", lambda *_: 1 / 0)
        publish(settings, chatter(1, 2, 3))
        wait_for(worker, lambda: False, "the worker to stop")
    assert list(read_dead_letters(settings)) == []


def test_queries_that_expired_unread_are_told_of_and_a_flood_is_overtaken(settings):
    def queries(name, count, **more):
        question = Query(Question.NEIGHBOURS, (Entity("node", "u0"),), **more)
        return [encode(replace(question, query_id=f"{name} {n}")) for n in range(count)]

    topics = settings.topics
    with running(settings) as worker:
        drain(worker)
    write_values(settings, topics.queries, queries("expired", 3))
    expire(settings, [topics.queries])
    write_values(settings, topics.queries, [*queries("timed", 500, time=0), *queries("flood", 500)])
    publish(settings, chatter("event"))
    with running(settings) as worker:
        wait_for(
            worker, lambda: worker.status.shards and worker.status.shards[0].answers == 1000, "the answers"
        )
    (letter,) = read_dead_letters(settings)
    assert (letter.topic, letter.offset) == (topics.queries, 0) and "0 to 2 expired" in letter.reason
    is_answer = [
        isinstance(decode(each.value()), Answer) for each in read_messages(settings, topics.predictions)
    ]
    assert len(is_answer) == 1001 and is_answer.index(False) < 300


def test_timed_queries_between_events_keep_their_places(settings):
    """As in a backtest: far more of them than one round takes."""
    events = to_batch(Interaction.between("a", "b", time=n, event_id=f"e{n}") for n in range(300))
    queries = [
        Query(Question.NEIGHBOURS, (Entity("node", "a"),), time=n * 10**6, query_id=str(n))
        for n in range(1, 300)
    ]
    publish(settings, events)
    write_values(settings, settings.topics.queries, map(encode, queries))
    with running(settings) as worker:
        drain(worker)
    records = [decode(each.value()) for each in read_messages(settings, settings.topics.predictions)]
    assert [each.ranked[0].score for each in records if isinstance(each, Answer)] == list(range(1, 300))


def test_a_standby_takes_over_after_a_month_whatever_the_environment_says(settings, monkeypatch):
    variables = {
        "APP_VERSION": "1.4.2",
        "BROKER_URL": "redis://127.0.0.1:1",
        "BROKER_SESSION_TIMEOUT": "9999",
        "DJANGO_SETTINGS_MODULE": "shop.settings",
        "WEB_PORT": "tcp://127.0.0.1:80",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with running(settings) as first:
        drain(first)
        with running(settings) as standby:
            drain(standby)
            assert not standby.status.tasks()
            later = SimpleNamespace(monotonic=lambda: time.monotonic() + 30 * 86_400)
            monkeypatch.setattr(subscription_state, "time", later)
            time.sleep(1.5)  # for a few heartbeats
            first.stop()
            publish(settings, chatter(1, 2, 3))
            wait_for(standby, lambda: standby.status.shards, "the standby to take over")
            drain(standby)
    assert len(read_predictions(settings)) == 3
    assert_equals_clean_replay(type(standby.pipeline).existing(settings))
