"""Confluent's framing, with Confluent's own serializers at the other end."""

import json
from dataclasses import replace
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from graphtide import GraphtideError, Interaction, Publisher, Settings
from graphtide.client.connection import Topic, create_topics
from graphtide.client.dead_letters import read_dead_letters, replay_dead_letters
from graphtide.client.registry import RegistryUnavailable, framing_for
from graphtide.config.ontology import Ontology
from graphtide.config.source_topics import SourceSettings
from graphtide.sources.reader import SourceReader
from graphtide.sources.records import Parser, format_of
from graphtide_schemas.codec import decode_events, encode, to_batch
from graphtide_schemas.formats import INTERACTION, LABEL
from graphtide_workers.runtime.children import free_port
from tests.support.cases import alert
from tests.support.registry import local_registry
from tests.support.topics import read_messages, write_values
from tests.support.waiting import wait_until
from tests.support.workers import drain, read_predictions, running, wait_for, worker_settings

PARTIES = [{"role": "source", "type": "node", "id": "a"}, {"role": "target", "type": "node", "id": "b"}]


@pytest.fixture(scope="module")
def started_registry(tmp_path_factory):
    with local_registry(tmp_path_factory.mktemp("registry")) as relay:
        yield relay


@pytest.fixture
def registry(started_registry):
    started_registry.failure, started_registry.failed = None, 0
    started_registry.read_only = False
    return started_registry


def framing(url):
    return framing_for(Settings(registry={"url": url, "patience_seconds": 0.2}))


def own_schema(time="long", name="Interaction"):
    """A producer's version: fewer fields, in another order, and one of its own."""
    participants = next(
        each for each in json.loads(INTERACTION.text)["fields"] if each["name"] == "participants"
    )
    fields = [{"name": "event_id", "type": "string"}, {"name": "region", "type": "string"}, participants]
    fields.append({"name": "time", "type": time})
    return json.dumps({"type": "record", "name": name, "namespace": "graphtide", "fields": fields})


def serialized(registry, schema, subject, event_id="own", **more):
    naming = {"subject.name.strategy": lambda *_: subject}
    serializer = AvroSerializer(SchemaRegistryClient({"url": registry.url}), schema, conf=naming)
    fields = {"event_id": event_id, "region": "north", "participants": PARTIES, "time": 5_000_000, **more}
    return serializer(fields, SerializationContext(subject, MessageField.VALUE))


def test_writer_schemas_resolve_and_unusable_ones_are_refused(registry):
    values = [
        serialized(registry, own_schema(), "own"),
        serialized(registry, INTERACTION.text, "same"),
        encode(Interaction.between("a", "b", time=5, event_id="own")),
        serialized(registry, own_schema(), "own")[:-1],
        serialized(registry, own_schema({"type": "long", "logicalType": "timestamp-millis"}), "millis"),
        serialized(registry, own_schema(name="Order"), "order"),
        b"\0\0\x01\0\0" + b"body",
    ]
    events, _, refused = decode_events(values, None, framing(registry.url))
    assert events == to_batch([Interaction.between("a", "b", time=5, event_id="own")] * 3)
    causes = ["not a valid", "timestamp-millis", "graphtide.Order", "no schema with this record's id"]
    for (position, reason), (expected, cause) in zip(refused, enumerate(causes, 3), strict=True):
        assert position == expected and cause in reason


@pytest.mark.parametrize("more", [{"adjust-to-utc": True}, {"connect.version": 1, "connect.name": "Time"}])
def test_a_time_may_have_more_attributes(registry, more):
    schema = own_schema({"type": "long", "logicalType": "timestamp-micros", **more})
    events, _, refused = decode_events([serialized(registry, schema, min(more))], None, framing(registry.url))
    assert (events, refused) == (to_batch([Interaction.between("a", "b", time=5, event_id="own")]), [])


@pytest.mark.parametrize("failure", [503, 404, 401, "refused"])
def test_an_outage_is_no_fault_of_the_record(registry, failure):
    registry.failure = failure
    url = f"http://127.0.0.1:{free_port()}" if failure == "refused" else registry.url
    with pytest.raises(RegistryUnavailable):
        decode_events([b"\0\0\0\0\x01body"], None, framing(url))


def test_a_login_that_may_only_read_finds_schemas_by_name_or_by_topic_and_is_told_of_a_missing_one(registry):
    client = SchemaRegistryClient({"url": registry.url})
    header = framing(registry.url).header(INTERACTION)
    if LABEL.name in client.get_subjects():
        client.delete_subject(LABEL.name)
    registry.read_only = True
    assert framing(registry.url).header(INTERACTION) == header
    with pytest.raises(GraphtideError, match=r"lacks graphtide\.Label .* Have it registered") as raised:
        framing(registry.url).header(LABEL)
    assert not isinstance(raised.value, RegistryUnavailable) and registry.failed == 1
    registry.read_only = False
    schema_id = client.register_schema("graphtide.labels-value", Schema(LABEL.text, "AVRO"))
    registry.read_only = True
    assert framing(registry.url).header(LABEL) == b"\0" + schema_id.to_bytes(4)


