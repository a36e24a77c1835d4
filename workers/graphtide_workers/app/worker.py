"""One worker: it runs the Faust app, and a thread for each router and shard that the group gives it."""

import asyncio
import gc
import logging
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import Event
from typing import Any, cast

import pyarrow as pa
import torch

from graphtide.config.settings import Settings
from graphtide.model import Model
from graphtide.store.database import StoreUnavailable
from graphtide_schemas.errors import GraphtideError
from graphtide_workers.app.agents import build_app, source_partitions
from graphtide_workers.app.warm_up import warm_up
from graphtide_workers.cases.keeper import CaseKeeper
from graphtide_workers.control.deployment import join, place_new_partitions
from graphtide_workers.kafka.faust_driver import BatchApp
from graphtide_workers.kafka.feed import Feeds
from graphtide_workers.router.router import Router
from graphtide_workers.runtime.process import READY
from graphtide_workers.runtime.status import KeeperStatus, RouterStatus, ShardStatus, TaskStatus, WorkerStatus
from graphtide_workers.runtime.task import Task
from graphtide_workers.shard.shard import OnCommit, ShardJob
from graphtide_workers.trainer.keeper import TrainerKeeper

SOURCES_SECONDS = 30.0  # between looks for new partitions
_WATCH_SECONDS = 0.1
_REFRESH_SECONDS = 1.0
_LEAVE_SECONDS = 10

log = logging.getLogger(__name__)


