"""How many dead letters the topic holds, whichever worker wrote them, and whenever."""

from contextlib import closing

from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.kafka.log_reader import LogReader, Span


class DeadLetterCount:
    """It reads them, as transactions' markers take up offsets too. Each is read once, until some expire."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._counted: dict[int, tuple[Span, int]] = {}  # by partition

    def read(self) -> int:
        topic = self._pipeline.settings.topics.dead_letters
        return sum(self._count(topic, partition) for partition in self._pipeline.offsets.partitions(topic))

    def _count(self, topic: str, partition: int) -> int:
        pipeline = self._pipeline
        first, end = pipeline.offsets.bounds(topic, partition)
        span, count = self._counted.get(partition, (None, 0))
        if span is None or span.start != first:
            span = Span(topic, partition, first, first)
            count = 0
        if span.end < end:
            unread = Span(topic, partition, span.end, end)
            with closing(LogReader(pipeline.settings.kafka, pipeline.named("offsets"), unread)) as reader:
                while fetch := reader.take():
                    count += len(fetch.records)
                    span = span._replace(end=fetch.end)
        self._counted[partition] = (span, count)
        return count