def test_a_worker_waits_out_an_outage_and_writes_what_confluent_reads(registry, broker, prefix, tmp_path):
    settings = worker_settings(
        broker, prefix, tmp_path, registry={"url": registry.url, "patience_seconds": 0.2}
    )
    with running(settings) as worker:
        with Publisher(settings) as publisher:
            publisher.publish(Interaction.between("a", "b", time=1, event_id="before"))
        drain(worker)
        value = serialized(registry, own_schema(), "own", "during")
        registry.failure = 503
        write_values(settings, settings.topics.interactions, [value])
        wait_until(lambda: registry.failed > 4 or worker.outcome.done(), "the worker to try several times")
        registry.failure = None
        drain(worker)
    assert list(read_dead_letters(settings)) == []
    deserializer = AvroDeserializer(SchemaRegistryClient({"url": registry.url}))
    values = [each.value() for each in read_messages(settings, settings.topics.predictions)]
    assert [deserializer(value)["event_id"] for value in values] == ["before", "during"]
    by_topic = SchemaRegistryClient({"url": registry.url}).get_latest_version(f"{prefix}.predictions-value")
    assert json.loads(by_topic.schema.schema_str)["name"] == "Prediction"
    assert values[0][1:5] == by_topic.schema_id.to_bytes(4)


def test_dead_letters_count_once_after_the_registry_is_configured(registry, broker, prefix, tmp_path):
    without = worker_settings(broker, prefix, tmp_path)
    origin = {"event_id": None, "stream": "s"}
    framed = serialized(registry, INTERACTION.text, "same", **origin, sequence=0)
    later = encode(replace(Interaction.between("a", "b", time=6), **origin, sequence=1))
    write_values(without, without.topics.interactions, [framed, framed, later], b"s")
    with running(without) as worker:
        drain(worker)
    assert replay_dead_letters(without, read_dead_letters(without)).sent == 0

    settings = worker_settings(broker, prefix, tmp_path, registry={"url": registry.url})
    for _ in range(2):
        assert replay_dead_letters(settings, read_dead_letters(settings)) == (2, [])
    with running(settings) as worker:
        drain(worker)
    assert read_predictions(settings)["event_id"].to_pylist() == ["s:1", "s:0"]


def test_a_sources_own_avro_is_read_in_every_version(registry):
    money = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    card = {"type": "record", "name": "Card", "fields": [{"name": "id", "type": "long"}]}
    fields = [
        {"name": "paid_at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "card", "type": card},
        {"name": "shop", "type": ["null", "string"]},
        {"name": "amount", "type": money},
    ]
    later = [*fields, {"name": "region", "type": "string", "default": ""}]
    payment = {"paid_at": 5000, "card": {"id": 7}, "shop": "s1", "amount": Decimal("12.50")}
    values = [
        serialized(
            registry, json.dumps({"type": "record", "name": "Paid", "fields": each}), "paid", **payment
        )
        for each in (fields, later)
    ]
    values += [values[0][:-1], values[0] + b"!", b"\0\0\0\x7f\0", b"{}"]
    columns = {"time": "paid_at", "source": "card.id", "target": "shop"}
    source = SourceSettings(topic="paid", format=format_of(values), columns=columns)
    parsed = Parser(Settings(registry={"url": registry.url}), source.format).parse(values)
    events, _, refused = SourceReader(source, Ontology()).read(parsed, None)
    assert [position for position, _ in refused] == [2, 3, 4, 5]
    assert events["time"].to_pylist() == [5_000_000] * 2
    assert events["participants"].flatten().field("id").to_pylist() == ["7", "s1"] * 2
    attributes = events["attributes"].flatten().to_pylist()
    assert [(each["name"], each["number"] or each["text"]) for each in attributes] == [
        ("amount", 12.5),
        ("amount", 12.5),
        ("region", "north"),
    ]


def test_a_worker_reads_an_avro_source_and_writes_its_alerts_for_confluents_deserializer(
    broker, registry, prefix, tmp_path
):
    def paid(number, *more):
        fields = [{"name": name, "type": "string"} for name in ("id", "card", "shop", *more)]
        fields.append({"name": "paid_at", "type": {"type": "long", "logicalType": "timestamp-millis"}})
        schema = json.dumps({"type": "record", "name": "Paid", "fields": fields})
        payment = {"id": f"p{number}", "card": "c1", "shop": f"s{number}", "paid_at": 1000 * number}
        return serialized(registry, schema, f"{topic}-value", **payment)

    topic = f"{prefix}-payments"
    columns = {"time": "paid_at", "source": "card", "target": "shop", "event_id": "id"}
    settings = worker_settings(
        broker,
        prefix,
        tmp_path,
        registry={"url": registry.url},
        sources=[{"topic": topic, "format": "avro", "columns": columns}],
    )
    create_topics(settings, [Topic(topic, 1)])
    write_values(settings, topic, [paid(1), paid(2)[:-1], paid(1), paid(3, "region")])
    write_values(settings, settings.topics.alerts, [encode(alert("c1"), framing_for(settings))])
    with running(settings) as worker:
        drain(worker)
        (announced,) = wait_for(worker, lambda: read_messages(settings, settings.topics.cases), "the case")
    served = [(each["event_id"], each["time"]) for each in read_predictions(settings).to_pylist()]
    assert served == [("p1", 1_000_000), ("p3", 3_000_000)]
    assert [each.place for each in read_dead_letters(settings)] == [f"{topic}/0@1"]
    context = SerializationContext(settings.topics.cases, MessageField.VALUE)
    case = AvroDeserializer(SchemaRegistryClient({"url": registry.url}))(announced.value(), context)
    assert (case["entity"]["id"], len(case["alerts"])) == ("c1", 1)
