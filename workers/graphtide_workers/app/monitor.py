"""Keeps a worker's readings fresh and serves them, in threads that never hold up a commit."""

import logging
from collections.abc import Callable
from threading import Event, Thread
from typing import Self

import pyarrow as pa
from confluent_kafka import KafkaException

from graphtide.config.settings import Settings
from graphtide_schemas.errors import GraphtideError
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.control.progress import Lag
from graphtide_workers.monitoring.dead_letters import DeadLetterCount
from graphtide_workers.monitoring.metrics import Metrics, Readings
from graphtide_workers.runtime.status import WorkerStatus
from graphtide_workers.web.decisions import Decisions
from graphtide_workers.web.server import WebServer

DIGEST_SECONDS = 1.0
LAG_SECONDS = 2.0
_NO_WORD = (KafkaException, GraphtideError, RuntimeError)  # the last once the worker has closed its clients

log = logging.getLogger(__name__)


class Monitor:
    def __init__(
        self,
        settings: Settings,
        status: WorkerStatus,
        read_lag: Callable[[], Lag],
        pipeline: Pipeline | None = None,
        decisions: Decisions | None = None,
    ) -> None:
        """With `pipeline`, the dashboard has its cases, entities and dead letters.

        With `decisions`, the HTTP API is served too.
        """
        self._dead_letters = DeadLetterCount(pipeline) if pipeline else None
        self.readings = Readings(status)
        self._metrics = Metrics(self.readings)
        self._server = WebServer(settings, self.readings, self._metrics.registry, pipeline, decisions)
        self._read_lag = read_lag
        self._stopping = Event()
        self._threads = [
            Thread(target=self._repeat, args=job, name="monitor", daemon=True)
            for job in (
                (self.readings.activity.digest, DIGEST_SECONDS),
                (self._refresh_lag, LAG_SECONDS),
                (self._count_dead_letters, LAG_SECONDS),
            )
        ]

    @property
    def url(self) -> str:
        return self._server.url

    @property
    def advertised_url(self) -> str:
        return self._server.advertised_url

    def __enter__(self) -> Self:
        self._server.start()
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._server.stop()
        for thread in self._threads:
            thread.join(LAG_SECONDS)

    def record(self, shard: int, events: pa.RecordBatch, predictions: pa.RecordBatch) -> None:
        """Call it after each commit."""
        self.readings.activity.record(predictions)
        if status := self.readings.status.shards.get(shard):
            self._metrics.latency.labels(shard).observe(status.latency)

    def _repeat(self, job: Callable[[], None], seconds: float) -> None:
        while not self._stopping.wait(seconds):
            try:
                job()
            except Exception:
                log.exception("Monitoring failed, and will try again")

    def _refresh_lag(self) -> None:
        try:
            self.readings.lag = self._read_lag()
        except _NO_WORD:
            self.readings.lag = None

    def _count_dead_letters(self) -> None:
        try:
            self.readings.activity.dead_letters = self._dead_letters.read() if self._dead_letters else None
        except _NO_WORD:
            self.readings.activity.dead_letters = None
