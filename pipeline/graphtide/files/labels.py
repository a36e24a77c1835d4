"""Labels, which give entities a class or a number, and truth files, which mark anomalous rows."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from graphtide.config.ontology import Columns, Ontology
from graphtide.files import values
from graphtide.files.events import TableEvents
from graphtide.files.formats import Source, open_table
from graphtide.files.mapping import USUAL_NAMES
from graphtide.files.table import FileError, Table, either
from graphtide.files.time_column import holds_times
from graphtide.files.times import read_times

ENTITY_NAMES = ("entity", "id")
LISTED = "listed"  # the class of every id in a file that gives no other
HEADER_ADVICE = "Start the file with: entity,label"


@dataclass(frozen=True)
class Labels:
    """`frame` has a row for each of `table`: entity, type, target, label, number and time."""

    table: Table
    frame: pl.DataFrame
    entity_column: str
    label_column: str | None
    time_column: str | None = None


def read_truth(source: Source) -> np.ndarray:
    """Whether each row of the events file is anomalous. Index it with `EventFile.file_rows`."""
    names = ("anomalous", "anomaly", "truth", "label")
    table = open_table(source, known=names)
    column = table.frame.columns[0] if table.frame.width == 1 else table.find(names)
    if column is None:
        raise table.lacks("column 'anomalous'")
    truth = values.attribute(table, column, "boolean", None)
    table.refuse(column, truth.is_null(), "is neither 0 nor 1.")
    return truth.to_numpy()


def read_labels(source: Source, ontology: Ontology | None = None) -> pl.DataFrame:
    """Columns `entity`, `type`, `target`, `label` and `time`, in the file's order.

    `label` is text, and null withdraws one. `type` and `time` are null where the file gives none.
    """
    ontology = ontology or Ontology()
    return file_labels(open_labels(source, ontology.columns), ontology).frame.drop("number")


def open_labels(source: Source, columns: Columns) -> Table:
    known = filter(None, ("entity", "label", columns.label_entity, columns.label_column))
    table = open_table(source, Columns(encoding=columns.encoding), list(known))
    if table.assumed_names:
        raise table.error(0, f"no header. {HEADER_ADVICE}")
    return table


def file_labels(table: Table, ontology: Ontology) -> Labels:
    columns = ontology.columns
    label = _given(table, columns.label_column, ["label"])
    time = (
        _given(table, columns.label_time, USUAL_NAMES["time"]) if columns.label_time else _time(table, label)
    )
    entity = _entity(table, ontology, taken=[label, time])
    table.refuse(entity, table.frame[entity].is_null(), "should name an entity.")
    is_standard = entity.casefold() in ENTITY_NAMES
    kind = table.find(["type"], [entity, label]) if is_standard else None
    free = [each for each in table.frame.columns if each not in (entity, time, kind)]
    target = table.find(["target"], [entity, label]) if is_standard and len(free) > 1 else None
    label = label or _only_label(table, [each for each in free if each != target])
    if label and label.casefold() != "label" and (table.frame[label].cast(pl.String) == label).any():
        raise FileError(f"{table.name} seems to have no header. {HEADER_ADVICE}")
    frame = label_frame(table, ontology, entity, label, time)
    if kind:
        frame = frame.with_columns(type=values.ids(table, kind).fill_null(frame["type"]))
    if target:
        frame = frame.with_columns(target=values.ids(table, target).fill_null(frame["target"]))
    return Labels(table, frame, entity, label, time)


def column_labels(events: TableEvents) -> Labels | None:
    """The labels in the events' own `label_column`, if they have it. An empty cell is no label."""
    ontology = events.ontology
    columns = ontology.columns
    label = events.table.find([columns.label_column or ""])
    if label is None:
        return None
    entity = labelled_column(events.table, ontology)
    assert entity, "an event with a label has a role of its own"
    is_given = _label_text(events.table, label, columns).is_not_null()
    rows = (is_given & events.table.frame[entity].is_not_null()).arg_true().to_numpy()
    if not len(rows):
        return None
    table = events.table.take(rows)
    time = table.require(columns.label_time) if columns.label_time else None
    frame = label_frame(table, ontology, entity, label, time)
    if time is None:
        frame = frame.with_columns(time=events.rows.times[rows])
    return Labels(table, frame, entity, label, time)


def labelled_column(table: Table, ontology: Ontology) -> str | None:
    """The column of an events file whose entities its labels are about, unless that is the event itself."""
    if ontology.columns.label_entity and (given := table.find([ontology.columns.label_entity])):
        return given
    types = {column: kind for name, kind in _column_types(ontology).items() if (column := table.find([name]))}
    target = ontology.targets.get(target_name(ontology.columns.label_column, ontology))
    fitting = [
        column
        for column, kind in types.items()
        if (kind == target.entity if target else ontology.is_transient(kind))
    ]
    if len(fitting) > 1 or (target and not fitting):
        choices = either("label-entity", fitting) or "--label-entity"
        raise FileError(f"{table.name}: whose label is {ontology.columns.label_column!r}? Give {choices}.")
    return next(iter(fitting), None)


