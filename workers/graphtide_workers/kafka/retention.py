"""How long Kafka keeps a record."""

import math

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType

from graphtide.config.settings import KafkaSettings
from graphtide_workers.kafka.offsets import PATIENCE_SECONDS, client_config


def longest_retention(kafka: KafkaSettings, topic: str) -> float | None:
    """In seconds from its writing: infinity if for ever, and None if this login may not know.

    Kafka deletes only whole segments, so a record stays until the last one of its segment has expired too.
    """
    admin = AdminClient(client_config(kafka))
    resource = ConfigResource(ResourceType.TOPIC, topic)
    try:
        config = admin.describe_configs([resource], request_timeout=PATIENCE_SECONDS)[resource].result()
    except KafkaException:
        return None
    retention = int(config["retention.ms"].value)
    if retention < 0 or "delete" not in config["cleanup.policy"].value:
        return math.inf
    segment = int(config["segment.ms"].value) if "segment.ms" in config else 0
    return (retention + segment) / 1000
