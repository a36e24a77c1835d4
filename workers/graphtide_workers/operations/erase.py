"""Removes entities from all that the workers keep.

1. The erasure is recorded, and every router is fenced. When it opens again it keeps the entities' events out.
2. An Erase goes to every inbox, behind the last of those events. So a replay forgets them at the same place.
3. Each shard obeys it and saves a snapshot, which replaces the older ones. With no worker, they run here.
4. The trainer reads the record for itself. Its snapshot is cleaned here, unless it has done that already.
5. The last alerts that name them are filed under cases, and then deleted from those.
6. The database's files are rid of the deleted rows.
"""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from confluent_kafka import KafkaException

from graphtide.config.options import Report
from graphtide.config.settings import Settings
from graphtide.store.snapshots import Fenced
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.kinds import Entity
from graphtide_workers.cases.filing import file_all
from graphtide_workers.control.deployment import check_not_retired, check_topics
from graphtide_workers.control.generations import check_database, has_workers
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.inbox.messages import Erase
from graphtide_workers.kafka.retention import longest_retention
from graphtide_workers.kafka.topics import describe_sources, generations, inbox_topic, prepare_inputs
from graphtide_workers.operations.catching_up import catch_up
from graphtide_workers.operations.gaps import Gaps
from graphtide_workers.trainer.agent import TrainerAgent

MOST_ENTITIES = 1000  # each pauses a shard for a pass over its state
_PATIENCE_SECONDS = 900


class Outcome(NamedTuple):
    found: int | None  # how many of the entities the shards held; None if another erasure has come since
    kept_until: dict[str, float | None]  # by topic, in seconds since 1970: infinity for ever, None unknown


def erase(settings: Settings, entities: Sequence[Entity], report: Report = lambda *_: None) -> Outcome:
    """Returns when no snapshot or case holds them. If it is interrupted, run it again."""
    if len(entities) > MOST_ENTITIES:
        raise GraphtideError(
            f"At most {MOST_ENTITIES} entities can be erased at once, not {len(entities):,}."
        )
    with closing(Pipeline.existing(settings)) as pipeline:
        check_database(settings, pipeline.deployment)
        check_not_retired(pipeline.deployment)
        check_topics(pipeline.deployment, prepare_inputs(settings))
        erasures = pipeline.store.erasures
        erasure = erasures.add(entities, _input_ends(pipeline))
        unfinished = erasures.unfinished()  # those of interrupted commands too
        pipeline.fence_routers()
        pipeline.send(
            (shard, Erase(each.model_dump_json().encode()))
            for each in unfinished
            for shard in range(pipeline.deployment.shards)
        )
        _clean_shards(pipeline, erasure.number, report)
        _clean_trainer(pipeline, erasure.number)
        report("Cleaning the database", 0, 1)
        file_all(pipeline)
        for each in unfinished:
            pipeline.store.cases.erase(each)
        pipeline.refresh()
        pipeline.store.purge(pipeline.deployment.generation)
        erasures.finish(erasure.number)
        report("Cleaning the database", 1, 1)
        return Outcome(_found(pipeline, erasure.number), _kept_until(settings))


def _input_ends(pipeline: Pipeline) -> dict[str, list[int]]:
    topics = zip(pipeline.settings.topics.inputs, pipeline.deployment.topic_ids, strict=True)
    routers = range(pipeline.routers)
    ends = {topic_id: [pipeline.offsets.end(topic, each) for each in routers] for topic, topic_id in topics}
    for topic, topic_id, partitions in describe_sources(pipeline.settings):
        ends[topic_id] = [pipeline.offsets.end(topic, each) for each in range(partitions)]
    return ends


def _clean_shards(pipeline: Pipeline, number: int, report: Report) -> None:
    settings = pipeline.settings
    shards = range(pipeline.deployment.shards)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while left := [shard for shard in shards if pipeline.snapshots(f"shard-{shard}").erased() < number]:
        report("Erasing from the shards", len(shards) - len(left), len(shards))
        pipeline.refresh()
        if time.monotonic() > deadline:
            raise GraphtideError(
                f"Shard {left[0]} has saved no snapshot without the entities. "
                "See `graphtide status` and its worker's log, then run the command again."
            )
        if has_workers(settings, pipeline.deployment.generation):
            time.sleep(0.25)
        else:
            started = time.monotonic()
            _run_shards(pipeline, left)
            deadline += max(0, time.monotonic() - started - 1)  # large shards are slow, but not stuck
    report("Erasing from the shards", len(shards), len(shards))


def _run_shards(pipeline: Pipeline, shards: list[int]) -> None:
    gaps = Gaps(pipeline)
    if gaps.losses:
        raise GraphtideError(
            f"Kafka no longer has {gaps.losses[0]}. "
            "First run `graphtide reshard --allow-expired`, and then this command again."
        )
    try:
        for shard in shards:
            catch_up(pipeline, shard, shard in gaps.expired_inboxes)
    except (KafkaException, Fenced):
        if not has_workers(pipeline.settings, pipeline.deployment.generation):
            raise  # otherwise a worker has started, and takes the work over


def _clean_trainer(pipeline: Pipeline, number: int) -> None:
    """Under the running trainer's epoch, so as not to stop it. One that starts later reads the record."""
    snapshots = pipeline.snapshots("trainer")
    while (epoch := snapshots.epoch()) and snapshots.erased() < number:
        with closing(TrainerAgent(pipeline, epoch=epoch)) as agent, suppress(Fenced):
            agent.save()


def _found(pipeline: Pipeline, number: int) -> int | None:
    shards = range(pipeline.deployment.shards)
    notes = [pipeline.snapshots(f"shard-{shard}").latest_notes() or {} for shard in shards]
    if pipeline.store.erasures.after(number):
        return None
    return sum(each.get("found", 0) for each in notes)


def _kept_until(settings: Settings) -> dict[str, float | None]:
    topics = settings.topics
    inboxes = [inbox_topic(topics, generation) for generation in generations(settings)]
    sources = [each.topic for each in settings.sources]
    names = [*sources, *topics.inputs, *inboxes, *topics.outputs]
    kept = {name: longest_retention(settings.kafka, name) for name in names}
    return {name: None if seconds is None else time.time() + seconds for name, seconds in kept.items()}
