"""Label files, which give entities a class or a number, and truth files, which mark anomalous rows."""

import numpy as np
import polars as pl
import pyarrow.compute as pc

from graphtide.config.ontology import EntityType, Ontology, Target
from graphtide.files import values
from graphtide.files.formats import Source, open_table
from graphtide.files.mapping import USUAL_NAMES
from graphtide.files.rows import Cells, Rows, arrow
from graphtide.files.table import FileError, Table
from graphtide.files.times import read_times
from graphtide_schemas.columns import PARTICIPANT
from graphtide_schemas.kinds import DEFAULT_TYPE, MICROSECONDS, NODE, Kind

MOST_NUMBERED_CLASSES = 20  # more distinct whole numbers than these are a quantity
BLOCK = 1 << 19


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
    return _labels(_open(source), ontology or Ontology()).drop("number")


def _open(source: Source) -> Table:
    table = open_table(source, known=("entity", "label"))
    if table.assumed_names:
        raise FileError(f"{table.name}, line {table.lines[0]}: no header. Start the file with: entity,label")
    return table


def _labels(table: Table, ontology: Ontology) -> pl.DataFrame:
    time, kind, target = (table.find(names) for names in (USUAL_NAMES["time"], ["type"], ["target"]))
    free = [column for column in table.frame.columns if column not in (time, kind, target)]
    entity = table.find(["entity", "id"]) or next(iter(free), None)
    free = [column for column in free if column != entity]
    label = table.find(["label"]) or (free[0] if len(free) == 1 else None)
    if entity is None or label is None:
        raise table.lacks("columns 'entity' and 'label'")
    table.refuse(entity, table.frame[entity].is_null(), "should name an entity.")
    if (
        label.casefold() != "label"
        and (table.frame[label].cast(pl.String) == label).any()
        and entity != "entity"
    ):
        raise FileError(f"{table.name} seems to have no header. Start it with: entity,label")
    name = "label" if label.casefold() == "label" else label
    if name not in ontology.targets and len(ontology.targets) == 1:
        name = next(iter(ontology.targets))
    nothing = pl.repeat(None, len(table.frame), dtype=pl.String, eager=True)
    cells = table.frame[label]
    return pl.DataFrame(
        {
            "entity": values.ids(table, entity),
            "type": values.ids(table, kind) if kind else nothing,
            "target": (values.ids(table, target) if target else nothing).fill_null(name),
            "label": cells.cast(pl.String).str.replace(r"^(-?\d+)\.0$", "$1"),
            "number": values.as_numbers(table, label, ontology.columns.decimal),
            "time": read_times(table, time, ontology.columns) if time else nothing.cast(pl.Int64),
        }
    )


def label_rows(
    source: Source, delay: float, events: Rows, ontology: Ontology
) -> tuple[Rows, Table, Ontology]:
    """The labels as a stream, their table in the same order, and the ontology with their targets.

    A label arrives `delay` seconds after its own time or, if it has none, after its entity's first event.
    """
    table = _open(source)
    labels, seen = _labels(table, ontology), _first_seen(events)
    targets = dict(ontology.targets)
    for name in labels["target"].unique(maintain_order=True):
        own = labels.filter(target=name)
        targets[name] = targets.get(name) or Target(
            entity=_entity_type(table, own, seen), classes=_classes(table, own)
        )
        _check(table, labels, name, targets[name])
    types = {name: target.entity for name, target in targets.items()}
    labels = labels.with_columns(pl.col("type").fill_null(pl.col("target").replace_strict(types)))
    labels = labels.join(seen, on=["type", "entity"], how="left", maintain_order="left")
    times = labels["time"].fill_null(labels["first"]).fill_null(int(events.times[0])).to_numpy()
    order = np.argsort(times, kind="stable")
    rows = _as_rows(labels[order], times[order] + round(delay * MICROSECONDS), targets)
    # A stream of their own, so that publishing the file again with labels repeats no event.
    rows.stream = f"{events.stream}~{rows.digest()[:8]}"
    entities = {each: EntityType() for each in types.values() if each != DEFAULT_TYPE} | ontology.entities
    return rows, table.take(order), ontology.model_copy(update={"targets": targets, "entities": entities})


def _first_seen(events: Rows) -> pl.DataFrame:
    parts = []
    for start in range(0, len(events), BLOCK):
        rows = np.arange(start, min(start + BLOCK, len(events)))
        for cells in events.participants:
            owners, members = cells.members(rows, PARTICIPANT)
            found = {"type": pl.Series(members.field("type")), "entity": pl.Series(members.field("id"))}
            part = pl.DataFrame({**found, "first": events.times[rows[owners]]})
            parts.append(part.unique(["type", "entity"], keep="first"))
    return pl.concat(parts).group_by("type", "entity").min()


def _entity_type(table: Table, labels: pl.DataFrame, seen: pl.DataFrame) -> str:
    if labels["type"].count():
        return str(labels["type"].drop_nulls()[0])
    counts = seen.filter(pl.col("entity").is_in(labels["entity"].implode()))["type"].value_counts(sort=True)
    if counts.is_empty():
        raise table.error(
            0, f"neither {labels['entity'][0]!r} nor any other labelled entity is in the events."
        )
    likely = counts.filter(pl.col("count") > 0.9 * counts["count"][0])["type"].sort().to_list()
    if len(likely) > 1:
        raise FileError(
            f"{table.name}: its ids fit the types {' and '.join(likely)} alike. "
            "Add a column `type`, or declare the target in an ontology."
        )
    return str(likely[0])


def _classes(table: Table, labels: pl.DataFrame) -> tuple[str, ...]:
    given = labels.drop_nulls("label")
    classes, numbers = given["label"].unique().sort(), given["number"]
    is_quantity = len(classes) > MOST_NUMBERED_CLASSES or (numbers != numbers.floor()).any()
    if numbers.count() > len(given) / 2 and is_quantity:
        return ()
    if classes.is_empty():
        raise FileError(f"{table.name} gives no entity a label.")
    if len(classes) == 1:  # such as a list of chargebacks, where silence is the other class
        return classes[0], f"not {classes[0]}"
    return tuple(classes)


def _check(table: Table, labels: pl.DataFrame, name: str, target: Target) -> None:
    fits = labels["label"].is_in(target.classes) if target.classes else labels["number"].is_finite()
    bad = ((labels["target"] == name) & labels["label"].is_not_null() & ~fits.fill_null(False)).arg_true()
    if len(bad):
        expected = f"one of {', '.join(target.classes)}" if target.classes else "a number"
        raise table.error(bad[0], f"the label {labels['label'][bad[0]]!r} of {name!r} is not {expected}.")


def _as_rows(labels: pl.DataFrame, times: np.ndarray, targets: dict[str, Target]) -> Rows:
    is_class = arrow(labels["target"].is_in([name for name, each in targets.items() if each.classes]))
    return Rows(
        kinds=np.full(len(labels), Kind.LABEL, np.int8),
        times=times,
        start=np.zeros(len(labels), bool),
        relation=arrow(labels["target"]),
        participants=[Cells("id", arrow(labels["entity"]), {"role": NODE, "type": arrow(labels["type"])})],
        attributes=[
            Cells("text", pc.if_else(is_class, arrow(labels["label"]), None), {"name": "value"}),
            Cells("number", pc.if_else(is_class, None, arrow(labels["number"])), {"name": "value"}),
        ],
    )
