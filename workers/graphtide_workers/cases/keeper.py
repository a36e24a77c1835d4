"""The job that keeps the cases, on the worker that holds shard 0."""

import time

from graphtide_workers.cases.announcing import Announcer
from graphtide_workers.cases.filing import Filer
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.runtime.status import KeeperStatus
from graphtide_workers.runtime.task import OpenFeed

_PAUSE_SECONDS = 1.0  # so a case that keeps growing is announced once a second
_REST_FOR_WORK = 3  # in a flood of alerts it takes a quarter of the worker's time, and the cases lag


class CaseKeeper:
    def __init__(self, pipeline: Pipeline, status: KeeperStatus, _: OpenFeed) -> None:
        self._pipeline = pipeline
        self._status = status
        self._filer = Filer(pipeline)
        self._announcer: Announcer | None = None

    def step(self) -> float:
        started = time.thread_time()
        self._status.lag = self._filer.file_some()
        filing = self._pipeline.store.case_filing
        progress = filing.progress()
        if progress.revision > progress.announced:
            self._announcer = self._announcer or Announcer(self._pipeline.settings, filing)
            while self._announcer.announce_some():
                pass
        self._status.state = "running"
        return max(_REST_FOR_WORK * (time.thread_time() - started), 0 if self._status.lag else _PAUSE_SECONDS)

    def close(self, cleanly: bool) -> None:
        self._filer.close()
        if self._announcer:
            self._announcer.close()
