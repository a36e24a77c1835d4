"""Mishaps between a producer and the workers, on the real broker: nothing is lost or counts twice."""

import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from confluent_kafka import Producer

from graphtide import GraphtideError, Interaction, Publisher
from graphtide.client.dead_letters import read_dead_letters
from graphtide.client.reading import Reader
from graphtide.client.sending import DeliveryError
from graphtide.engine import Engine
from graphtide.files import read_events
from graphtide.store import Store
from graphtide_schemas.codec import decode, encode
from graphtide_workers.control.rebuild import start_generation
from tests.support.examples import run_command
from tests.support.topics import read_messages, write_values
from tests.support.waiting import wait_until
from tests.support.workers import (
    assert_served_as,
    drain,
    publish,
    read_predictions,
    running,
    worker_settings,
    world,
    world_model,
)


@pytest.fixture
def settings(broker, prefix, tmp_path, monkeypatch):
    """Commands get the same through variables."""
    monkeypatch.setenv("GRAPHTIDE_KAFKA__BOOTSTRAP", broker.bootstrap)
    monkeypatch.setenv("GRAPHTIDE_TOPICS__PREFIX", prefix)
    monkeypatch.setenv("GRAPHTIDE_TOPICS__PARTITIONS", "3")
    return worker_settings(broker, prefix, tmp_path, partitions=3, shards=2)


@contextmanager
def frozen(broker):
    broker.process.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        broker.process.signal(signal.SIGCONT)


def save(path, rows):
    lines = [f"u{row % 50},v{row % 31},{1_700_000_000 + row},{row % 9}\n" for row in rows]
    path.write_text("source,target,time,amount\n" + "".join(lines))
    return path


def predicted(settings):
    with running(settings) as worker:
        drain(worker)
    return Counter(read_predictions(settings)["event_id"].to_pylist())


def test_what_timed_out_counts_once_when_it_is_sent_again(broker, settings, tmp_path, monkeypatch):
    path = save(tmp_path / "events.csv", range(3000))
    hasty = settings.model_copy(update={"kafka": settings.kafka.model_copy(update={"delivery_seconds": 1})})
    monkeypatch.setenv("GRAPHTIDE_KAFKA__DELIVERY_SECONDS", "1")
    with Publisher(hasty) as publisher, ThreadPoolExecutor() as pool:
        command = pool.submit(run_command, "publish", path, "--rate", 500)
        with Reader(settings, settings.topics.interactions) as reader:
            wait_until(reader.fetch, "the first rows")
        with frozen(broker), pytest.raises(DeliveryError) as raised:
            for number in range(100):
                publisher.publish(Interaction.between("a", "b", time=1_700_000_000 + number))
            time.sleep(2.5)  # librdkafka looks for overdue records once a second
            publisher.flush()
        publisher.publish(Interaction.between("a", "b", time=1_700_000_100))
        with pytest.raises(DeliveryError):
            command.result()
    assert len(raised.value.undelivered) == 100
    monkeypatch.delenv("GRAPHTIDE_KAFKA__DELIVERY_SECONDS")
    for _ in range(2):
        with Publisher(settings) as another:
            another.resend(raised.value.undelivered)
    run_command("publish", path)
    own = [f"{publisher.stream}:{number}" for number in range(101)]
    assert predicted(settings) == Counter(own + read_events(path).slice()["event_id"].to_pylist())


def test_restarts_retries_and_grown_files(settings, tmp_path):
    for run in (0, 1, 1):  # a start, a restart, and a resend of the second run
        records = [
            Interaction("", [("by", "node", f"run{run}")], time=1_700_000_000, stream="till", sequence=number)
            for number in range(5)
        ]
        write_values(settings, settings.topics.interactions, map(encode, records), b"till")
    for partition in range(3):
        retry = Interaction.between("a", "b", time=1_700_000_000, event_id="retried")
        write_values(settings, settings.topics.interactions, [encode(retry)], partition=partition)
    path = save(tmp_path / "events.csv", [5, 5, *range(100)])
    run_command("publish", path)
    run_command("publish", path, "--ignore", "amount")
    run_command("publish", save(path, [5, 5, *range(100), 5, -1, *range(100, 150)]))
    other = save(tmp_path / "other.csv", range(50, 60))
    run_command("publish", other)

    rows = [each for file in (path, other) for each in read_events(file).slice()["event_id"].to_pylist()]
    assert len(set(rows)) == 164
    assert predicted(settings) == Counter([*rows, "retried", *2 * [f"till:{number}" for number in range(5)]])


def test_history_builds_state_and_emits_nothing_even_in_a_rebuild(broker, prefix, tmp_path):
    settings = worker_settings(broker, prefix, tmp_path)
    events, model = world().events, world_model()
    with Publisher(settings, history=True) as publisher:
        publisher.publish_batch(events.slice(0, 600))
    with running(settings, model) as worker:
        drain(worker)
    assert len(read_predictions(settings)) == 0
    with Publisher(settings, history=True) as publisher:  # which no worker sees before the rebuild
        publisher.publish_batch(events.slice(600, 600))
    publish(settings, events.slice(1100, 400))
    start_generation(settings, Store(settings), None)
    with running(settings) as worker:
        drain(worker)
    engine = Engine(model)
    engine.replay(events.slice(0, 1200))
    assert_served_as(read_predictions(settings), engine.process(events.slice(1200, 300)))


def test_the_command_sends_history_and_labels_alone(settings, tmp_path):
    labels = tmp_path / "labels.csv"
    labels.write_text("entity,fraud,time\nu1,yes,1700000100\nu2,no,\n")
    with pytest.raises(GraphtideError, match="what type its ids are"):
        run_command("publish", "--labels", labels)
    (tmp_path / "o.toml").write_text('[targets.fraud]\nentity = "node"\nclasses = ["no", "yes"]\n')
    started = time.time()
    run_command("publish", "--labels", labels, "--ontology", tmp_path / "o.toml")
    dated, undated = (decode(each.value()) for each in read_messages(settings, settings.topics.labels))
    assert (dated.entity, dated.target, dated.value) == (("node", "u1"), "fraud", "yes")
    assert dated.time.timestamp() == 1_700_000_100 and started <= undated.time.timestamp() <= time.time()

    path = save(tmp_path / "events.csv", range(40))
    run_command("publish", path, "--history")
    run_command("publish", save(path, range(50)))
    producer = Producer(settings.kafka.confluent_config())
    unframed = encode(Interaction.between("a", "b", "paid"))[10:]
    producer.produce(settings.topics.interactions, unframed, headers={"__value_schema_id": b"\1" + bytes(16)})
    producer.close()
    assert predicted(settings) == Counter(read_events(path).slice(40)["event_id"].to_pylist())
    (letter,) = read_dead_letters(settings)
    assert "schema id is in the header __value_schema_id" in letter.reason
