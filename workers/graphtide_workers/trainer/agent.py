"""Follow the inboxes, learn when a round is due, and promote a model that beats the live one."""

import logging
import time
from contextlib import suppress

import pyarrow as pa
from confluent_kafka import OFFSET_BEGINNING

from graphtide.config.ontology import Ontology
from graphtide.online import OnlineSettings, OnlineTrainer
from graphtide.store.chunks import Arrays, nested, part_of
from graphtide.store.database import StoreUnavailable
from graphtide.store.snapshots import Snapshot
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.kafka.topics import INBOX_SECONDS
from graphtide_workers.trainer.follower import Follower

_RETRY_SECONDS = 2
_REFRESH_SECONDS = 1

log = logging.getLogger(__name__)


class TrainerAgent:
    def __init__(
        self, pipeline: Pipeline, online: OnlineSettings | None = None, epoch: int | None = None
    ) -> None:
        """It fences any other trainer, unless it is given that one's `epoch` to save under."""
        self._pipeline = pipeline
        self._models = pipeline.store.models
        self._snapshots = pipeline.snapshots("trainer")
        self._epoch = epoch or self._snapshots.claim()
        snapshot = self._snapshots.latest()
        pipeline.refresh()
        self._version = pipeline.live_version
        live = self._models.load(self._version)
        options = (online or OnlineSettings(), pipeline.settings.capacity)
        if snapshot:
            writer = self._models.load(snapshot.model_version)
            self.trainer = OnlineTrainer.restore(writer, part_of(snapshot.arrays, "trainer"), *options)
            self.trainer.set_live(live)
            self.trainer.last_report = snapshot.notes["report"]
        else:
            self.trainer = OnlineTrainer(live, *options)
        self.follower = Follower(pipeline, snapshot)
        self._saved_offsets = list(self.follower.offsets)
        self._save_at = time.monotonic() + pipeline.settings.worker.snapshot_seconds
        self._learn_at = 0.0
        self._refresh_at = 0.0
        self._ontology: Ontology | None = None
        self._erased = snapshot.notes.get("erased", 0) if snapshot else pipeline.blocklist.latest
        self._saved_erased = self._erased
        self._follow_pipeline()

    def run(self) -> None:
        while True:
            try:
                self.step()
            except StoreUnavailable as error:
                log.warning("The trainer waits: %s", error)
                time.sleep(_RETRY_SECONDS)

    def step(self) -> None:
        if time.monotonic() > self._refresh_at:
            self._refresh_at = time.monotonic() + _REFRESH_SECONDS
            with suppress(StoreUnavailable):
                self._pipeline.refresh()
        self._follow_pipeline()
        if self._erased != self._saved_erased:
            self.save()
        self._observe(self.follower.poll())
        # When it is behind, it reads for as long as it last learned, so that what it learns from is recent.
        may_learn = self.follower.is_caught_up or time.monotonic() > self._learn_at
        if self.trainer.due and may_learn and self._follow_live_model():
            self._learn()
            self.save()
        elif time.monotonic() > self._save_at and self.follower.offsets != self._saved_offsets:
            self.save()

    def save(self) -> None:
        offsets = list(self.follower.offsets)
        self._snapshots.save(self._snapshot(offsets, self.follower.snapshot()), self._epoch)
        self._saved_offsets = offsets
        self._saved_erased = self._erased
        self._save_at = time.monotonic() + self._pipeline.settings.worker.snapshot_seconds

    def hand_over(self, shards: int) -> Snapshot:
        """Reads a retired generation's inbox to its end, and returns the next generation's snapshot."""
        while not self.follower.is_caught_up:
            self._observe(self.follower.poll())
        self._observe(self.follower.flush())
        return self._snapshot([OFFSET_BEGINNING] * shards, self.follower.successor(shards))

    def close(self) -> None:
        self.follower.close()

    def _observe(self, events: pa.RecordBatch) -> None:
        if len(events):
            self.trainer.observe(events)

    def _follow_pipeline(self) -> None:
        """Takes in the additions to the ontology and the erasures that the last refresh found."""
        ontology = self._pipeline.deployment.ontology
        if ontology != self._ontology:
            self.trainer.extend(ontology)
            self._ontology = ontology
        for erasure in self._pipeline.blocklist.erasures[self._erased :]:
            for _, entity in erasure.among(self.trainer.entities_hashed_to):
                self.trainer.erase(entity)
            self.follower.erase(erasure)
            self._erased = erasure.number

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

    def _snapshot(self, offsets: list[int], follower: Arrays) -> Snapshot:
        notes = {"offsets": offsets, "report": self.trainer.last_report, "erased": self._erased}
        return Snapshot(self._version, notes, nested(trainer=self.trainer.snapshot(), follower=follower))
