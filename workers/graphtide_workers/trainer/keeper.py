"""Keeps the trainer's process running on the worker that holds shard 0."""

import logging
import sys
import time
from threading import Lock

from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.runtime.children import Child
from graphtide_workers.runtime.process import variables_for
from graphtide_workers.runtime.status import TrainerStatus, WorkerStatus

_RESTART_SECONDS = 30

log = logging.getLogger(__name__)


class TrainerKeeper:
    """The trainer may be killed at any time, and its failure never stops the serving."""

    def __init__(self, pipeline: Pipeline, status: WorkerStatus) -> None:
        self._pipeline = pipeline
        self._status = status
        self._child: Child | None = None
        self._not_before = 0.0
        self._is_wanted = pipeline.settings.worker.train
        self._lock = Lock()

    def keep(self) -> None:
        with self._lock:
            if not (self._is_wanted and 0 in self._status.shards):
                self._stop()
                self._status.trainer = None
                return
            status = self._status.trainer = self._status.trainer or TrainerStatus()
            if self._child and self._child.exit_code is not None:
                log.warning("The trainer stopped, and will start again in %d s.", _RESTART_SECONDS)
                self._stop()
                self._not_before = time.monotonic() + _RESTART_SECONDS
                status.restarts += 1
            if self._child is None and time.monotonic() > self._not_before:
                command = ["nice", sys.executable, "-m", "graphtide_workers.cli.trainer"]
                self._child = Child(command, None, variables_for(self._pipeline.settings))
            status.running = self._child is not None
        status.report = (self._pipeline.snapshots("trainer").latest_notes() or {}).get("report", {})

    def close(self) -> None:
        with self._lock:
            self._is_wanted = False
            self._stop()

    def _stop(self) -> None:
        if self._child:
            self._child.kill()
            self._child = None