def _column_types(ontology: Ontology) -> dict[str, str]:
    """Each participant's column of the events file, and its entities' type."""
    return {
        ontology.columns.roles.get(name, name): role.type
        for interaction in ontology.interactions.values()
        for name, role in interaction.roles.items()
    }


def _given(table: Table, name: str | None, usual: tuple[str, ...] | list[str]) -> str | None:
    """A model remembers the names in its training labels, and later files may have the usual ones."""
    if name is None:
        return table.find(usual)
    return table.find([name]) or (table.find(["entity"]) and table.find(usual)) or table.require(name)


def _entity(table: Table, ontology: Ontology, taken: list[str | None]) -> str:
    columns = ontology.columns
    if given := _given(table, columns.label_entity, ENTITY_NAMES):
        return given
    types = _column_types(ontology)
    lasting = [column for column, kind in types.items() if not ontology.is_transient(kind)]
    once = [columns.event_id or "event_id", *(column for column in types if column not in lasting)]
    if found := table.find(once, taken):
        return found
    parties = [*lasting, columns.source or "source", *filter(None, [columns.target])]
    shared = [column for name in parties if (column := table.find([name], taken))]
    if len(shared) > 1:
        choices = either("label-entity", shared)
        raise FileError(f"{table.name}: whose labels are these? Give {choices}.")
    free = shared or [column for column in table.frame.columns if column not in taken]
    if not free:
        raise table.lacks("column of ids", "Name it with --label-entity.")
    return free[0]


def _time(table: Table, label: str | None) -> str | None:
    """A column of times is never passed over, since its labels would then come early."""
    timed = [column for column in table.frame.columns if column != label and holds_times(table, column)]
    if len(timed) > 1:
        choices = either("label-time", timed)
        raise FileError(f"{table.name}: which column says when a label became known? Give {choices}.")
    return next(iter(timed), None)


def _only_label(table: Table, free: list[str]) -> str | None:
    if len(free) > 1:
        choices = either("label-column", free[:8])
        raise FileError(f"{table.name} has no column 'label'. Give {choices}.")
    return next(iter(free), None)


def target_name(label: str | None, ontology: Ontology) -> str:
    name = "label" if label is None or label.casefold() == "label" else label
    declared = {each.casefold(): each for each in ontology.targets}
    if name in ontology.targets or (name.casefold() not in declared and len(declared) != 1):
        return name
    return declared.get(name.casefold()) or next(iter(ontology.targets))


def label_frame(
    table: Table, ontology: Ontology, entity: str, label: str | None, time: str | None
) -> pl.DataFrame:
    _refuse_lists(table, entity)
    types = {name.casefold(): kind for name, kind in _column_types(ontology).items()}
    name = target_name(label, ontology)
    if label is None:
        declared = ontology.targets.get(name)
        if declared and LISTED not in declared.classes:
            raise table.lacks("column 'label'", f"Add one, with each entity's {name!r}.")
        text = pl.lit(LISTED)
    else:
        text = pl.lit(_label_text(table, label, ontology.columns))
    return (
        values.ids(table, entity)
        .to_frame("entity")
        .with_columns(
            type=pl.lit(types.get(entity.casefold()), pl.String),
            target=pl.lit(name),
            label=text,
            number=values.as_numbers(table, label, ontology.columns.decimal)
            if label
            else pl.lit(None, pl.Float64),
            time=_times(table, time, ontology.columns) if time else pl.lit(None, pl.Int64),
        )
    )


def _refuse_lists(table: Table, column: str) -> None:
    cells = table.frame[column]
    table.refuse(column, cells.is_not_null() & cells.dtype.is_nested(), "is a list, not one value.")


def _label_text(table: Table, column: str, columns: Columns) -> pl.Series:
    """Among numbers, 1.0 is 1 and NA is no label. Among words, "none" may well be a class."""
    _refuse_lists(table, column)
    text = table.frame[column].cast(pl.String)
    known = values.present(text)
    if text.cast(pl.Float64, strict=False).count() <= known.count() / 2:
        return text
    numbers = values.as_numbers(table, column, columns.decimal)
    whole = numbers.cast(pl.Int64, strict=False)
    is_spelled_long = (whole == numbers) & text.str.contains("[.eE]")
    return whole.cast(pl.String).zip_with(is_spelled_long.fill_null(False), known)


def _times(table: Table, column: str, columns: Columns) -> pl.Series:
    """Null where the cell is empty."""
    times = pl.repeat(None, len(table.frame), dtype=pl.Int64, eager=True)
    rows = table.frame[column].is_not_null().arg_true().to_numpy()
    return times.scatter(rows, read_times(table.take(rows), column, columns)) if len(rows) else times
