"""Reaching the cluster, and saying why when that fails."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, NewTopic

from graphtide.config.settings import Settings, load_settings
from graphtide_schemas.errors import GraphtideError

CONNECT_SECONDS = 10.0
# Asked for the outputs, so that little has to be cut. It is the most that managed clusters allow.
LARGE_RECORD_BYTES = 8 << 20

_Served = Callable[[], set[str]]  # lists the topics that this login can see, and whose leaders are ready

_log = logging.getLogger("graphtide.kafka")
_log.addHandler(logging.NullHandler())


class KafkaUnavailable(GraphtideError):
    """The cluster cannot be reached, or turns this client away."""


class Topic(NamedTuple):
    name: str
    partitions: int
    config: Mapping[str, str] = {}


def as_settings(settings: Settings | str | None) -> Settings:
    """A string is the bootstrap servers; the rest then comes from the usual file and variables."""
    return settings if isinstance(settings, Settings) else load_settings(None, {"kafka.bootstrap": settings})


def client_config(settings: Settings, **more: Any) -> dict[str, Any]:
    return settings.kafka.confluent_config() | {"logger": _log} | more


def public_topics(settings: Settings) -> list[Topic]:
    """The topics that clients write or read."""
    topics = settings.topics
    large = {"max.message.bytes": str(LARGE_RECORD_BYTES)}
    return [
        *(Topic(name, topics.partitions) for name in topics.inputs),
        Topic(topics.predictions, topics.partitions, large),
        Topic(topics.dead_letters, 1, large),
        Topic(topics.alerts, 1),
        Topic(topics.cases, 1),
    ]


def require_topics(settings: Settings, *usable: str) -> None:
    """Return when a client can use any of these. If one is missing, create what is, where that is allowed.

    So a login needs no right to the topics that it does not use.
    """
    with _admin(settings) as (admin, served):
        if not served().issuperset(usable):
            refusals = _create(admin, served, settings, public_topics(settings))
            if set(usable) <= refusals.keys():
                raise GraphtideError(
                    f"The topic {usable[0]} is missing, or this login has no right to it. "
                    f"It cannot be created: {refusals[usable[0]]}"
                )


def create_topics(settings: Settings, topics: Iterable[Topic], timeout: float = CONNECT_SECONDS) -> None:
    """Create those that are missing, and return when all are served. Whoever comes first does it."""
    with _admin(settings, timeout) as (admin, served):
        for name, cause in _create(admin, served, settings, topics, timeout).items():
            raise GraphtideError(f"Cannot create the topic {name}: {cause}")


@contextmanager
def _admin(settings: Settings, timeout: float = CONNECT_SECONDS) -> Iterator[tuple[AdminClient, _Served]]:
    errors: list[KafkaError] = []
    with AdminClient(client_config(settings, error_cb=errors.append)) as admin:
        yield admin, lambda: _served_topics(admin, errors, settings, timeout)


def _create(
    admin: AdminClient,
    served: _Served,
    settings: Settings,
    topics: Iterable[Topic],
    timeout: float = CONNECT_SECONDS,
) -> dict[str, str]:
    """Returns why Kafka refused each topic that it did."""
    present = served()
    replication = settings.topics.replication or -1
    missing = [
        NewTopic(name, partitions, replication, config=dict(config))
        for name, partitions, config in topics
        if name not in present
    ]
    refusals = {}
    for name, created in (admin.create_topics(missing, request_timeout=30) if missing else {}).items():
        try:
            created.result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                refusals[name] = error.args[0].str()
    deadline = time.monotonic() + timeout
    while absent := {each.topic for each in missing} - present - refusals.keys():
        if time.monotonic() > deadline:
            raise KafkaUnavailable(f"Kafka does not serve the topic {min(absent)}")
        time.sleep(0.02)
        present = served()
    return refusals


def _served_topics(
    admin: AdminClient, errors: list[KafkaError], settings: Settings, timeout: float
) -> set[str]:
    deadline = time.monotonic() + timeout
    patience = 0.25
    while True:
        try:
            topics = admin.list_topics(timeout=patience).topics
        except KafkaException:
            admin.poll(0)
        else:
            return {
                name
                for name, topic in topics.items()
                if topic.error is None and all(each.leader >= 0 for each in topic.partitions.values())
            }
        causes = [each for each in errors if each.code() != KafkaError._ALL_BROKERS_DOWN]
        turned_away = list(filter(_is_refusal, causes))
        if turned_away or time.monotonic() > deadline:
            cause = (turned_away or causes)[-1].str() if causes else "no answer"
            hint = "" if turned_away else "\nSet kafka.bootstrap, or start one with `graphtide broker`."
            raise KafkaUnavailable(f"Cannot connect to Kafka at {settings.kafka.bootstrap}: {cause}{hint}")
        patience = min(2 * patience, max(deadline - time.monotonic(), 0.25))


def _is_refusal(error: KafkaError) -> bool:
    # TLS 1.3 refuses a client's certificate after the handshake, which librdkafka reports as a broken link.
    return error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL) or " alert " in error.str()
