"""Mishaps between a producer and the workers, on the real broker: nothing is lost or counts twice."""

import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from graphtide import Interaction, Publisher
from graphtide.client.reading import Reader
from graphtide.client.sending import DeliveryError
from graphtide.files import read_events
from graphtide_schemas.codec import encode
from tests.support.examples import run_command
from tests.support.topics import write_values
from tests.support.waiting import wait_until
from tests.support.workers import drain, read_predictions, running, worker_settings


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
