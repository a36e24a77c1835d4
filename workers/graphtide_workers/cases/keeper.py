"""The job that keeps the cases, on the worker that holds shard 0."""

from graphtide_workers.cases.announcing import Announcer
from graphtide_workers.cases.filing import Filer
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.runtime.status import KeeperStatus
from graphtide_workers.runtime.task import OpenFeed

_PAUSE_SECONDS = 1.0  # so a case that keeps growing is announced once a second


class CaseKeeper:
    def __init__(self, pipeline: Pipeline, status: KeeperStatus, _: OpenFeed) -> None:
        self._pipeline = pipeline
        self._status = status
        self._filer = Filer(pipeline)
        self._announcer: Announcer | None = None

    def step(self) -> float:
        self._status.lag = self._filer.file_some()
        filing = self._pipeline.store.case_filing
        progress = filing.progress()
        if progress.revision > progress.announced:
            self._announcer = self._announcer or Announcer(self._pipeline.settings, filing)
            while self._announcer.announce_some():
                pass
        self._status.state = "running"
        return 0 if self._status.lag else _PAUSE_SECONDS

    def close(self, cleanly: bool) -> None:
        self._filer.close()
        if self._announcer:
            self._announcer.close()
