"""Finds attributes that give the label away, from which a model would learn nothing else."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from graphtide.config.ontology import Ontology, Target
from graphtide.files.events import TableEvents
from graphtide.files.mapping import left_out, overridden
from graphtide.files.table import FileError, Table, flag
from graphtide.files.targets import PlacedLabels
from graphtide_schemas.columns import PARTICIPANT

LABEL_NAME = re.compile(
    r"(?i)(is[_ ]?)?(flagged[_ ]?)?(fraud(ulent)?|laundering|chargeback|anomal(y|ous)|attack|malicious)"
    r"([_ ]?flag)?|.*label"
)
FEW_VALUES = 20  # beyond the number of classes; more than these, and only an empty or zero cell tells
MISTAKES_LEFT = 0.2  # of those made by always guessing the commonest class
CORRELATION = 0.99  # with a numeric label
FEWEST_LABELS = 10


def without_label_names(
    table: Table, ontology: Ontology, roles: Sequence[str], has_labels: bool, notes: list[str]
) -> Ontology:
    """Ignores columns such as isFraud, unless the ontology or `roles` accounts for them."""
    columns = ontology.columns
    mapped = (columns.time, columns.source, columns.target, columns.op, columns.relation, columns.event_id)
    parties = (*columns.roles.values(), *(each.partition(":")[0] for each in roles))
    names = (*filter(None, mapped), *parties, *columns.keep, *ontology.attribute_sorts())
    taken = {name.casefold() for name in (*names, *left_out(table, columns))}
    found = [
        cells.name
        for cells in table.frame
        if LABEL_NAME.fullmatch(cells.name)
        and cells.name.casefold() not in taken
        and cells.count()
        and cells.n_unique() <= FEW_VALUES
    ]
    for column in found:
        can_learn = not (has_labels or columns.label_column)
        learn = f" To learn it, give {flag('label-column', column)}." if can_learn else ""
        notes.append(f"Left out {column!r}, whose name suggests a label.{learn} {_how_to_keep(column)}")
    return overridden(ontology, ignore=(*columns.ignore, *found))


def without_leaks(table: Table, ontology: Ontology, leaks: dict[str, str], notes: list[str]) -> Ontology:
    """Ignores what `leaking_columns` found. An attribute that the ontology declares is refused instead."""
    for column, target in leaks.items():
        cause = f"all but equals the label {target!r}"
        if column in ontology.attribute_sorts():
            ignored = " ".join(flag("ignore", each) for each in leaks)
            raise FileError(
                f"{table.name}: the attribute {column!r} {cause}. Give {ignored}. {_how_to_keep(column)}"
            )
        notes.append(f"Left out {column!r}, which {cause}. {_how_to_keep(column)}")
    return overridden(ontology, ignore=(*ontology.columns.ignore, *leaks))


def _how_to_keep(column: str) -> str:
    return f"If it is known when the event happens, give {flag('keep-column', column)}."


def leaking_columns(events: TableEvents, labels: PlacedLabels) -> dict[str, str]:
    """Each attribute's column that all but equals a label, and that label's target."""
    kept = {name.casefold() for name in events.ontology.columns.keep}
    columns = [each for each in events.mapping.attributes if each.casefold() not in kept]
    leaks = {}
    for name, target in labels.ontology.targets.items() if columns else ():
        own = labels.frame.filter(target=name).unique("entity", keep="last")
        is_list = own["label"].n_unique() == 1  # such as chargebacks, where silence is the other class
        for known in _labelled_rows(events, own, target, is_list):
            for column in columns:
                cells = events.table.frame[column].gather(known["row"])
                if column.casefold() == name.casefold() or _tells(cells, known, target):
                    leaks[column] = name
    return leaks


def _labelled_rows(
    events: TableEvents, labels: pl.DataFrame, target: Target, with_unlabelled: bool
) -> Iterator[pl.DataFrame]:
    """For each role, the first row of each labelled entity, beside its label."""
    for cells in events.rows.participants:
        if isinstance(kind := cells.beside.get("type"), str) and kind != target.entity:
            continue
        rows, members = cells.members(np.arange(len(events.rows)), PARTICIPANT)
        found = pl.DataFrame({"row": rows, "type": members.field("type"), "entity": members.field("id")})
        firsts = found.filter(type=target.entity).unique("entity", keep="first")
        known = firsts.join(labels, on="entity", how="left" if with_unlabelled else "inner")
        if len(known) >= FEWEST_LABELS:
            yield known


def _tells(cells: pl.Series, known: pl.DataFrame, target: Target) -> bool:
    if cells.dtype.is_nested():
        return False
    numbers = cells.cast(pl.String).cast(pl.Float64, strict=False)
    if not target.classes:
        pairs = pl.DataFrame({"cell": numbers, "label": known["number"]}).drop_nulls()
        correlation = pairs.select(pl.corr("cell", "label").fill_nan(0)).item() or 0
        return len(pairs) > len(known) / 2 and abs(correlation) > CORRELATION
    if cells.n_unique() > FEW_VALUES + len(target.classes):
        cells = pl.select(pl.when(cells.is_not_null()).then((numbers == 0).fill_null(False))).to_series()
    pairs = pl.DataFrame({"cell": cells, "label": known["label"].fill_null("")})
    commonest = pairs["label"].mode()[0]
    blind = (pairs["label"] != commonest).sum()
    return blind > 0 and _mistakes(pairs, commonest) <= MISTAKES_LEFT * blind


def _mistakes(pairs: pl.DataFrame, commonest: str) -> int:
    """How many labels are missed by a vote among the other rows with the same cell."""
    votes = pl.col("len")
    counts = pairs.group_by("cell", "label").len()
    rival = votes.top_k(2).sum().over("cell") - votes.max().over("cell")
    is_alone = votes.sum().over("cell") == 1
    is_right = pl.when(is_alone).then(pl.col("label") == commonest).otherwise(votes > rival + 1)
    return int(counts.select(votes.filter(~is_right).sum()).item())
