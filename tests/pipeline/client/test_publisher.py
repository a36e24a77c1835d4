import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from graphtide import Client, GraphEvent, GraphtideError, Interaction, Kind, Label, Publisher, Subscriber
from graphtide.client.connection import KafkaUnavailable, Topic, create_topics
from graphtide.client.publisher import RefusedRecords, RefusedRow
from graphtide.client.sending import DeliveryError
from graphtide.files import read_events
from graphtide_schemas.codec import decode, decode_events, to_batch
from graphtide_schemas.ordering import predecessor
from graphtide_workers.runtime.children import free_port
from tests.support.topics import client_settings, read_messages
from tests.support.waiting import wait_until

OVERSIZED = Interaction.between("a", "b", attributes={str(each): "x" * 60_000 for each in range(20)})


def message(number):
    return Interaction.between(str(number), "b", time=number)


def published(settings):
    return [decode(each.value()) for each in read_messages(settings, settings.topics.interactions)]


def test_records_and_batches_keep_their_order_on_one_partition(broker, prefix):
    settings = client_settings(broker.bootstrap, prefix, partitions=3)
    with Publisher(settings) as publisher:
        for number in range(3000):
            publisher.publish(message(number))
        publisher.publish_batch(to_batch(map(message, range(3000, 3100))))
        publisher.publish(message(3100))
    messages = read_messages(settings, settings.topics.interactions)
    assert len({(each.partition(), each.key()) for each in messages}) == 1
    events = decode_events([each.value() for each in messages]).events
    assert events["event_id"].to_pylist() == [f"{publisher.stream}:{number}" for number in range(3101)]
    assert events["time"].to_pylist() == [number * 10**6 for number in range(3101)]
    with pytest.raises(GraphtideError, match="closed"):
        publisher.publish(message(0))


def test_a_record_names_its_predecessor_when_the_topic_changes(settings):
    with Publisher(settings) as publisher:
        publisher.publish(GraphEvent(Kind.ADD_NODE, "a"))
        publisher.publish_batch(to_batch([message(1), message(2), Label("a", "fraud", "yes"), message(4)]))
    after = {
        decode(each.value()).sequence: (topic.rpartition(".")[2], predecessor(each.headers() or []))
        for topic in settings.topics.inputs
        for each in read_messages(settings, topic)
    }
    assert after == {
        0: ("graph-events", None),
        1: ("interactions", (publisher.stream, 0)),
        2: ("interactions", None),
        3: ("labels", (publisher.stream, 2)),
        4: ("interactions", (publisher.stream, 3)),
    }


def test_a_file_through_kafka_is_the_file_as_read(settings, tmp_path):
    (tmp_path / "events.csv").write_text("source,target,time,size\n007,b,3,1.5\nb,c,1,\nb,c,1,2\n")
    (events,) = read_events(tmp_path / "events.csv").batches()
    with Publisher(settings) as publisher:
        publisher.publish_batch(events)
    values = [each.value() for each in read_messages(settings, settings.topics.interactions)]
    assert decode_events(values).events == events
    assert len(set(events["event_id"].to_pylist())) == 3


def test_threads_share_a_publisher(settings):
    with Publisher(settings) as publisher, ThreadPoolExecutor(4) as pool:
        list(pool.map(publisher.publish, map(message, range(2000))))
    records = published(settings)
    assert [each.sequence for each in records] == list(range(2000))
    assert len({each.time for each in records}) == 2000


def test_the_end_of_a_burst_leaves_without_a_flush(settings):
    with Publisher(settings) as publisher:
        for number in range(20):
            publisher.publish(message(number))
        wait_until(lambda: len(published(settings)) == 20, "the burst to arrive")


def test_invalid_records_are_handed_back_and_the_rest_are_sent(settings):
    bad = [Interaction.between("a", "b", attributes={"x": math.nan}), Interaction.between(7, "b"), OVERSIZED]
    refused = []
    with Publisher(settings) as publisher:
        with pytest.raises(RefusedRecords, match="attribute 'x' is NaN"):
            publisher.publish(bad[0])
        for record in [message(0), bad[1], message(1), bad[2], message(2), None]:
            try:
                publisher.publish(record) if record else publisher.flush()
            except RefusedRecords as error:
                refused += [each for each, _ in error.refused]
    assert refused == bad[1:]
    assert [(each.sequence, each.time.timestamp()) for each in published(settings)] == [
        (0, 0),
        (1, 1),
        (2, 2),
    ]


