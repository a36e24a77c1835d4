"""CPU microseconds an event for a source of flat JSON, against the same events in graphtide's own Avro.

`decoding` is the router's work from bytes to valid events. `worker` is a whole worker's, on a real broker.
"""

import json
import uuid
from contextlib import ExitStack

import pyarrow as pa
from confluent_kafka import Producer
from harness import Table, cpu_seconds, parser, power_law_batch, quick_model, show
from services import Service

from graphtide.client.connection import Topic, create_topics
from graphtide.config.ontology import Ontology
from graphtide.config.settings import Settings
from graphtide.config.source_topics import SourceSettings
from graphtide.model import Model
from graphtide.sources.reader import SourceReader
from graphtide.sources.records import Parser
from graphtide_schemas.codec import decode_events, encode_events
from graphtide_schemas.records import to_datetime
from graphtide_workers.broker import LocalBroker

FETCH = 8192
WARM_UP = 1000
COLUMNS = {"time": "paid_at", "source": "card", "target": "shop", "event_id": "id"}


def payments(count: int) -> list[bytes]:
    return [
        json.dumps(
            {
                "id": f"p{number}",
                "paid_at": to_datetime(event["time"]).isoformat(timespec="microseconds"),
                "card": event["participants"][0]["id"],
                "shop": event["participants"][1]["id"],
                "amount": number % 997 / 10,
                "country": ("FR", "DE", "US")[number % 3],
            }
        ).encode()
        for number, event in enumerate(power_law_batch(count).to_pylist())
    ]


def from_json(source: SourceSettings, values: list[bytes]) -> list[pa.RecordBatch]:
    reader = SourceReader(source, Ontology(columns={"attributes": {"amount": "number", "country": "text"}}))
    parse = Parser(Settings(), "json").parse
    return [reader.read(parse(values[at : at + FETCH]), None).events for at in range(0, len(values), FETCH)]


def worker_seconds(
    broker: LocalBroker, model: Model, values: list[bytes], source: SourceSettings | None
) -> float:
    """For all but the first few values, in the source or else in the topic of interactions."""
    with ExitStack() as stack:
        service = Service(broker, stack, sources=[source] if source else [])
        topic = source.topic if source else service.settings.topics.interactions
        create_topics(service.settings, [Topic(topic, 1)])
        service.start_workers(model)
        producer = Producer(service.settings.kafka.confluent_config() | {"queue.buffering.max.messages": 0})
        for some in (values[:WARM_UP], values[WARM_UP:]):
            before = service.cpu_seconds()
            for value in some:
                producer.produce(topic, value)
            producer.flush()
            service.values(len(some))
        return service.cpu_seconds() - before


def main() -> None:
    options = parser(__doc__, events=200_000)
    options.add_argument("--decoding-only", action="store_true", help="start no broker")
    given = options.parse_args()
    source = SourceSettings(topic=f"payments-{uuid.uuid4().hex[:8]}", columns=COLUMNS)
    texts = payments(given.events)
    events = pa.concat_batches(from_json(source, texts))
    avro = encode_events(events)
    fetches = [avro[at : at + FETCH] for at in range(0, len(avro), FETCH)]
    scale = 1e6 / len(texts)
    table: Table = {
        "flat JSON": {"decoding": scale * cpu_seconds(lambda: from_json(source, texts))},
        "own Avro": {"decoding": scale * cpu_seconds(lambda: list(map(decode_events, fetches)))},
    }
    if not given.decoding_only:
        model = quick_model(events)
        scale = 1e6 / (len(texts) - WARM_UP)
        with LocalBroker() as broker:
            table["flat JSON"]["worker"] = scale * worker_seconds(broker, model, texts, source)
            table["own Avro"]["worker"] = scale * worker_seconds(broker, model, avro, None)
    show(table, given.json)


if __name__ == "__main__":
    main()
