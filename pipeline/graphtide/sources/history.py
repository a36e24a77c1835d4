"""What topics hold already, read as a file is: to draft a mapping, or to train."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from graphtide.config.ontology import Columns, Ontology
from graphtide.config.settings import Settings
from graphtide.config.source_topics import SourceSettings
from graphtide.files import EventFile, FileError, limits, read_events
from graphtide.files.event_role import EVENT, MADE_ID
from graphtide.files.formats import refusing
from graphtide.files.labels import file_labels
from graphtide.files.mapping import named_columns, resolve
from graphtide.files.time_column import holds_times
from graphtide.sources.fields import KAFKA_TIME, TooSparse, fields_of
from graphtide.sources.reader import source_ontology
from graphtide.sources.records import Parser, Record
from graphtide.sources.table import BadRows, RecordTable

_MOST_BAD = 0.1  # of a topic's records. More than this is the mapping's fault.
_LABEL_PARTS = ("label_entity", "label_column", "label_time")


class TopicRecords(NamedTuple):
    source: SourceSettings
    table: RecordTable
    stamps: pl.Series  # Kafka's, by line from 1
    notes: list[str]

    def with_kafka_time(self) -> RecordTable:
        stamps = self.stamps[self.table.lines - 1].alias(KAFKA_TIME)
        return replace(self.table, frame=self.table.frame.with_columns(stamps))


def topic_records(
    settings: Settings, source: SourceSettings, batches: Iterable[Sequence[Any]]
) -> TopicRecords:
    """Each of a batch has a value and a timestamp."""
    name = f"The topic {source.topic}"
    parser = Parser(settings, source.format)
    frames: list[pl.DataFrame] = []
    stamps: list[int] = []
    reasons: list[str] = []
    titles: set[str] = set()
    for batch in batches:
        records, positions, refused = parser.parse([each.value for each in batch])
        reasons += refused.values()
        if (frame := _frame(name, records)).width:
            frames.append(frame)
            stamps += (batch[position].timestamp for position in positions)
            titles.update(frame.columns)
            limits.check_columns(name, len(titles))
    if len(reasons) > max(1, _MOST_BAD * len(stamps)) or not frames:
        raise FileError(
            f"{name}: {len(reasons):,} records cannot be read. The first: {next(iter(reasons), '')}"
        )
    notes = [
        f"Left out {len(reasons):,} unreadable record(s) of {source.topic}: {each}" for each in reasons[:1]
    ]
    with refusing(name):
        joined = pl.concat(frames, how="diagonal_relaxed")
    table = RecordTable(name, joined, np.arange(len(stamps)) + 1, "record")
    return TopicRecords(source, table, pl.Series(stamps).cast(pl.Datetime("ms", "UTC")), notes)


def read_topics(
    events: TopicRecords,
    labels: TopicRecords | None,
    ontology: Ontology | None,
    guess: bool,
    flags: dict[str, Any],
) -> tuple[EventFile, list[SourceSettings]]:
    """As `read_events`, without the records that the workers would refuse. Also the sources, spelled out."""
    flags = dict(flags)
    roles = flags.pop("role", ())
    ontology = source_ontology(events.source, ontology or Ontology())
    tables = [events.table]
    time = flags.get("time") or ontology.columns.time
    if time == KAFKA_TIME or not (time or _has_times(events.table)):
        tables[0] = events.with_kafka_time()
        flags["time"] = KAFKA_TIME
    if labels:
        given = labels.source.given_columns()
        flags = {part: given[part] for part in _LABEL_PARTS if part in given} | flags
        time = flags.get("label_time") or ontology.columns.label_time
        if time == KAFKA_TIME or not (time or _has_times(labels.table)):
            flags["label_time"] = KAFKA_TIME
        tables.append(labels.with_kafka_time() if flags.get("label_time") == KAFKA_TIME else labels.table)
    notes = events.notes + (labels.notes if labels else [])
    sizes = [len(each.lines) for each in tables]
    while True:
        try:
            more: dict[str, Any] = {"labels": tables[1]} if labels else {}
            read = read_events(tables[0], ontology, roles=roles, guess=guess, **flags | more)
            break
        except BadRows as bad:
            which = [each.name for each in tables].index(bad.table_name)
            rest = tables[which].without(bad)
            if not rest or sizes[which] - len(rest.lines) > max(1, _MOST_BAD * sizes[which]):
                raise
            tables[which] = rest
            notes.append(f"Left out {len(bad.causes):,} record(s), such as: {bad}")
    if read.ontology.columns.roles.get(EVENT) == MADE_ID:
        raise FileError(f"{tables[0].name}: labels of single events need their ids. Give --event-id.")
    read.notes = [*notes, *read.notes]
    sources = [_spelled_out(events.source, tables[0], read.ontology)]
    if labels:
        sources.append(_labels_spelled_out(labels.source, tables[1], read.ontology))
    return read, sources


def _frame(name: str, records: list[Record]) -> pl.DataFrame:
    try:
        fields = fields_of(records)
    except TooSparse:
        raise FileError(f"{name}: its records share too few of their fields to make a table.") from None
    return pl.DataFrame({title: field.natural() for title, field in fields.items()})


def _has_times(table: RecordTable) -> bool:
    return any(holds_times(table, column) for column in table.frame.columns)


def _spelled_out(source: SourceSettings, table: RecordTable, ontology: Ontology) -> SourceSettings:
    mapping = resolve(table, ontology)
    columns = ontology.columns.model_dump(exclude_defaults=True, exclude={"attributes", *_LABEL_PARTS})
    columns |= {part: name for part, name in named_columns(table, ontology.columns).items() if name}
    if not ontology.columns.roles and not {"source", "target"} <= columns.keys():
        columns["roles"] = mapping.roles
    roles = {name: role for each in ontology.interactions.values() for name, role in each.roles.items()}
    for name, column in mapping.roles.items():
        if name in roles and not roles[name].many and ontology.is_transient(roles[name].type):
            columns.setdefault("event_id", column)  # it comes in one event only, so it names that event
    return SourceSettings(topic=source.topic, format=source.format, columns=Columns(**columns))


def _labels_spelled_out(source: SourceSettings, table: RecordTable, ontology: Ontology) -> SourceSettings:
    labels = file_labels(table, ontology)
    found = (labels.entity_column, labels.label_column, labels.time_column)
    columns: dict[str, Any] = {part: name for part, name in zip(_LABEL_PARTS, found, strict=True) if name}
    return SourceSettings(topic=source.topic, format=source.format, labels=True, columns=Columns(**columns))
