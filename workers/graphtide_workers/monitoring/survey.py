"""The state of a whole pipeline, from Kafka and the database alone."""

import time
from contextlib import closing
from typing import Any

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from graphtide.config.settings import Settings
from graphtide_schemas.errors import GraphtideError
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.kafka.offsets import PATIENCE_SECONDS, client_config


def survey(settings: Settings) -> dict[str, Any]:
    try:
        with closing(Pipeline.existing(settings)) as pipeline:
            return _survey(pipeline)
    except KafkaException as error:
        raise GraphtideError(
            f"Kafka at {settings.kafka.bootstrap} does not say: {error.args[0].str()}"
        ) from None


def _survey(pipeline: Pipeline) -> dict[str, Any]:
    settings, group = pipeline.settings, pipeline.named("workers")
    admin = AdminClient(client_config(settings.kafka))
    members = (
        admin.describe_consumer_groups([group], request_timeout=PATIENCE_SECONDS)[group].result().members
    )
    owners = {
        partition.partition: f"{member.host.lstrip('/')} ({member.member_id[-6:]})"
        for member in members
        for partition in member.assignment.topic_partitions
        if partition.topic == pipeline.inbox
    }
    letters = settings.topics.dead_letters
    partitions = admin.list_topics(letters, PATIENCE_SECONDS).topics[letters].partitions
    lag, live = pipeline.progress.lag(), pipeline.store.models.live()
    saved = [pipeline.snapshots(f"shard-{shard}").saved_at() for shard in range(len(lag.shards))]
    return {
        "pipeline": settings.topics.prefix,
        "generation": pipeline.deployment.generation,
        "workers": len(members),
        "model": live and live.version,
        "model_held": bool(live and live.held),
        "input_lag": sum(lag.routers),
        "has_dead_letters": any(
            first < end for first, end in (pipeline.offsets.bounds(letters, n) for n in partitions)
        ),
        "shards": [
            {
                "shard": shard,
                "worker": owners.get(shard),
                "lag": rows,
                "snapshot_age": at and time.time() - at,
            }
            for shard, (rows, at) in enumerate(zip(lag.shards, saved, strict=True))
        ],
    }
