"""One source's records become events or labels.

The cells are read by the code that reads files. A file's columns as a whole settle some things, such as which
is the time and in what unit. Here the mapping or the single record does, so that no cut into batches matters.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.config.ontology import Columns, Ontology
from graphtide.config.source_topics import SourceSettings
from graphtide.files.event_role import EVENT, MADE_ID
from graphtide.files.events import mapped_rows
from graphtide.files.labels import ENTITY_NAMES, LISTED, Labels, label_frame, target_name
from graphtide.files.mapping import ENDS, USUAL_NAMES, Mapping, overridden
from graphtide.files.rows import Cells, Rows, arrow
from graphtide.files.targets import declared_label_rows
from graphtide.files.times import NANOSECONDS, UNIT_BOUNDS, read_times
from graphtide.sources.fields import KAFKA_TIME, NUMBERS, Field, TooSparse, fields_of, is_numbers
from graphtide.sources.records import Parsed, Record
from graphtide.sources.table import BadRows, RecordTable
from graphtide_schemas.columns import EVENTS
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.event_columns import Part, in_order
from graphtide_schemas.kinds import MICROSECONDS
from graphtide_schemas.validation import MAX_ATTRIBUTES, Sifted, refusals

_NO_SEPARATOR = "\0"
_WHOLE_NUMBER = r"^(-?\d+)\.0$"
_NO_EMPTY_LISTS = pl.when(pl.col("ids").list.len() > 0).then("ids")
_PLAIN_ISO = r"^[12]\d{3}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?"
_NO_STAMP = -1  # as Kafka has it
_MOST_FIELDS = 2 * MAX_ATTRIBUTES


def source_ontology(source: SourceSettings, ontology: Ontology) -> Ontology:
    """With the source's columns laid over its own."""
    given = source.given_columns()
    own = ontology.columns
    given["ignore"] = tuple(dict.fromkeys([*own.ignore, *source.columns.ignore]))
    given["attributes"] = own.attributes | source.columns.attributes
    if "roles" not in given and own.roles.keys() == {*ENDS, EVENT}:  # labels made the event a participant
        named = {end: given.pop(end, None) for end in ENDS} | {EVENT: given.get("event_id")}
        given["roles"] = {role: named[role] or column for role, column in own.roles.items()}
    return overridden(ontology, **given)


