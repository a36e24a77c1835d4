"""How large a record each topic takes, and how much a reader fetches at a time."""

from collections.abc import Iterable
from concurrent.futures import Future

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType

from graphtide.client.reading import once_served
from graphtide.config.settings import KafkaSettings
from graphtide_schemas.errors import GraphtideError
from graphtide_workers.kafka.offsets import PATIENCE_SECONDS, client_config

KAFKA_DEFAULT_BYTES = 1_048_588
LEAST_BYTES = 64 << 10  # a prediction with the longest ids fits, once all that is optional is cut
MOST_BYTES = 8 << 20  # no larger record is written, whatever the topic would take
_FRAMING_BYTES = 1024

# librdkafka decompresses a whole fetch at once, and a fetch can grow a thousandfold. A broker always sends
# one whole batch, and the workers' batches are bounded before they are compressed.
SMALL_FETCHES = {
    "message.max.bytes": 32 << 10,  # librdkafka wants it no larger than a fetch
    "fetch.max.bytes": 32 << 10,
    "queued.max.messages.kbytes": 8 << 10,
    "fetch.queue.backoff.ms": 20,
}


def topic_setting(kafka: KafkaSettings, topics: Iterable[str], name: str, unknown: str) -> dict[str, str]:
    """By topic. It is `unknown` where this login may not see it."""
    resources = [ConfigResource(ResourceType.TOPIC, topic) for topic in topics]

    def values() -> dict[str, str]:
        described = admin.describe_configs(resources, request_timeout=PATIENCE_SECONDS)
        return {each.name: _value(described[each], name) or unknown for each in resources}

    with AdminClient(client_config(kafka)) as admin:
        return once_served(values)


def _value(described: Future, name: str) -> str | None:
    try:
        entry = described.result().get(name)
    except KafkaException as error:
        if error.args[0].code() != KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise
        return None
    return entry.value if entry else None


def record_limits(kafka: KafkaSettings, topics: Iterable[str]) -> dict[str, int]:
    """By topic, the most bytes of key and value in a record or a batch."""
    limits = {}
    for topic, value in topic_setting(kafka, topics, "max.message.bytes", str(KAFKA_DEFAULT_BYTES)).items():
        if int(value) < LEAST_BYTES:
            raise GraphtideError(f"{topic} has max.message.bytes={value}. Raise it to {LEAST_BYTES} or more.")
        limit = min(int(value), MOST_BYTES)
        limits[topic] = limit - limit // 128 - _FRAMING_BYTES  # compression can add a little
    return limits
