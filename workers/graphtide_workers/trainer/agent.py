"""Follow the inboxes, learn when a round is due, and promote a model that beats the live one."""

import logging
import time

from graphtide.online import OnlineSettings, OnlineTrainer
from graphtide.store.chunks import nested, part_of
from graphtide.store.database import StoreUnavailable
from graphtide.store.snapshots import Snapshot
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.kafka.topics import INBOX_SECONDS
from graphtide_workers.trainer.follower import Follower

_RETRY_SECONDS = 2

log = logging.getLogger(__name__)


class TrainerAgent:
    def __init__(self, pipeline: Pipeline, online: OnlineSettings | None = None) -> None:
        self._pipeline = pipeline
        self._models = pipeline.store.models
        self._snapshots = pipeline.snapshots("trainer")
        self._epoch = self._snapshots.claim()
        snapshot = self._snapshots.latest()
        pipeline.refresh()
        self._version = pipeline.live_version
        live, options = (
            self._models.load(self._version),
            (online or OnlineSettings(), pipeline.settings.capacity),
        )
        if snapshot:
            self.trainer = OnlineTrainer.restore(live, part_of(snapshot.arrays, "trainer"), *options)
            self.trainer.last_report = snapshot.notes["report"]
        else:
            self.trainer = OnlineTrainer(live, *options)
        self.follower = Follower(pipeline, snapshot)
        self._saved_offsets = list(self.follower.offsets)
        self._save_at = time.monotonic() + pipeline.settings.worker.snapshot_seconds
        self._learn_at = 0.0

    def run(self) -> None:
        while True:
            try:
                self.step()
            except StoreUnavailable as error:
                log.warning("The trainer waits: %s", error)
                time.sleep(_RETRY_SECONDS)

    def step(self) -> None:
        if len(events := self.follower.poll()):
            self.trainer.observe(events)
        # When it is behind, it reads for as long as it last learned, so that what it learns from is recent.
        may_learn = self.follower.is_caught_up or time.monotonic() > self._learn_at
        if self.trainer.due and may_learn and self._follow_live_model():
            self._learn()
            self._save()
        elif time.monotonic() > self._save_at and self.follower.offsets != self._saved_offsets:
            self._save()

    def _follow_live_model(self) -> bool:
        """False while a rollback holds it, as nothing learned could go live."""
        self._pipeline.refresh()
        live = self._models.live()
        assert live is not None
        if live.version != self._version:
            self.trainer.set_live(self._models.load(live.version))
            self._version = live.version
        return not live.held

    def _learn(self) -> None:
        started = time.monotonic()
        candidate = self.trainer.learn()
        self._learn_at = 2 * time.monotonic() - started
        self._pipeline.refresh()
        if candidate and self._models.succeed(self._version, candidate):
            log.info(
                "Model %s beat %s, and goes live: %s",
                candidate.version,
                self._version,
                self.trainer.last_report,
            )
            self._models.prune(retired_before=time.time() - 2 * INBOX_SECONDS)

    def _save(self) -> None:
        offsets = list(self.follower.offsets)
        notes = {"offsets": offsets, "report": self.trainer.last_report}
        arrays = nested(trainer=self.trainer.snapshot(), follower=self.follower.snapshot())
        self._snapshots.save(Snapshot(self._version, notes, arrays), self._epoch)
        self._saved_offsets = offsets
        self._save_at = time.monotonic() + self._pipeline.settings.worker.snapshot_seconds
