"""Reads a file with its labels and its history, and completes the ontology from what they hold."""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from graphtide.config.ontology import Ontology, describe
from graphtide.config.spans import Span, seconds
from graphtide.files import drafting, leaks
from graphtide.files.event_file import EventFile
from graphtide.files.event_role import EVENT, are_event_ids, with_event_role, with_made_ids
from graphtide.files.events import TableEvents, attribute_sorts, table_events
from graphtide.files.formats import Source, open_table, refusing
from graphtide.files.labels import Labels, column_labels, file_labels, labelled_column, open_labels
from graphtide.files.mapping import ENDS, header_names, label_columns, overridden, resolve
from graphtide.files.parties import guess_parties
from graphtide.files.table import FileError, Table
from graphtide.files.targets import PlacedLabels, place_labels
from graphtide.files.time_column import with_time
from graphtide_schemas.kinds import Kind
from graphtide_schemas.records import to_datetime


def read_events(
    file: Source,
    /,
    ontology: Ontology | None = None,
    labels: Source | None = None,
    label_delay: Span | None = None,
    *,
    history: Source | None = None,
    roles: Sequence[str] = (),
    guess: bool = False,
    scoring: bool = False,
    **columns: Any,
) -> EventFile:
    """Reads a path, or a pandas or polars frame. Raises FileError, naming the line, for any bad row.

    `label_delay` is in seconds, or like "7d". `history` holds earlier events, and `labels` covers both.
    `roles` names the participants' columns as "column" or "column:type", anchor first, and `guess` finds them
    from the data. `columns` overrides fields of the ontology's `Columns`.

    `scoring` says that the ontology is a trained model's. Its attributes are then taken as they are, and
    its label column gives labels in `history` only, unless `label_column` is given again.
    """
    ontology = _with_flags(ontology or Ontology(), columns)
    if _is_same_file(file, labels):
        if not ontology.columns.label_column:
            raise FileError("The labels are the events themselves. Name their column with --label-column.")
        labels = None
    sources = [file] if history is None else [history, file]
    tables = [open_table(each, ontology.columns, header_names(ontology.columns)) for each in sources]
    tables = with_made_ids(tables, ontology)
    table = tables[-1]
    label_table = None if labels is None else open_labels(labels, ontology.columns)
    for name in (*columns.get("ignore", ()), *columns.get("keep", ())):
        table.require(name)
    if labels is None and columns.get("label_column"):
        table.require(columns["label_column"])
    is_wanted = labels is None and (not scoring or "label_column" in columns)
    takes_own_labels = is_wanted and bool(label_columns(table, ontology.columns))
    delay = 0 if label_delay is None else seconds(label_delay)
    if labels is None and ontology.columns.label_column:
        delay = ontology.columns.label_delay if label_delay is None else delay
        ontology = overridden(ontology, label_delay=delay)
    notes: list[str] = []

    def read(given: Ontology) -> tuple[list[TableEvents], PlacedLabels | None]:
        mapped = _with_roles(table, given, roles, guess, notes)
        return _events_and_labels(tables, mapped, label_table, delay, takes_own_labels)

    with refusing(table.name):
        if not scoring:
            ontology = leaks.without_label_names(table, ontology, roles, labels is not None, notes)
        ontology = with_time(table, ontology, guess)
        parts, placed = read(ontology)
        if placed and not scoring and (found := leaks.leaking_columns(parts[-1], placed)):
            parts, placed = read(leaks.without_leaks(table, ontology, found, notes))
    events = parts[-1]
    notes += _assumptions(events)
    if resends := sum(each.resends for each in parts):
        notes.append(f"Left out {resends:,} resent row(s), with an earlier row's id, time and participants.")
    return EventFile(
        events.rows,
        placed.rows if placed else None,
        placed.ontology if placed else parts[0].ontology,
        events.places,
        placed.places if placed else np.flatnonzero(events.rows.kinds == Kind.LABEL),
        history=parts[0].rows if history is not None else None,
        notes=list(dict.fromkeys(notes)),
        resends=events.resends,
        label_delay=delay,
        lines=events.table.lines,
    )


def read_label_events(
    file: Source, /, ontology: Ontology | None = None, label_delay: Span = 0, **columns: Any
) -> EventFile:
    """Labels by themselves, for events that were published before. One without a time is known from now."""
    ontology = overridden(ontology or Ontology(), **columns)
    labels = file_labels(open_labels(file, ontology.columns), ontology)
    placed = place_labels([labels], seconds(label_delay), [], ontology)
    return EventFile(placed.rows, None, placed.ontology, placed.places, placed.places)


