"""Two Kafka services around TGN. Each reads Avro events, scores, updates and writes one prediction an event.

Both get every advantage that costs them no feature they claim: a parsed schema with no resolution, a small
prediction record, no validation, transactions or snapshots, and no garbage collection of start-up objects.
"""

import argparse
import asyncio
import gc
import io
from collections.abc import Iterator
from typing import Any

import fastavro
import torch
from confluent_kafka import Consumer, Producer
from tgn import BATCH, serving_tgn

from graphtide.config.settings import TopicSettings
from graphtide_schemas.formats import INTERACTION
from graphtide_schemas.kinds import MICROSECONDS

_FIELDS = {"source": "string", "target": "string", "time": "long", "score": "float"}
SCORE = fastavro.parse_schema(
    {
        "type": "record",
        "name": "Score",
        "fields": [{"name": name, "type": sort} for name, sort in _FIELDS.items()],
    }
)


class Service:
    def __init__(self, nodes: int, events: int) -> None:
        self.tgn = serving_tgn(nodes, events)
        self.slots: dict[str, int] = {}
        gc.freeze()

    def handle(self, values: list[bytes]) -> Iterator[tuple[str, bytes]]:
        """The key and value of each event's prediction."""
        schema, skip, slots = INTERACTION.parsed, len(INTERACTION.header), self.slots
        events: list[Any] = [fastavro.schemaless_reader(io.BytesIO(value[skip:]), schema) for value in values]
        ids = [member["id"] for event in events for member in event["participants"]]
        sources, targets = torch.tensor([slots.setdefault(name, len(slots)) for name in ids]).view(-1, 2).T
        scores = self.tgn.serve(
            sources, targets, torch.tensor([event["time"] // MICROSECONDS for event in events])
        )
        for event, source, target, score in zip(events, ids[::2], ids[1::2], scores, strict=True):
            body = io.BytesIO()
            fields = {"source": source, "target": target, "time": event["time"], "score": score}
            fastavro.schemaless_writer(body, SCORE, fields)
            yield source, body.getvalue()


def run_tuned(service: Service, bootstrap: str, topics: TopicSettings) -> None:
    """A bare confluent-kafka loop."""
    connection = {"bootstrap.servers": bootstrap}
    consumer = Consumer({**connection, "group.id": topics.prefix, "auto.offset.reset": "earliest"})
    producer = Producer({**connection, "linger.ms": 100, "acks": 1, "delivery.report.only.error": True})
    consumer.subscribe([topics.interactions])
    output = topics.predictions
    while True:
        if messages := consumer.consume(BATCH, timeout=0.1):
            for key, value in service.handle([message.value() for message in messages]):
                producer.produce(output, value, key)
        producer.poll(0)


def run_faust(service: Service, bootstrap: str, topics: TopicSettings) -> None:
    """Faust as its manual teaches: `take`, then `topic.send`."""
    import faust

    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    app = faust.App(
        topics.prefix, broker=f"kafka://{bootstrap}", web_enabled=False, topic_disable_leader=True
    )
    raw = {"key_serializer": "raw", "value_serializer": "raw"}
    output = app.topic(topics.predictions, **raw)

    @app.agent(app.topic(topics.interactions, **raw))
    async def score(stream: Any) -> None:
        async for values in stream.take(BATCH, within=0.1):
            for key, value in service.handle(values):
                await output.send(key=key.encode(), value=value)

    faust.Worker(app, loop=loop, loglevel="warning").execute_from_commandline()


PEERS = {"tuned": run_tuned, "faust": run_faust}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("bootstrap")
    parser.add_argument("prefix")
    parser.add_argument("nodes", type=int)
    parser.add_argument("events", type=int)
    options = parser.parse_args()
    service = Service(options.nodes, options.events)
    PEERS[options.peer](service, options.bootstrap, TopicSettings(prefix=options.prefix))