class SourceReader:
    def __init__(self, source: SourceSettings, ontology: Ontology) -> None:
        """Raises GraphtideError if the mapping could not work for any record."""
        self.source = source
        self.ontology = ontology
        mapped = source_ontology(source, ontology)
        columns = mapped.columns
        roles = [role for each in mapped.interactions.values() for role in each.roles.values()]
        has_lists = any(role.many for role in roles) or "list_separator" in columns.model_fields_set
        separator = columns.list_separator if has_lists else _NO_SEPARATOR
        self._mapped = overridden(mapped, decimal=columns.decimal or ".", list_separator=separator)
        if source.labels:
            self._check_target()
        elif columns.roles.get(EVENT) == MADE_ID:
            raise GraphtideError(
                f"The source {source.topic} needs an event_id, as the model's labels are about single events."
            )

    def read(self, parsed: Parsed, timestamps: Sequence[int] | None) -> Sifted:
        """An event that has no id of its own gets none.

        `timestamps` has each value's, in milliseconds. Without them, a record must have a time of its own.
        """
        stamps = np.asarray(timestamps or [_NO_STAMP] * (len(parsed.records) + len(parsed.refused)))
        refused = dict(parsed.refused)
        parts = self._parts(parsed.records, np.array(parsed.positions, int), stamps, refused)
        events, positions = in_order(parts, EVENTS)
        return Sifted(events, positions, sorted(refused.items())).without(refusals(events))

    def _parts(
        self, records: list[Record], positions: np.ndarray, timestamps: np.ndarray, refused: dict[int, str]
    ) -> list[Part]:
        if not records:
            return []
        try:
            fields = fields_of(records)
            if len(fields) > _MOST_FIELDS:
                raise TooSparse
        except TooSparse:
            if len(records) == 1:
                refused[int(positions[0])] = f"it has more than {_MOST_FIELDS:,} fields"
                return []
            halves = (slice(len(records) // 2), slice(len(records) // 2, None))
            return [
                part
                for half in halves
                for part in self._parts(records[half], positions[half], timestamps, refused)
            ]
        batch = _Batch(fields, timestamps[positions], self._mapped)
        to_rows = _LabelMapping(batch) if self.source.labels else _EventMapping(batch)
        table: RecordTable | None = RecordTable("", pl.DataFrame(batch.columns), np.arange(len(records)))
        while table:
            try:
                rows = to_rows(table)
                return [(rows.take(np.arange(len(rows))), positions[table.lines])]
            except BadRows as bad:
                refused.update((int(positions[line]), cause) for line, cause in bad.causes.items())
                table = table.without(bad)
        return []

    def _check_target(self) -> None:
        name = target_name(self._mapped.columns.label_column, self._mapped)
        if name not in self._mapped.targets:
            raise GraphtideError(
                f"The source {self.source.topic} holds labels, but no target {name!r} is declared. Give the "
                "worker a --model that was trained with them, or an --ontology that has the target."
            )


class _Batch:
    """Some records' fields, from which a mapping takes the columns of its table."""

    def __init__(self, fields: dict[str, Field], timestamps: np.ndarray, ontology: Ontology) -> None:
        self.ontology = ontology
        self.columns: dict[str, pl.Series] = {}
        self.fields = fields
        self.used: set[str] = set()
        self._timestamps = timestamps
        self._spellings: dict[str, list[str]] = {}
        for title in sorted(fields):
            self._spellings.setdefault(_folded(title), []).append(title)

    def field(self, *names: str) -> Field:
        """For each record, the first of these that it has. They are then no attributes."""
        titles = [title for name in names for title in self._spellings.get(_folded(name), ())]
        self.used.update(titles)
        found = [self.fields[title] for title in sorted(titles, key=lambda title: title not in names[:1])]
        if len(found) < 2:
            return found[0] if found else Field([None] * len(self._timestamps), set())
        rows = zip(*(each.cells for each in found), strict=True)
        cells = [next((cell for cell in row if cell is not None), None) for row in rows]
        return Field(cells, set(map(type, cells)) - {type(None)})

    def add(self, title: str, cells: pl.Series) -> str:
        """Returns the column's name, which differs from the title if another column has that."""
        while title in self.columns:
            title += " "
        self.columns[title] = cells
        return title

    def add_ids(self, title: str, field: Field, may_be_many: bool = False) -> str:
        if may_be_many and list in field.types:
            piece = pl.element().str.strip_chars().str.replace(_WHOLE_NUMBER, "$1")
            lists = field.lists(self.ontology.columns.list_separator).list.eval(piece.filter(piece != ""))
            return self.add(title, lists.to_frame("ids").select(_NO_EMPTY_LISTS).to_series())
        text = field.arrow_text()
        if pc.ends_with(text, ".0").true_count:
            text = pc.replace_substring_regex(text, _WHOLE_NUMBER, r"\1")
        return self.add(title, pl.Series(text))

    def add_time(self, given: str | None) -> str:
        """Unless it is given, it is under a usual name, or else Kafka's."""
        field = self.field(given) if given else self.field(*USUAL_NAMES["time"])
        if given and given != KAFKA_TIME:
            return self.add(given, field.text())
        self.columns[KAFKA_TIME] = pl.Series(self._timestamps)
        return self.add("time", field.text()) if field.types and not given else KAFKA_TIME

    def times(self, table: RecordTable, column: str, clock: str | None = None) -> np.ndarray:
        columns = self.ontology.columns
        if KAFKA_TIME not in self.columns:
            return _times(table, column, columns, clock)
        stamps = self._timestamps[table.lines]
        has_time = table.frame[column].is_not_null().to_numpy() & (column != KAFKA_TIME)
        untimed = np.flatnonzero(~has_time & (stamps == _NO_STAMP))
        table.refuse_rows(untimed, lambda _: "it has no time of its own, and no timestamp from Kafka.")
        times = stamps * 1000
        if len(timed := np.flatnonzero(has_time)):
            times[timed] = _times(table.take(timed), column, columns, clock)
        return times


class _EventMapping:
    def __init__(self, batch: _Batch) -> None:
        self._batch = batch
        columns = batch.ontology.columns
        roles = {
            role: batch.add_ids(names[0], batch.field(*names), may_be_many=True)
            for role, names in _role_names(batch.ontology).items()
        }
        for name in filter(None, (*columns.ignore, columns.label_column, columns.label_time)):
            batch.field(name)
        self._mapping = Mapping(
            time=batch.add_time(columns.time),
            clock=columns.clock and batch.add(columns.clock, batch.field(columns.clock).text()),
            op=self._optional(columns.op, "op"),
            relation=self._optional(columns.relation, "relation"),
            event_id=self._optional(columns.event_id, "event_id"),
            roles=roles,
            types={
                end: column
                for end in ENDS
                if end in roles and (column := self._optional(None, f"{end}_type"))
            },
            participants=None,
            attributes=self._declared_attributes(),
            unread=[],
        )
        if op := self._mapping.op:
            batch.columns[op] = batch.columns[op].fill_null("interaction")
        self._others = [
            cells
            for title in sorted(batch.fields.keys() - batch.used)
            for cells in _undeclared(title, batch.fields[title])
        ]

    def __call__(self, table: RecordTable) -> Rows:
        mapping = self._mapping
        times = self._batch.times(table, mapping.time, mapping.clock)
        rows = mapped_rows(table, mapping, self._batch.ontology, times)
        others = [replace(each, values=each.values.take(table.lines)) for each in self._others]
        attributes = sorted([*rows.attributes, *others], key=lambda each: str(each.beside["name"]).casefold())
        return replace(rows, start=np.zeros(len(rows), bool), attributes=attributes)

    def _optional(self, given: str | None, usual: str) -> str | None:
        """A field that has another part in the mapping does not count under its usual name."""
        if not given and usual in self._batch.used:
            return None
        field = self._batch.field(given or usual)
        return self._batch.add_ids(given or usual, field) if field.types else None

    def _declared_attributes(self) -> list[str]:
        batch = self._batch
        taken = set(map(_folded, batch.used))
        names = []
        for name, sort in batch.ontology.attribute_sorts().items():
            if _folded(name) in taken or name in batch.columns or not (field := batch.field(name)).types:
                continue
            if sort == "number" and field.types <= NUMBERS:
                cells = field.numbers()
            elif sort == "text" and list in field.types:
                cells = field.lists(None)
            else:
                cells = field.text()
            names.append(batch.add(name, cells))
        return names


class _LabelMapping:
    def __init__(self, batch: _Batch) -> None:
        self._batch = batch
        columns = batch.ontology.columns
        names = [columns.label_entity] if columns.label_entity else ENTITY_NAMES
        self._entity = batch.add_ids(names[0], batch.field(*names))
        target = batch.ontology.targets[target_name(columns.label_column, batch.ontology)]
        name = columns.label_column or "label"
        is_list = not columns.label_column and LISTED in target.classes
        self._label = None if is_list else batch.add(name, batch.field(name).text())
        self._time = batch.add_time(columns.label_time)

    def __call__(self, table: RecordTable) -> Rows:
        ontology = self._batch.ontology
        for column, cause in ((self._entity, "should name an entity."), (self._label, "should be a label.")):
            if column:
                table.refuse(column, table.frame[column].is_null(), cause)
        times = self._batch.times(table, self._time) + round(ontology.columns.label_delay * MICROSECONDS)
        frame = label_frame(table, ontology, self._entity, self._label, None)
        return declared_label_rows(Labels(table, frame, self._entity, self._label), times, ontology)


def _role_names(ontology: Ontology) -> dict[str, Sequence[str]]:
    """The fields that may hold each role's ids."""
    columns = ontology.columns
    if columns.roles:
        return {role: [name] for role, name in columns.roles.items()}
    declared = [role for each in ontology.interactions.values() for role in each.roles]
    if not (columns.source or columns.target) and set(declared) - set(ENDS):
        return {role: [role] for role in declared}
    return {end: [name] if (name := getattr(columns, end)) else USUAL_NAMES[end] for end in ENDS}


def _undeclared(name: str, field: Field) -> list[Cells]:
    """An attribute that no ontology names has the sort that each record wrote it in."""
    found: dict[str, pa.Array] = {}
    if field.types & NUMBERS:
        found["number"] = arrow(field.only(NUMBERS).numbers())
    if bool in field.types:
        found["boolean"] = pa.array(field.only({bool}).cells, pa.bool_())
    if list in field.types:
        vectors = Field([cell if cell and is_numbers(cell) else None for cell in field.cells], {list})
        found["vector"] = arrow(vectors.lists(None).cast(pl.List(pl.Float32)))
    if others := field.types - NUMBERS - {bool, list}:
        found["text"] = field.only(others).arrow_text()
    return [Cells(sort, values, {"name": name}) for sort, values in found.items()]


def _times(table: RecordTable, column: str, columns: Columns, clock: str | None) -> np.ndarray:
    """Cells of one form are read together: dates, and numbers of each size."""
    if columns.time_format:
        return read_times(table, column, columns, clock)
    cells = table.frame[column]
    if not clock and (times := _plain_iso(arrow(cells), columns)) is not None:
        return times
    numbers = cells.cast(pl.Float64, strict=False).abs().to_numpy()
    is_date = np.isnan(numbers)
    if is_date.any():
        is_unclear = cells.str.contains(r"^(\d\d?[/-]\d\d?[/-]|[+-]?[\d,\s']+$)") & pl.Series(is_date)
        table.refuse(
            column, is_unclear.fill_null(False), "is not a time until time_format says how to read it."
        )
    forms = np.where(is_date, -1, np.searchsorted(UNIT_BOUNDS, numbers))
    times = np.empty(len(cells), np.int64)
    for form in np.unique(forms):
        rows = np.flatnonzero(forms == form)
        unit = columns.time_unit or list(NANOSECONDS)[form]
        some = table if len(rows) == len(cells) else table.take(rows)
        times[rows] = read_times(some, column, columns.model_copy(update={"time_unit": unit}), clock)
    return times


def _plain_iso(text: pa.Array, columns: Columns) -> np.ndarray | None:
    """The commonest times, many times faster. None unless all are so."""
    for ending, zone in ((r"(Z|[+-]\d\d:\d\d)$", "UTC"), ("$", None)):
        is_plain = pc.match_substring_regex(text, _PLAIN_ISO + ending).true_count == len(text)
        if is_plain and (zone or columns.time_zone == "UTC"):
            with suppress(pa.ArrowInvalid):  # such as 30 February
                return text.cast(pa.timestamp("us", zone)).cast(pa.int64()).to_numpy()
    return None


def _folded(name: str) -> str:
    """`card.id` is another way to write `card_id`."""
    return name.casefold().replace(".", "_")
