"""Labels become a stream: each finds its entity, its class and the time at which it became known."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow.compute as pc

from graphtide.compiled.hashing import hashes
from graphtide.config.classes import harmless_class
from graphtide.config.ontology import EntityType, Ontology, Target
from graphtide.files.events import check
from graphtide.files.identity import identified
from graphtide.files.labels import HEADER_ADVICE, Labels
from graphtide.files.rows import Cells, Rows, arrow
from graphtide.files.table import FileError, Table
from graphtide_schemas.columns import PARTICIPANT
from graphtide_schemas.kinds import DEFAULT_TYPE, MICROSECONDS, NODE, Kind

MOST_NUMBERED_CLASSES = 20  # more distinct whole numbers than these are a quantity
STRAY_SHARE = 0.05  # words among numbers are mistakes, unless there are more than this
BLOCK = 1 << 19


@dataclass(frozen=True)
class PlacedLabels:
    rows: Rows
    frame: pl.DataFrame  # as in Labels, in the order of `rows`
    places: np.ndarray  # of each row, among the labels as they were given
    ontology: Ontology  # with their targets


def place_labels(
    sources: Sequence[Labels], delay: float, events: Sequence[Rows], ontology: Ontology
) -> PlacedLabels:
    """A label arrives `delay` seconds after its own time, or else after its entity's first event.

    Without `events`, it is now.
    """
    table = sources[-1].table
    seen = _first_seen(events)
    everything = pl.concat(each.frame for each in sources)
    targets = dict(ontology.targets)
    for name in everything["target"].unique(maintain_order=True):
        own = everything.filter(target=name)
        targets[name] = targets.get(name) or Target(
            entity=_entity_type(table, own, seen), classes=_classes(table, own, seen)
        )
    labels = pl.concat(_as_declared(each, targets, seen) for each in sources)
    start = int(events[0].times[0]) if events else round(time.time() * MICROSECONDS)
    times = _known_at(labels, seen, ontology, start)
    places = np.argsort(times, kind="stable")
    rows = _as_rows(labels[places], times[places] + round(delay * MICROSECONDS), targets)
    lines = np.concatenate([each.table.lines for each in sources])
    check(rows, Table(table.name, labels, lines, table.unit).take(places))
    # A stream of their own, so that publishing the file again with labels repeats no event.
    classes = hashes(arrow(labels["label"][places]))
    rows = identified(rows, places, [classes], beside=events[-1].stream if events else "")
    types = {target.entity for target in targets.values()} - {DEFAULT_TYPE}
    entities = {each: EntityType() for each in sorted(types)} | ontology.entities
    ontology = ontology.model_copy(update={"targets": targets, "entities": entities})
    return PlacedLabels(rows, labels[places], places, ontology)


def declared_label_rows(labels: Labels, times: np.ndarray, ontology: Ontology) -> Rows:
    """Labels of the ontology's targets, known at these times, in the order given and with no ids."""
    return _as_rows(_as_declared(labels, ontology.targets, _first_seen([])), times, ontology.targets)


def _first_seen(streams: Sequence[Rows]) -> pl.DataFrame:
    parts = [pl.DataFrame(schema={"type": pl.String, "entity": pl.String, "first": pl.Int64})]
    for events in streams:
        for start in range(0, len(events), BLOCK):
            rows = np.arange(start, min(start + BLOCK, len(events)))
            for cells in events.participants:
                owners, members = cells.members(rows, PARTICIPANT)
                found = {"type": pl.Series(members.field("type")), "entity": pl.Series(members.field("id"))}
                part = pl.DataFrame({**found, "first": events.times[rows[owners]]})
                parts.append(part.unique(["type", "entity"], keep="first"))
    return pl.concat(parts).group_by("type", "entity").min()


def _known_at(labels: pl.DataFrame, seen: pl.DataFrame, ontology: Ontology, start: int) -> np.ndarray:
    given = pl.col("time")
    first = pl.col("first")
    # Where only some labels have a time, the others are taken to be as slow as the slowest of those.
    untimed = first + (given - first).max().clip(0).fill_null(0)
    # A date without its hour must not put a label before the very event that it judges.
    is_event = pl.col("type").is_in([each for each in ontology.entities if ontology.is_transient(each)])
    timed = pl.when(is_event & (given < first)).then(first).otherwise(given)
    labels = labels.join(seen, on=["type", "entity"], how="left", maintain_order="left")
    return labels.select(pl.coalesce(timed, untimed, start)).to_series().to_numpy()


