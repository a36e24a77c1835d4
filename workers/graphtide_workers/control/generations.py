"""The steps from one generation to the next that a rebuild and a reshard share.

1. `retire`: the database says that the generation is over. Its workers see that, and stop.
2. The command prepares the next generation. Nothing that it does here is visible to a worker.
3. `begin`: one database transaction makes the next generation current.

So a command that is interrupted loses nothing, and is simply run again.
"""

import logging
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager

from confluent_kafka import KafkaException

from graphtide.config.settings import Settings
from graphtide.store import Store
from graphtide.store.deployments import Deployment, Resharding
from graphtide_schemas.errors import GraphtideError
from graphtide_workers.control.pipeline import Pipeline, group_name
from graphtide_workers.inbox.messages import Origin, unpack
from graphtide_workers.inbox.pieces import Pieces
from graphtide_workers.kafka.groups import members
from graphtide_workers.kafka.log_reader import LogReader, Span
from graphtide_workers.kafka.offsets import Offsets
from graphtide_workers.kafka.topics import delete_inbox, generations, inbox_topic, prepare_inbox

_STOP_SECONDS = 90.0  # for workers to notice, save their snapshots and leave

log = logging.getLogger(__name__)


@contextmanager
def repeatable_after_kafka_fails() -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise GraphtideError(f"Kafka failed: {error.args[0].str()}. Run the command again.") from None


def is_behind_kafka(settings: Settings, deployment: Deployment | None) -> bool:
    """Whether the newest generation on these topics was made with another database."""
    return max(generations(settings), default=0) > (deployment.generation if deployment else 0)


def check_database(settings: Settings, deployment: Deployment | None) -> None:
    if is_behind_kafka(settings, deployment):
        since = " since it was last used" if deployment else ""
        raise GraphtideError(
            f"Workers have run on the topics {settings.topics.prefix}.*, but not with this database{since}. "
            "Check database_url and, for SQLite, the current directory. Only if their database is lost, run: "
            "graphtide rebuild --model FILE"
        )


def has_workers(settings: Settings, generation: int) -> bool:
    return bool(members(settings.kafka, group_name(settings, "workers", generation)))


def strangers_error(settings: Settings) -> GraphtideError:
    return GraphtideError(
        f"Workers that use another database are running on the topics {settings.topics.prefix}.*, so nothing "
        "was changed. Check database_url and, for SQLite, the current directory; or stop those workers first."
    )


def retire(
    settings: Settings, store: Store, current: Deployment, resharding: Resharding | None = None
) -> Deployment:
    """Returns when the workers have stopped. Any that do not stop read another copy of the database."""
    retired = current.model_copy(update={"retired": True, "resharding": resharding})
    _replace(store, current, retired)
    deadline = time.monotonic() + _STOP_SECONDS
    while has_workers(settings, current.generation):
        if time.monotonic() > deadline:
            _replace(store, retired, current)
            raise strangers_error(settings)
        time.sleep(0.25)
    return retired


def begin(settings: Settings, store: Store, retired: Deployment | None, new: Deployment) -> None:
    prepare_inbox(settings, new.generation)
    _replace(store, retired, new)
    replace_inbox(settings, store, new)


def replace_inbox(settings: Settings, store: Store, deployment: Deployment) -> None:
    """Opens the generation's inbox, and only then deletes the earlier ones, and their offsets with them."""
    used = generations(settings)
    if deployment.generation not in used:
        origin = Origin(zlib.compress(deployment.model_dump_json().encode()))
        with closing(Pipeline(settings, store, deployment, routers=0)) as pipeline:
            pipeline.send([(0, origin)])
    for generation in used:
        if generation < deployment.generation:
            try:
                delete_inbox(settings, generation)
            except KafkaException as error:
                name = inbox_topic(settings.topics, generation)
                log.warning("%s is no longer needed, but was not deleted: %s", name, error.args[0].str())


def origin_of(settings: Settings, generation: int) -> Deployment | None:
    """The generation as it began, for as long as its inbox keeps its first record."""
    inbox = inbox_topic(settings.topics, generation)
    group = group_name(settings, "offsets", generation)
    with closing(Offsets(settings.kafka, group)) as offsets:
        first, end = offsets.bounds(inbox, 0)
    with closing(LogReader(settings.kafka, group, Span(inbox, 0, first, end))) as reader:
        fetch = reader.take()
    if first or not fetch:
        return None
    pieces = Pieces()
    for record in fetch.records:
        if isinstance(message := pieces.whole(unpack(record.value)), Origin):
            return Deployment.model_validate_json(zlib.decompress(message.deployment))
    return None


def _replace(store: Store, expected: Deployment | None, deployment: Deployment) -> None:
    if not store.deployments.replace(expected, deployment):
        raise GraphtideError("Something else changed this pipeline meanwhile. Run the command again.")
