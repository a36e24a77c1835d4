"""Writes a shard's snapshots from another thread, so that neither a write nor an outage stalls the stream."""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from graphtide.store.database import StoreUnavailable
from graphtide.store.snapshots import Snapshot, Snapshots
from graphtide_workers.runtime.status import ShardStatus

_WORK_SECONDS = 4.0  # about the most that a new owner has to replay
_WORK_PER_SAVE = 10  # but a large state is saved so seldom that saving costs a tenth of the work
_RETRY_SECONDS = 2.0
PAUSE_SECONDS = 0.05  # for which a step of the shard copies its state

# Copies for about that many seconds, and returns the snapshot once it is whole.
Take = Callable[[float], Snapshot | None]

log = logging.getLogger(__name__)


class Saver:
    def __init__(self, snapshots: Snapshots, period: float, status: ShardStatus) -> None:
        self._snapshots = snapshots
        self._period = period
        self._status = status
        self._epoch: int | None = None
        self._work = 0.0  # seconds of it since the last snapshot
        self._next_at = time.monotonic() + period
        self._not_before = 0.0
        self._affordable = 0.0  # the seconds between saves that their cost calls for
        self.is_copying = False
        self._thread = ThreadPoolExecutor(1, "snapshots")
        self._writing: Future[bool] = self._thread.submit(self._save, None)

    def add_work(self, seconds: float) -> None:
        self._work += seconds

    def save_if_due(self, take: Take) -> None:
        """Call only when the state is exactly what was committed. Raises Fenced."""
        if not self._writing.done():
            return
        now = time.monotonic()
        has_failed = not self._writing.result()
        is_due = now > self._next_at or self._work > max(_WORK_SECONDS, self._affordable)
        if self.is_copying:
            self._copy(take, PAUSE_SECONDS)
        elif not (has_failed or self._work):
            self._status.snapshot_at = now
        elif now > self._not_before and (has_failed or is_due):
            self._copy(take, PAUSE_SECONDS)

    def close(self, take: Take | None) -> None:
        """With `take`, save what is unsaved first."""
        try:
            if take and (not self._writing.result() or self._work):
                self._copy(take, math.inf)
                self._writing.result()
        finally:
            self._thread.shutdown(wait=take is not None)

    def _copy(self, take: Take, seconds: float) -> None:
        snapshot = take(seconds)
        self.is_copying = snapshot is None
        if snapshot:
            self._work = 0.0
            self._next_at = time.monotonic() + max(self._period, self._affordable)
            self._writing = self._thread.submit(self._save, snapshot)

    def _save(self, snapshot: Snapshot | None) -> bool:
        """The claim comes first, even with nothing to save."""
        started, cpu = time.monotonic(), time.thread_time()
        try:
            self._epoch = self._epoch or self._snapshots.claim()
            if snapshot:
                self._snapshots.save(snapshot, self._epoch)
                self._status.snapshot_at = started
                self._affordable = _WORK_PER_SAVE * (time.thread_time() - cpu)
        except StoreUnavailable as error:
            log.warning("A snapshot was not saved, and the stream goes on: %s", error)
            self._not_before = time.monotonic() + _RETRY_SECONDS
            return False
        return True
