"""Runs shards in a command's own process while no worker does, one at a time to save memory."""

from collections.abc import Collection
from contextlib import ExitStack, closing
from typing import cast

from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.kafka.feed import Feed
from graphtide_workers.kafka.log_reader import LogReader, Span
from graphtide_workers.runtime.isolation import Poisoned
from graphtide_workers.runtime.status import ShardStatus
from graphtide_workers.shard.shard import ShardJob


def catch_up(pipeline: Pipeline, shard: int, skip_expired: bool = False) -> None:
    """Serves what its inbox holds now, exactly as a worker would, and saves a snapshot."""
    while True:
        try:
            return _serve(pipeline, shard, skip_expired)
        except Poisoned:
            continue  # it has noted where to go carefully


def settle(pipeline: Pipeline, skip_expired: Collection[int]) -> None:
    """Until every snapshot has all of its inbox. It takes rounds, since shards write to each other."""
    shards = range(pipeline.deployment.shards)
    behind = list(shards)  # each once at least, as its newest snapshot may prove corrupt
    while behind:
        for shard in behind:
            catch_up(pipeline, shard, shard in skip_expired)
        behind = [shard for shard in shards if _has_unsaved(pipeline, shard, shard in skip_expired)]


def _serve(pipeline: Pipeline, shard: int, skip_expired: bool) -> None:
    with ExitStack() as stack:

        def open_feed(_topic: str, _partition: int, offset: int) -> Feed:
            return cast(Feed, stack.enter_context(closing(_reader(pipeline, shard, offset, skip_expired))))

        job = ShardJob(pipeline, shard, ShardStatus(), lambda *_: None, open_feed)
        try:
            while not job.step():
                pass
        except BaseException:
            job.close(cleanly=False)
            raise
        job.close(cleanly=True)


def _has_unsaved(pipeline: Pipeline, shard: int, skip_expired: bool) -> bool:
    notes = pipeline.snapshots(f"shard-{shard}").latest_notes() or {}
    with closing(_reader(pipeline, shard, notes.get("offset", 0), skip_expired)) as reader:
        fetch = reader.take()
    return bool(fetch and fetch.records)


def _reader(pipeline: Pipeline, shard: int, offset: int, skip_expired: bool) -> LogReader:
    if skip_expired:
        first, _ = pipeline.offsets.bounds(pipeline.inbox, shard)
        offset = max(offset, first)
    span = Span(pipeline.inbox, shard, offset, pipeline.offsets.end(pipeline.inbox, shard))
    return LogReader(pipeline.settings.kafka, pipeline.named("offsets"), span)
