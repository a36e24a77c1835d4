"""Who is in a consumer group."""

from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from graphtide.config.settings import KafkaSettings
from graphtide_workers.kafka.offsets import PATIENCE_SECONDS, client_config


def members(kafka: KafkaSettings, group: str) -> list[Any]:
    """Each has a `host`, a `member_id` and an `assignment`. A dead one stays until its session ends."""
    admin = AdminClient(client_config(kafka))
    described = admin.describe_consumer_groups([group], request_timeout=PATIENCE_SECONDS)[group]
    try:
        return described.result().members
    except KafkaException as error:
        if error.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND:
            return []
        raise
