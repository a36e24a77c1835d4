"""The topics and rights that a pipeline needs, for a cluster whose administrators make them beforehand."""

from typing import Literal, NamedTuple

from graphtide.client.connection import Topic, public_topics
from graphtide.config.settings import Settings
from graphtide_workers.kafka.limits import LEAST_BYTES
from graphtide_workers.kafka.topics import wanted_inbox


class Right(NamedTuple):
    """One ACL, in the words of kafka-acls.sh. Read and Write each imply Describe."""

    role: str
    operation: Literal["Read", "Write", "DescribeConfigs"]
    resource: Literal["topic", "group", "transactional-id"]
    name: str
    pattern: Literal["literal", "prefixed"] = "literal"


def needed_topics(settings: Settings, generation: int) -> list[Topic]:
    """With the settings that they should have. Only `needed_remarks` says what they must have."""
    topics = [*public_topics(settings), wanted_inbox(settings, generation)]
    return [each._replace(config={"cleanup.policy": "delete", **each.config}) for each in topics]


def needed_remarks(settings: Settings, generation: int) -> list[str]:
    inbox = wanted_inbox(settings, generation).name
    return [
        f"The four input topics need one count of partitions, and {inbox} one for each shard.",
        f"None of those five may be compacted, nor {settings.topics.alerts}.",
        f"max.message.bytes may be lower than shown, down to {LEAST_BYTES}: what does not fit is cut.",
        "A rebuild or a reshard needs the next inbox: give --generation, and --shards if that changes.",
        "A subscriber with a group needs Read on that group too.",
    ]


def needed_rights(settings: Settings) -> list[Right]:
    """The worker's also serve status, models, verdict, rebuild, reshard and erase."""
    topics = settings.topics
    events = (topics.graph_events, topics.interactions, topics.labels)
    everything, inboxes = topics.named(""), topics.named("inbox-")
    return [
        *(Right("publisher", "Write", "topic", name) for name in events),
        Right("subscriber", "Read", "topic", topics.predictions),
        *(Right("case-reader", "Read", "topic", name) for name in (topics.alerts, topics.cases)),
        Right("asker", "Write", "topic", topics.queries),
        Right("asker", "Read", "topic", topics.predictions),
        Right("dead-letters", "Read", "topic", topics.dead_letters),
        *(Right("dead-letters", "Write", "topic", name) for name in topics.inputs),
        Right("worker", "Read", "topic", everything, "prefixed"),
        Right("worker", "DescribeConfigs", "topic", everything, "prefixed"),
        *(Right("worker", "Read", "topic", source.topic) for source in settings.sources),
        Right("worker", "Write", "topic", inboxes, "prefixed"),
        *(Right("worker", "Write", "topic", name) for name in topics.outputs),
        Right("worker", "Write", "topic", topics.labels),  # for the dashboard's verdicts
        Right("worker", "Write", "topic", topics.queries),  # for the dashboard's entity pages
        Right("worker", "Read", "group", everything, "prefixed"),
        Right("worker", "Write", "transactional-id", everything, "prefixed"),
    ]