def _with_flags(ontology: Ontology, columns: dict[str, Any]) -> Ontology:
    """Columns to ignore or keep add to the ontology's, and a column that is named again is not ignored."""
    named = {*columns.get("keep", ()), *(each for each in columns.values() if isinstance(each, str))}
    ignored = [each for each in ontology.columns.ignore if each not in named]
    added = {
        "ignore": tuple(dict.fromkeys([*ignored, *columns.get("ignore", ())])),
        "keep": tuple(dict.fromkeys([*ontology.columns.keep, *columns.get("keep", ())])),
    }
    return overridden(ontology, **columns | added)


def _is_same_file(file: Source, labels: Source) -> bool:
    if isinstance(file, str | PathLike) and isinstance(labels, str | PathLike):
        return Path(file).resolve() == Path(labels).resolve()
    return labels is not None and file is labels


def _assumptions(events: TableEvents) -> Iterator[str]:
    table = events.table
    mapping = events.mapping
    if table.assumed_names:
        names = table.frame.columns
        yield (
            f"No header, so the columns were taken for {', '.join(names)}, with ids of one type. For two "
            f"types, give --names user,item,{','.join(names[2:])} --role user:user --role item:item."
        )
    if mapping.unread:
        yield f"Left out {', '.join(mapping.unread)}: an attribute cannot be a list of lists or of objects."
    if list(mapping.roles) == list(ENDS):
        is_empty = table.frame[mapping.roles["target"]].is_null().to_numpy()
        if count := np.count_nonzero(is_empty & (events.rows.kinds == Kind.INTERACTION)):
            yield f"{count:,} row(s) with no target are events of one party."


def _events_and_labels(
    tables: list[Table], ontology: Ontology, labels: Table | None, delay: float, takes_own_labels: bool
) -> tuple[list[TableEvents], PlacedLabels | None]:
    """`tables` are any history, then the file."""
    listed = None if labels is None else file_labels(labels, ontology)
    if EVENT not in ontology.columns.roles and _labels_name_events(
        tables, ontology, listed, takes_own_labels
    ):
        ontology = with_event_role(tables[-1], ontology)
        tables = with_made_ids(tables, ontology)
    parts: list[TableEvents] = []
    for table in reversed(tables):
        parts.insert(0, table_events(table, ontology))
        ontology = parts[0].ontology
    if len(parts) > 1:
        _check_history(*parts)
        parts[1].rows.start &= parts[1].rows.times == parts[0].rows.times[0]
    if listed:
        sources = [listed]
    else:
        sources = list(filter(None, map(column_labels, parts if takes_own_labels else parts[:-1])))
    if not sources:
        if takes_own_labels:
            raise FileError(f"{tables[-1].name}: the column {ontology.columns.label_column!r} is empty.")
        return parts, None
    return parts, place_labels(sources, delay, [each.rows for each in parts], ontology)


def _labels_name_events(
    tables: list[Table], ontology: Ontology, listed: Labels | None, takes_own_labels: bool
) -> bool:
    if listed is None:
        return takes_own_labels and labelled_column(tables[-1], ontology) is None
    return (
        not ontology.targets and not listed.frame["type"].count() and are_event_ids(listed, tables, ontology)
    )


def _check_history(history: TableEvents, events: TableEvents) -> None:
    end = int(history.rows.times[-1])
    start = int(events.rows.times[0])
    if end > start:
        raise history.table.error(
            -1,
            f"the history must end before the events begin, but this row is at {to_datetime(end)} "
            f"and they begin at {to_datetime(start)}.",
        )


def _with_roles(
    table: Table, ontology: Ontology, roles: Sequence[str], guess: bool, notes: list[str]
) -> Ontology:
    """Maps the roles that were named or guessed, and declares their interaction if none has them."""
    if guess and not roles:
        ontology, roles = guess_parties(table, ontology, notes)
    typed = dict((each, "") if table.find([each]) else each.partition(":")[::2] for each in roles)
    if typed:
        ontology = overridden(ontology, roles={name: name for name in typed})
    mapped = set(ontology.columns.roles)
    if mapped <= {role for each in ontology.interactions.values() for role in each.roles}:
        return ontology
    types = {role: kind for role, kind in typed.items() if kind}
    sorts = attribute_sorts(table, resolve(table, ontology), ontology)
    try:
        return drafting.declare_interaction(table, ontology, types, sorts, notes)
    except ValidationError as error:
        raise FileError(describe(error)) from None