def test_a_batch_with_a_bad_row_is_not_sent_at_all(settings):
    with Publisher(settings) as publisher, pytest.raises(RefusedRow, match=r"row 1: .* limit is 1,000,000"):
        publisher.publish_batch(to_batch([message(0), OVERSIZED]))
    assert published(settings) == []


def test_a_failed_delivery_raises(settings):
    create_topics(settings, [Topic(settings.topics.interactions, 1, {"max.message.bytes": "10"})])
    with pytest.raises(DeliveryError, match="too large") as raised, Publisher(settings) as publisher:
        publisher.publish(message(5))
    ((topic, value),) = raised.value.undelivered
    assert (topic, decode(value).time.timestamp()) == (settings.topics.interactions, 5)


def test_an_absent_broker_is_named():
    settings = client_settings(f"127.0.0.1:{free_port()}", "absent")
    with pytest.raises(KafkaUnavailable, match=f"{settings.kafka.bootstrap}: .*refused"):
        create_topics(settings, [], timeout=0.3)


def test_a_program_that_forgets_to_close_loses_nothing_and_needs_no_torch(settings, monkeypatch):
    monkeypatch.setenv("GRAPHTIDE_TOPICS__PREFIX", settings.topics.prefix)
    program = f"""
import sys
from graphtide import Client, Interaction, Publisher, Subscriber
publisher = Publisher({settings.kafka.bootstrap!r})
for number in range(50):
    publisher.publish(Interaction.between("a", "b"))
assert not sys.modules.keys() & {{"torch", "faust", "numba"}}
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
    assert len(published(settings)) == 50


FORKS = """
import contextlib, gc, multiprocessing, os, sys
from graphtide import Client, GraphtideError, Interaction, Publisher, Query, Question, Subscriber
from graphtide import load_settings
from graphtide.client.asking import NoAnswer
from graphtide.client.reading import Reader

def send(publisher, name):
    for number in range(30):
        publisher.publish(Interaction.between(name, "b", attributes={"n": number, "v": [0.5], "t": "é"}))

def child(work):
    if not (pid := os.fork()):
        work()
        sys.exit()  # and closes nothing
    assert os.waitpid(pid, 0)[1] == 0

def ask():
    with client, Reader(load_settings(), load_settings().topics.queries) as queries:
        while not queries.fetch():
            with contextlib.suppress(NoAnswer):
                client.ask(Query(Question.NEXT_NODE, query_id="forked"), timeout=0.1)
    try:
        next(subscriber)
    except GraphtideError as error:
        subscriber.close()
        sys.exit("cannot cross a fork" not in str(error))
    sys.exit(1)

def forget():
    globals().update(publisher=None, client=None, subscriber=None)
    gc.collect()

publisher, client, subscriber = Publisher(), Client(), Subscriber(idle=0)
send(publisher, "before")
child(lambda: send(publisher, "inherited"))
child(lambda: send(Publisher(), "new"))
child(ask)
child(forget)
process = multiprocessing.get_context("fork").Process(target=send, args=(publisher, "multiprocessing"))
process.start()
process.join()
send(publisher, "after")
"""


def test_clients_work_on_both_sides_of_a_fork(settings, monkeypatch):
    monkeypatch.setenv("GRAPHTIDE_TOPICS__PREFIX", settings.topics.prefix)
    monkeypatch.setenv("GRAPHTIDE_KAFKA__BOOTSTRAP", settings.kafka.bootstrap)
    subprocess.run([sys.executable, "-c", FORKS], check=True, timeout=120)
    records = published(settings)
    assert len(records) == len({(each.stream, each.sequence) for each in records}) == 150
    for name in ("before", "inherited", "new", "multiprocessing", "after"):
        sent = [each.attributes for each in records if each.participants[0].id == name]
        assert sent == [{"n": number, "v": [0.5], "t": "é"} for number in range(30)]
    assert {each.key() for each in read_messages(settings, settings.topics.queries)} == {b"forked"}


def test_closing_ends_every_connection_though_the_object_lives_on(settings):
    def threads():
        return set(os.listdir("/proc/self/task"))

    with Publisher(settings) as first:
        first.publish(message(0))  # the encoder's threads stay
    before = threads()
    with Publisher(settings) as publisher, Client(settings) as client, Subscriber(settings) as subscriber:
        publisher.publish(message(0))
        assert threads() - before
    wait_until(lambda: threads() <= before, "the threads to end", 30)
    for closed in (publisher, client, subscriber):
        closed.close()
