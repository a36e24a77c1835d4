"""From the alerts topic into the database, whose transaction holds the offset too."""

import logging
from contextlib import closing

from graphtide.client.registry import framing_for
from graphtide.store.case_filing import Logged
from graphtide_schemas.codec import decode_alerts
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.kafka.feed import LogExpired
from graphtide_workers.kafka.log_reader import LogReader, Span
from graphtide_workers.kafka.topics import describe_sources

_ALERTS_IN_A_TRANSACTION = 1000  # on SQLite, snapshots wait for it

log = logging.getLogger(__name__)


def file_all(pipeline: Pipeline) -> None:
    """Returns when every alert that the shards have written so far is filed."""
    end = pipeline.offsets.end(pipeline.settings.topics.alerts, 0)
    with closing(Filer(pipeline)) as filer:
        while filer.file_some(end):
            pass


class Filer:
    """Several may run at once: each alert is filed by the first that comes to it."""

    def __init__(self, pipeline: Pipeline) -> None:
        settings = pipeline.settings
        self._pipeline = pipeline
        self._filing = pipeline.store.case_filing
        self._topic = settings.topics.alerts
        self._framing = framing_for(settings)
        self._reader: LogReader | None = None
        self._topic_id = self._identify()

    def file_some(self, end: int | None = None) -> int:
        """Returns how many offsets are left before `end`: by default, that of the committed alerts."""
        progress = self._filing.progress()
        first, committed = self._pipeline.offsets.bounds(self._topic, 0)
        if progress.topic_id not in ("", self._topic_id) or progress.position > committed:
            self._topic_id = self._identify()  # it may have been made again
        position = progress.position if progress.topic_id == self._topic_id else 0
        end = committed if end is None else end
        if max(position, first) >= end:
            return 0
        if position < first:
            log.warning("%s dropped offsets %d to %d before they became cases.", self._topic, position, first)
        span = Span(self._topic, 0, max(position, first), end)
        try:
            return end - self._file_start_of(span)
        except LogExpired:
            return end - span.start  # the next call starts later

    def close(self) -> None:
        if self._reader:
            self._reader.close()

    def _file_start_of(self, span: Span) -> int:
        """Returns the offset that it reached."""
        if self._reader:
            self._reader.move_to(span)
        else:
            self._reader = LogReader(self._pipeline.settings.kafka, self._pipeline.named("offsets"), span)
        fetch = self._reader.take()
        assert fetch is not None
        alerts, refused = decode_alerts([record.value for record in fetch.records], self._framing)
        for place, reason in refused.items():
            log.warning("%s/0@%d is passed over: %s", self._topic, fetch.records[place].offset, reason)
        logged = [
            Logged(alerts[place], record.offset, record.timestamp)
            for place, record in enumerate(fetch.records)
            if place in alerts
        ]
        while len(logged) > _ALERTS_IN_A_TRANSACTION:
            some = logged[:_ALERTS_IN_A_TRANSACTION]
            del logged[:_ALERTS_IN_A_TRANSACTION]
            self._filing.file(some, logged[0].offset, self._topic_id)
        self._filing.file(logged, fetch.end, self._topic_id)
        return min(fetch.end, span.end)

    def _identify(self) -> str:
        return describe_sources(self._pipeline.settings, [self._topic])[0].topic_id
