"""The topics that the workers need, and what they need to know of them."""

from contextlib import closing
from functools import partial
from typing import NamedTuple

from confluent_kafka import KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient

from graphtide.client.connection import Topic, create_topics, public_topics
from graphtide.client.reading import once_served
from graphtide.config.settings import Settings, TopicSettings
from graphtide_schemas.errors import GraphtideError
from graphtide_workers.kafka.limits import topic_setting
from graphtide_workers.kafka.offsets import PATIENCE_SECONDS, Offsets, client_config

INBOX_SECONDS = 7 * 24 * 3600

# The note on a committed offset has an entry for each, and brokers take 4 KB.
MAX_ROUTERS, MAX_SHARDS = 100, 256


class Inputs(NamedTuple):
    partitions: int
    topic_ids: list[str]


class SourceTopic(NamedTuple):
    name: str
    topic_id: str
    partitions: int


def describe_sources(settings: Settings, names: list[str] | None = None) -> list[SourceTopic]:
    """By default those of the settings. It creates nothing."""
    names = [each.topic for each in settings.sources] if names is None else names
    found = [_describe(settings, name)[0] for name in names]
    # A broker before Kafka 2.8 gives every topic the same id.
    return [SourceTopic(each.name, f"{each.name} {each.topic_id}", len(each.partitions)) for each in found]


def inbox_topic(topics: TopicSettings, generation: int) -> str:
    return topics.named(f"inbox-{generation}")


def prepare_inputs(settings: Settings) -> Inputs:
    if settings.shards > MAX_SHARDS or settings.topics.partitions > MAX_ROUTERS:
        raise GraphtideError(f"There can be at most {MAX_SHARDS} shards and {MAX_ROUTERS} input partitions.")
    create_topics(settings, public_topics(settings))
    found = _describe(settings, *settings.topics.inputs)
    counts = {len(topic.partitions) for topic in found}
    if len(counts) > 1 or max(counts) > MAX_ROUTERS:
        listing = ", ".join(f"{topic.name} has {len(topic.partitions)}" for topic in found)
        raise GraphtideError(
            f"The input topics need one count of partitions, up to {MAX_ROUTERS}: {listing}."
        )
    _refuse_compacted(settings, *settings.topics.inputs, settings.topics.alerts)
    return Inputs(counts.pop(), [str(topic.topic_id) for topic in found])


def wanted_inbox(settings: Settings, generation: int) -> Topic:
    config = {"cleanup.policy": "delete", "retention.ms": str(1000 * INBOX_SECONDS), "retention.bytes": "-1"}
    return Topic(inbox_topic(settings.topics, generation), settings.shards, config)


def prepare_inbox(settings: Settings, generation: int) -> None:
    name = inbox_topic(settings.topics, generation)
    create_topics(settings, [wanted_inbox(settings, generation)])
    _refuse_compacted(settings, name)
    if (found := inbox_shards(settings, generation)) != settings.shards:
        raise GraphtideError(
            f"{name} has {found} partitions, but shards is {settings.shards}. It needs one for each shard."
        )


def inbox_shards(settings: Settings, generation: int) -> int:
    return len(_describe(settings, inbox_topic(settings.topics, generation))[0].partitions)


def generations(settings: Settings) -> list[int]:
    """Those that have begun. An inbox that has never held a record may have been made beforehand."""
    prefix = inbox_topic(settings.topics, 0).removesuffix("0")
    names = AdminClient(client_config(settings.kafka)).list_topics(timeout=PATIENCE_SECONDS).topics
    endings = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
    numbers = [int(ending) for ending in endings if ending.isdecimal()]
    with closing(Offsets(settings.kafka, settings.topics.named("offsets-0"))) as offsets:
        inboxes = {number: inbox_topic(settings.topics, number) for number in numbers}
        return [number for number, inbox in inboxes.items() if once_served(partial(offsets.end, inbox, 0))]


def delete_inbox(settings: Settings, generation: int) -> None:
    admin = AdminClient(client_config(settings.kafka))
    for deleted in admin.delete_topics([inbox_topic(settings.topics, generation)]).values():
        deleted.result()


def _refuse_compacted(settings: Settings, *names: str) -> None:
    try:
        policies = topic_setting(settings.kafka, names, "cleanup.policy", "delete")
    except KafkaException as error:
        raise GraphtideError(f"Cannot describe the topic {names[0]}: {error.args[0].str()}") from None
    for name, policy in policies.items():
        if "compact" in policy:
            raise GraphtideError(
                f"{name} has cleanup.policy={policy}, so Kafka would keep one record of each stream. "
                "Set cleanup.policy=delete."
            )


def _describe(settings: Settings, *names: str) -> list:
    admin = AdminClient(client_config(settings.kafka))

    def described() -> list:
        found = admin.describe_topics(TopicCollection(list(names)), request_timeout=PATIENCE_SECONDS)
        return [found[name].result() for name in names]

    try:
        return once_served(described)
    except KafkaException as error:
        raise GraphtideError(f"Cannot describe the topic {names[0]}: {error.args[0].str()}") from None
