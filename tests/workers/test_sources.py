"""Other people's topics on a real broker: the manual's way to live risks, and exactly once from there on."""

import json
import random
import shlex
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewPartitions

from graphtide import GraphtideError
from graphtide.client.connection import Topic, create_topics
from graphtide.client.dead_letters import read_dead_letters
from graphtide.config.settings import load_settings
from graphtide.engine import Engine
from graphtide.files import read_events
from graphtide.model import Model
from graphtide.store import Store
from graphtide_schemas.codec import decode
from graphtide_workers.app import worker as worker_module
from graphtide_workers.control.rebuild import start_generation
from graphtide_workers.kafka.needs import needed_rights
from graphtide_workers.operations.reshard import reshard
from tests.support.examples import code_blocks, run_command
from tests.support.topics import read_messages
from tests.support.workers import assert_served_as, drain, read_predictions, running, wait_for

START = datetime(2026, 3, 1, tzinfo=UTC)
CROOKED_SHOP = "s3"


def ordered_producer(settings):
    return Producer(settings.kafka.confluent_config() | {"enable.idempotence": True})


class Shop:
    """Its payments, and an hour later the chargebacks of one crooked shop's."""

    def __init__(self, settings, prefix):
        self.payments = f"{prefix}-shop.payments"
        self.chargebacks = f"{prefix}-shop.chargebacks"
        self.partitions = 5
        self.shops = {}
        self.written = Counter()
        self._good = {self.payments: [], self.chargebacks: []}
        self._random = random.Random(0)
        self._producer = ordered_producer(settings)
        create_topics(settings, [Topic(self.payments, self.partitions), Topic(self.chargebacks, 2)])

    def write(self, topic, record, partition=0):
        value = record if isinstance(record, bytes) else json.dumps(record).encode()
        self._producer.produce(topic, value, partition=partition)
        self.written[topic] += 1
        return value

    def pay(self, count):
        for number in range(len(self.shops), len(self.shops) + count):
            time = START + timedelta(minutes=number)
            shop = self.shops[f"p{number}"] = f"s{self._random.randrange(10)}"
            card = {"id": f"c{self._random.randrange(40)}", "country": self._random.choice(["FR", "DE"])}
            amount = round(self._random.uniform(1, 90), 2)
            record = {"id": f"p{number}", "paid_at": time.isoformat(), "card": card, "shop": shop}
            value = self.write(self.payments, record | {"amount": amount}, number % self.partitions)
            self._good[self.payments].append(value)
            if shop == CROOKED_SHOP:
                filed = (time + timedelta(hours=1, seconds=30)).isoformat()
                value = self.write(self.chargebacks, {"payment": f"p{number}", "filed_at": filed}, number % 2)
                self._good[self.chargebacks].append(value)
        assert self._producer.flush(30) == 0

    def as_files(self, ontology):
        for topic, values in self._good.items():
            Path(f"{topic}.jsonl").write_bytes(b"\n".join(values))
        labels = f"{self.chargebacks}.jsonl"
        return read_events(f"{self.payments}.jsonl", ontology, labels, scoring=True, event_id="id")

    def add_partition(self, settings):
        self.partitions += 1
        admin = AdminClient(settings.kafka.confluent_config())
        admin.create_partitions([NewPartitions(self.payments, self.partitions)])[self.payments].result()
        self._producer = ordered_producer(settings)


def assert_each_once(settings, shop):
    assert sorted(read_predictions(settings)["event_id"].to_pylist()) == sorted(shop.shops)


def test_two_topics_give_live_risks_and_each_record_counts_once(
    broker, prefix, tmp_path, monkeypatch, caplog
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(worker_module, "SOURCES_SECONDS", 0.5)
    config = Path("graphtide.toml")
    config.write_text(
        f'kafka.bootstrap = "{broker.bootstrap}"\nworker.train = false\n'
        f'topics = {{ prefix = "{prefix}", partitions = 2 }}\n'
    )
    shop = Shop(load_settings(), prefix)
    shop.write(shop.payments, b"not JSON", 3)
    undated = {"id": "late", "paid_at": "soon", "card": {"id": "c1"}, "shop": "s1"}
    shop.write(shop.payments, undated, 4)
    shop.pay(1500)

    (commands,) = code_blocks("docs/sources.md", "sh")
    init, train, *_ = commands.replace(" shop.", f" {prefix}-shop.").splitlines()
    config.write_text(config.read_text() + run_command(*shlex.split(init)[1:-2]).stdout)
    run_command(*shlex.split(train)[1:], "--effort", "0.1")
    settings = load_settings()
    assert {each.operation for each in needed_rights(settings) if each.name == shop.payments} == {"Read"}

    caplog.clear()
    model = Model.load("model.safetensors")
    as_files = shop.as_files(model.ontology)
    with running(settings, model) as worker:
        drain(worker)
        served = read_predictions(settings)
        early_labels = [each for each in caplog.messages if "has not come" in each]
        shop.add_partition(settings)
        shop.pay(200)
        wait_for(worker, lambda: len(worker.pipeline.deployment.sources) == 8, "the new partition")
        drain(worker)
    assert_each_once(settings, shop)

    shop.pay(50)
    settings = settings.model_copy(update={"shards": 2})
    reshard(settings)
    with running(settings) as worker:
        drain(worker)
    assert_each_once(settings, shop)

    ends = sum(number % 6 == 5 for number in range(1500, 1750))
    shop.write(shop.payments, undated | {"id": "again", "booked_at": START.isoformat()}, 5)
    shop.pay(50)
    start_generation(settings, Store(settings), None)
    with running(settings) as worker:
        drain(worker)
    assert_each_once(settings, shop)

    letters = sorted(read_dead_letters(settings), key=lambda each: each.place)
    assert [each.place for each in letters] == [
        f"{shop.payments}/{each}" for each in ("3@0", "4@0", f"5@{ends}")
    ]
    assert letters[0].value == b"not JSON"
    assert "'soon' in column 'paid_at'" in letters[1].reason

    # With another mapping the last can be read. It goes to graphtide's own topic.
    config.write_text(config.read_text().replace('time = "paid_at"', 'time = "booked_at"'))
    with pytest.raises(GraphtideError, match="2 would be refused again"):
        run_command("dead-letters", "replay")
    (replayed,) = read_messages(settings, settings.topics.interactions)
    assert decode(replayed.value()).event_id == "again"
    assert not early_labels
    (target,) = model.ontology.targets.values()
    risks = {True: [], False: []}
    for each in served.to_pylist()[-100:]:
        (risk,) = (belief["risk"] for belief in each["beliefs"] if belief["type"] == target.entity)
        risks[CROOKED_SHOP in {entity["id"] for entity in each["entities"]}].append(risk)
    assert min(risks[True]) > max(risks[False])
    assert_served_as(served, Engine(model).process(as_files.slice(0, len(as_files))))
    assert {topic: len(read_messages(settings, topic)) for topic in shop.written} == shop.written