def _entity_type(table: Table, labels: pl.DataFrame, seen: pl.DataFrame) -> str:
    if seen.is_empty():
        if labels["type"].null_count():
            raise FileError(
                f"{table.name}: without events, nothing says what type its ids are. Give --model, or an "
                f"--ontology with the target, or add a column `type`: {DEFAULT_TYPE} for sources and targets."
            )
        return str(labels["type"][0])
    if labels["type"].count():
        seen = seen.filter(type=labels["type"].drop_nulls()[0])
    counts = seen.filter(pl.col("entity").is_in(labels["entity"].implode()))["type"].value_counts(sort=True)
    if counts.is_empty():
        kind = f" as a {labels['type'][0]}" if labels["type"][0] else ""
        raise table.error(
            0,
            f"neither {labels['entity'][0]!r} nor any other labelled entity is in the events{kind}. "
            "Name the labels' ids with --label-entity, or the events' with --event-id or --role.",
        )
    likely = counts.filter(pl.col("count") > 0.9 * counts["count"][0])["type"].sort().to_list()
    if len(likely) > 1:
        raise FileError(
            f"{table.name}: its ids fit the types {' and '.join(likely)} alike. "
            "Add a column `type`, or declare the target in an ontology."
        )
    return str(likely[0])


def _classes(table: Table, labels: pl.DataFrame, seen: pl.DataFrame) -> tuple[str, ...]:
    given = labels.drop_nulls("label")
    numbers = given["number"]
    spellings = given["label"].value_counts().sort("count", "label", descending=True)["label"]
    classes = spellings.filter(spellings.str.to_lowercase().is_first_distinct()).sort()
    is_quantity = len(classes) > MOST_NUMBERED_CLASSES or (numbers != numbers.floor()).any()
    if numbers.count() > len(given) / 2 and is_quantity:
        return ()
    if classes.is_empty():
        raise FileError(f"{table.name} gives no entity a label.")
    if len(classes) > 2:
        _refuse_strays(table, given, seen)
    if len(classes) == 1:  # such as a list of chargebacks, where silence is the other class
        return classes[0], f"not {classes[0]}"
    if len(classes) == 2 and harmless_class(classes.to_list()) is None:
        # Risk is then the probability of the second, which should be the rare one.
        folded = given["label"].str.to_lowercase()
        return tuple(sorted(classes, key=lambda each: -(folded == each.lower()).sum()))
    return tuple(classes)


def _refuse_strays(table: Table, labels: pl.DataFrame, seen: pl.DataFrame) -> None:
    """A broken cell among numbers, or a total in the last row, would become a class."""
    is_stray = ~labels["number"].is_finite().fill_null(False)
    last = labels.row(-1, named=True)
    if is_stray.sum() > STRAY_SHARE * len(labels):
        return
    is_stray[-1] = is_stray[-1] or (
        (labels["label"] == last["label"]).sum() == 1 and not (seen["entity"] == last["entity"]).any()
    )
    for stray in labels.filter(is_stray).head(1).iter_rows(named=True):
        raise FileError(
            f"{table.name}: the label {stray['label']!r} of {stray['entity']!r} is unlike the others. "
            "Correct it, or declare the target's classes in an ontology."
        )


def _as_declared(source: Labels, targets: dict[str, Target], seen: pl.DataFrame) -> pl.DataFrame:
    """With every type filled in, and each class spelled as its target has it."""
    labels = source.frame
    if source.label_column is None and (seen["entity"] == source.entity_column).any():
        raise FileError(f"{source.table.name} seems to have no header. {HEADER_ADVICE}")
    for name in labels["target"].unique(maintain_order=True):
        classes = targets[name].classes
        text = labels["label"]
        is_own = labels["target"] == name
        if classes:
            folded = text.str.to_lowercase().replace_strict(
                {each.lower(): each for each in classes}, default=None
            )
            read = text.zip_with(text.is_in(classes).fill_null(False), folded)
            labels = labels.with_columns(label=read.zip_with(is_own, text))
        fits = read.is_not_null() if classes else labels["number"].is_finite().fill_null(False)
        expected = f"one of {', '.join(classes)}" if classes else "a number"
        _refuse_labels(source.table, text, is_own & ~fits, f"of {name!r} is not {expected}.")
    types = {name: target.entity for name, target in targets.items()}
    return labels.with_columns(pl.col("type").fill_null(pl.col("target").replace_strict(types)))


def _refuse_labels(table: Table, text: pl.Series, bad: pl.Series, cause: str) -> None:
    rows = (bad & text.is_not_null()).arg_true().to_numpy()
    table.refuse_rows(rows, lambda row: f"the label {text[row]!r} {cause}")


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
