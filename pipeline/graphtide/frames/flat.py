"""Predictions as a flat table, whose columns follow from the ontology."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from graphtide.config.ontology import EntityType, InteractionType, Ontology, Role, Target
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.event_columns import with_kind_names
from graphtide_schemas.kinds import NODE, SOURCE, TARGET

_ROW = "row"


def flat_table(predictions: pa.RecordBatch, ontology: Ontology) -> pl.DataFrame:
    """A row for each of PREDICTIONS. Lists become text, or give their first item."""
    rows = pl.DataFrame(with_kind_names(predictions).drop_columns("embeddings"))
    partner = pl.col("next_partners").list.first().struct
    wait = pl.col("next_time").struct
    event = rows.select(
        "event_id", pl.col("time").cast(pl.Datetime("us", "UTC")), "kind", "relation"
    ).get_columns()
    scores = rows.select("anomaly", "intensity").get_columns()
    rest = rows.select(
        pl.col("reasons").list.join("; "),
        partner.field("id").alias("next_partner"),
        partner.field("probability").alias("next_partner_probability"),
        *(wait.field(name).alias(f"next_time_{name}") for name in ("median", "low", "high")),
        pl.col("flags").list.join("; "),
        "model_version",
    ).get_columns()
    scores = [*_beliefs(rows, ontology), *scores]
    taken = {column.name for column in (*event, *scores, *rest)}
    return pl.DataFrame([*event, *_participants(rows, ontology, taken), *scores, *rest])


def _items(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    """The structs of a list column, each beside its row's position."""
    owners = np.repeat(np.arange(len(rows)), rows[column].list.len().to_numpy())
    items = pl.Series(rows[column].rechunk().to_arrow().flatten())
    return items.struct.unnest().with_columns(pl.Series(_ROW, owners))


def _by_row(items: pl.DataFrame, column: str, length: int, name: str) -> pl.Series:
    cells = pl.repeat(None, length, dtype=items[column].dtype, eager=True)
    return cells.scatter(items[_ROW], items[column]).alias(name)


def _participants(rows: pl.DataFrame, ontology: Ontology, taken: set[str]) -> Iterator[pl.Series]:
    """A column for each role, and one for participants in roles that the ontology lacks."""
    members = _items(rows, "entities")
    declared = [role for each in ontology.interactions.values() for role in each.roles]
    roles = list(dict.fromkeys(declared or (SOURCE, TARGET)))
    if NODE not in roles and SOURCE in roles:
        members = members.with_columns(pl.col("role").replace(NODE, SOURCE))
    others = members.filter(~pl.col("role").is_in(roles)).with_columns(id=pl.format("{} {}", "role", "id"))
    taken = {*taken}
    for name, own in [*((role, members.filter(role=role)) for role in roles), ("others", others)]:
        if own[_ROW].n_unique() < len(own):
            own = own.group_by(_ROW).agg(pl.col("id").str.join("|"))
        while name in taken:
            name += "_id"
        taken.add(name)
        yield _by_row(own, "id", len(rows), name)


def _beliefs(rows: pl.DataFrame, ontology: Ontology) -> Iterator[pl.Series]:
    """For each target, the belief about the first participant of its type."""
    beliefs = _items(rows, "beliefs")
    risks = [name for name, target in ontology.targets.items() if len(target.classes) == 2]
    for name, target in ontology.targets.items():
        own = beliefs.filter(target=name, type=target.entity).filter(pl.col(_ROW).is_first_distinct())
        if name in risks:
            column = "risk" if len(risks) == 1 else f"risk_{name}"
            own = own.with_columns(pl.col("reasons").list.join("; "))
            yield _by_row(own, "risk", len(rows), column)
            yield _by_row(own, "reasons", len(rows), f"{column}_reasons")
        elif target.classes:
            yield _by_row(own, "label", len(rows), f"belief_{name}")
            yield _by_row(own, "value", len(rows), f"probability_{name}")
        else:
            yield _by_row(own, "value", len(rows), f"belief_{name}")


def ontology_shown_by(predictions: pa.RecordBatch) -> Ontology:
    """The roles and targets of these predictions, for a subscriber that has no model."""
    rows = pl.DataFrame(predictions.select(["entities", "beliefs"]))
    roles = _items(rows, "entities")["role"].unique(maintain_order=True).to_list()
    targets: dict[str, Target] = {}
    for belief in _items(rows, "beliefs").unique(["target", "type"], maintain_order=True).to_dicts():
        if belief["target"] in targets:
            raise GraphtideError(
                f"Predictions do not say which participant's {belief['target']!r} is wanted. Give --model."
            )
        classes = tuple(each["label"] for each in belief["classes"])
        targets[belief["target"]] = Target(entity=belief["type"], classes=classes)
    interactions = {}
    if not set(roles) <= {SOURCE, TARGET, NODE}:
        interactions[""] = InteractionType(roles=dict.fromkeys(roles, Role()), anchor=roles[0])
    entities = {target.entity: EntityType() for target in targets.values()}
    return Ontology(entities=entities, interactions=interactions, targets=targets)
