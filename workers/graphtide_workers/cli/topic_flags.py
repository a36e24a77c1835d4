"""--topic, with which `init` and `train` read what a topic holds in place of FILE."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphtide_schemas.errors import GraphtideError
from graphtide_workers.cli.inputs import FILE_HELP, FileFlags
from graphtide_workers.cli.terminal import note

if TYPE_CHECKING:
    from graphtide.config.settings import Settings
    from graphtide.config.source_topics import SourceSettings
    from graphtide.files import EventFile
    from graphtide.sources.history import TopicRecords
    from graphtide_workers.kafka.log_reader import Record

_PANEL = "Reading a topic"
OptionalFile = Annotated[Path | None, typer.Argument(metavar="[FILE]", help=FILE_HELP, show_default=False)]
Topic = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Your topic of JSON or Avro, in place of FILE.", rich_help_panel=_PANEL
    ),
]
LabelsTopic = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Labels. Default: the source that has them.", rich_help_panel=_PANEL),
]
Last = Annotated[
    int, typer.Option(min=1, metavar="N", help="Read only a topic's latest records.", rich_help_panel=_PANEL)
]
LAST = 2_000_000


def check_one_input(file: Path | None, topic: str | None, labels_topic: str | None) -> None:
    if (file is None) == (topic is None):
        raise GraphtideError("Give either FILE or --topic NAME.")
    if labels_topic and not topic:
        raise GraphtideError("--labels-topic goes with --topic. For FILE, give --labels.")


@dataclass(frozen=True)
class TopicInput:
    settings: "Settings"
    topic: str
    labels_topic: str | None
    last: int

    def read(self, flags: FileFlags, guess: bool = False) -> tuple["EventFile", list["SourceSettings"]]:
        """The events and labels, and the sources that would read new records in the same way."""
        from graphtide.config.ontology import Ontology
        from graphtide.sources.history import read_topics

        if flags.labels and self.labels_topic:
            raise GraphtideError("Give either --labels or --labels-topic.")
        listed = [each.topic for each in self.settings.sources if each.labels and not flags.labels]
        if len(listed) > 1 and not self.labels_topic:
            raise GraphtideError(f"Choose the labels with --labels-topic: {' or '.join(listed)}.")
        labels_topic = self.labels_topic or next(iter(listed), None)
        labels = self._records(labels_topic) if labels_topic else None
        ontology, columns = flags.arguments(None)
        if ontology is None and self.settings.ontology and not guess:
            ontology = Ontology.load(self.settings.ontology)
        events, sources = read_topics(self._records(self.topic), labels, ontology, guess, columns)
        for each in events.notes:
            note(each)
        return events, sources

    def _records(self, topic: str) -> "TopicRecords":
        from itertools import chain

        from graphtide.config.source_topics import SourceSettings
        from graphtide.sources.history import topic_records
        from graphtide.sources.records import format_of

        batches = self._batches(topic)
        first = next(batches, None)
        if first is None:
            raise GraphtideError(f"The topic {topic} holds no records.")
        source = next((each for each in self.settings.sources if each.topic == topic), None)
        source = source or SourceSettings(topic=topic, format=format_of([each.value for each in first]))
        return topic_records(self.settings, source, chain([first], batches))

    def _batches(self, topic: str) -> Iterator[list["Record"]]:
        """Each partition gives the same share of its records."""
        from contextlib import closing

        from graphtide_workers.kafka.log_reader import LogReader, Span
        from graphtide_workers.kafka.offsets import Offsets
        from graphtide_workers.kafka.topics import describe_sources

        kafka = self.settings.kafka
        group = self.settings.topics.named("reading")
        (described,) = describe_sources(self.settings, [topic])
        with closing(Offsets(kafka, group)) as offsets:
            bounds = [offsets.bounds(topic, partition) for partition in range(described.partitions)]
        total = sum(end - first for first, end in bounds)
        if total > self.last:
            note(f"Reading the latest {self.last:,} of about {total:,} records of {topic}. See --last.")
        for partition, (first, end) in enumerate(bounds):
            start = max(first, end - (end - first) * self.last // max(total, 1))
            with closing(LogReader(kafka, group, Span(topic, partition, start, end))) as reader:
                yield from (fetch.records for fetch in iter(reader.take, None) if fetch.records)