class Worker:
    """Making one creates the topics and checks it against the pipeline; `run` serves until `stop`.

    Each of `on_commit` is called from a shard's thread after a commit, and must be quick.
    """

    def __init__(self, settings: Settings, model: Model | None = None) -> None:
        self.settings = settings
        self.pipeline = join(settings, model)
        self.status = WorkerStatus(is_warming_up=True)
        self.on_commit: list[OnCommit] = []
        self.url: str | None = None  # where the other workers reach its HTTP API. Set it before `run`.
        self._app: BatchApp | None = None
        self._feeds: Feeds = {}
        self._tasks: dict[tuple[str, int], Task] = {}
        self._leaving: list[Task] = []
        self._trainer = TrainerKeeper(self.pipeline, self.status)
        self._stopping = Event()

    def stop(self) -> None:
        """From any thread, or a signal handler."""
        self._stopping.set()

    def job_of(self, shard: int) -> ShardJob | None:
        """If this worker is serving that shard."""
        task = self._tasks.get(("shard", shard))
        return cast(ShardJob | None, task and task.job)

    def url_of(self, shard: int) -> str | None:
        """Of the other worker that has it."""
        if self._app is None or ("shard", shard) in self._tasks:
            return None
        return self._app.sticky_assignor.shard_urls.get(shard)

    def run(self) -> None:
        """Raises what made it stop, if that was not `stop`."""
        torch.set_num_threads(1)
        sys.setswitchinterval(0.001)  # a thread that only passes a batch on should not wait 5 ms for its turn
        self.pipeline.refresh()
        model = self.pipeline.store.models.load(self.pipeline.live_version)
        warm_up(model, self.settings, self.pipeline.deployment.shards)
        self.status.assignment_changed = time.monotonic()
        self.status.is_warming_up = False
        gc.freeze()  # or each full collection walks all that torch imported, while every shard waits
        try:
            asyncio.run(self._serve())
        finally:
            gc.unfreeze()

    async def _serve(self) -> None:
        app = self._app = build_app(self.pipeline, self._feeds, self.url)
        app.on_partitions_revoked.connect(self._on_revoked)
        app.on_partitions_assigned.connect(self._on_assigned)
        watchers = [asyncio.create_task(each) for each in (self._run_app(app), self._follow_store())]
        if self.settings.sources:
            watchers.append(asyncio.create_task(self._follow_sources(app)))
        was_ready = False
        try:
            while not self._stopping.is_set():
                self._raise_failures(app, watchers)
                if not was_ready and (was_ready := not self.status.unready()):
                    log.info("%s Predictions go to %s.", READY, self.settings.topics.predictions)
                await asyncio.sleep(_WATCH_SECONDS)
        finally:
            self._stopping.set()
            await self._shut_down(app)
            for watcher in watchers:
                watcher.cancel()

    async def _on_revoked(self, *_: Any, **__: Any) -> None:
        """Every rebalance revokes everything. Tasks keep their state, as most come straight back."""
        self.status.assigned, self.status.assignment_changed = False, time.monotonic()

    async def _on_assigned(self, *arguments: Any, **_: Any) -> None:
        _app, partitions = arguments
        if self._stopping.is_set():
            return
        wanted = {
            ("shard" if topic == self.pipeline.inbox else "router", number)
            for topic, number in partitions
            if topic in (self.pipeline.inbox, *self.settings.topics.inputs)
        }
        keeps_cases = ("shard", 0) in wanted and self.settings.cases.per_day > 0
        wanted |= {("case keeper", 0)} if keeps_cases else set()
        for key in self._tasks.keys() - wanted:
            self._tasks[key].stop()
            self._leaving.append(self._tasks.pop(key))
        status = self.status
        status.routers = {
            n: status.routers.get(n, RouterStatus()) for role, n in sorted(wanted) if role == "router"
        }
        status.shards = {
            n: status.shards.get(n, ShardStatus()) for role, n in sorted(wanted) if role == "shard"
        }
        status.keeper = (status.keeper or KeeperStatus()) if keeps_cases else None
        status.assigned, status.assignment_changed = True, time.monotonic()
        for key in wanted - self._tasks.keys():
            self._tasks[key] = self._new_task(*key)
            self._tasks[key].start()
        log.info("Assigned routers %s and shards %s.", list(status.routers), list(status.shards))

    def _new_task(self, role: str, number: int) -> Task:
        open_job: Callable[..., Any]
        status: TaskStatus
        if role == "router":
            status = self.status.routers[number]
            open_job = partial(Router, self.pipeline, number, status)
        elif role == "shard":
            status = self.status.shards[number]
            open_job = partial(ShardJob, self.pipeline, number, status, self._committed)
        else:
            status = cast(KeeperStatus, self.status.keeper)
            open_job = partial(CaseKeeper, self.pipeline, status)
        return Task(role, number, open_job, status, self._feeds, lambda: self.status.assigned)

    def _committed(self, shard: int, events: pa.RecordBatch, predictions: pa.RecordBatch) -> None:
        for listener in self.on_commit:
            listener(shard, events, predictions)

    async def _run_app(self, app: BatchApp) -> None:
        await app.start()
        await app.wait_until_stopped()

    async def _follow_store(self) -> None:
        while True:
            with suppress(StoreUnavailable):  # the shards say so when it matters to them
                await asyncio.to_thread(self.pipeline.refresh)
                await asyncio.to_thread(self._trainer.keep)
            await asyncio.sleep(_REFRESH_SECONDS)

    async def _follow_sources(self, app: BatchApp) -> None:
        """Their owners may add partitions, which any worker may be the first to notice."""
        known = source_partitions(self.pipeline)
        looked = time.monotonic()
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            if time.monotonic() > looked + SOURCES_SECONDS:
                looked = time.monotonic()
                with suppress(GraphtideError):  # an outage, which the routers report
                    await asyncio.to_thread(place_new_partitions, self.pipeline)
            if known != (known := source_partitions(self.pipeline)):
                app.rejoin()

    def _raise_failures(self, app: BatchApp, watchers: list[asyncio.Task]) -> None:
        self._leaving = [task for task in self._leaving if task.is_alive()]
        for failure in (app.failure, *(task.failure for task in self._tasks.values())):
            if failure:
                raise failure
        for watcher in watchers:
            if watcher.done():
                raise watcher.exception() or RuntimeError("Faust stopped by itself")

    async def _shut_down(self, app: BatchApp) -> None:
        """Snapshots come first and leaving the group last, so that the next owner has nothing to replay."""
        tasks = [*self._tasks.values(), *self._leaving]
        for task in tasks:
            task.stop()
        await asyncio.to_thread(self._trainer.close)
        for task in tasks:
            await asyncio.to_thread(task.join)
        with suppress(TimeoutError):
            await asyncio.wait_for(app.stop(), _LEAVE_SECONDS)
