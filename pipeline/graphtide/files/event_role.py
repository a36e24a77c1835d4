"""Lets labels name events, by making each event a transient entity that holds the row's attributes."""

from dataclasses import replace

import polars as pl

from graphtide.config.ontology import EntityType, InteractionType, Ontology, Role
from graphtide.files import drafting, values
from graphtide.files.events import attribute_sorts, default_relation
from graphtide.files.labels import Labels
from graphtide.files.mapping import overridden, resolve
from graphtide.files.table import FileError, Table
from graphtide.files.times import read_times

EVENT = "event"  # the role, and its entities' type
MADE_ID = "(time and anchor)"  # in place of a column, where the file gives its events no ids


def are_event_ids(labels: Labels, tables: list[Table], ontology: Ontology) -> bool:
    """Whether the labels' ids fit the events' own better than any participant's."""

    def matches(table: Table, column: str) -> int:
        ids = values.ids(table, column)
        ids = ids.explode() if ids.dtype.is_nested() else ids
        return int(labels.frame["entity"].is_in(ids.implode()).sum())

    by_event = 0
    by_party = 0
    for table in tables:
        mapping = resolve(table, ontology)
        if mapping.event_id is None or mapping.event_id in mapping.roles.values():
            return False
        if mapping.event_id.casefold() == labels.entity_column.casefold():
            return True
        by_event += matches(table, mapping.event_id)
        by_party += max((matches(table, column) for column in mapping.roles.values()), default=0)
    return by_event > by_party


def with_event_role(table: Table, ontology: Ontology) -> Ontology:
    mapping = resolve(table, ontology)
    if mapping.op or mapping.participants or EVENT in mapping.roles:
        raise FileError(f"{table.name}: whose labels are these? Name their column with --label-entity.")
    sorts = attribute_sorts(table, mapping, ontology)
    ids = {role: values.ids(table, column) for role, column in mapping.roles.items()}
    roles = {
        role: Role(many=drafting.holds_lists(cells, list(ids.values()), ontology.columns))
        for role, cells in ids.items()
    }
    name = default_relation(mapping, ontology) or "interaction"
    usual = ontology.interactions.get(name) or InteractionType(roles=roles, anchor=next(iter(roles)))
    relations = (
        values.ids(table, mapping.relation).drop_nulls().unique().sort().to_list() if mapping.relation else []
    )
    interactions = dict(ontology.interactions)
    for relation in (name, *relations):
        declared = interactions.get(relation, usual)
        own = {EVENT: Role(type=EVENT, attributes=tuple(sorts))}
        interactions[relation] = InteractionType(roles=declared.roles | own, anchor=declared.anchor)
    entities = ontology.entities | {EVENT: EntityType(transient=True, attributes=sorts)}
    return overridden(
        ontology.model_copy(update={"entities": entities, "interactions": interactions}),
        roles=mapping.roles | {EVENT: mapping.event_id or MADE_ID},
        event_id=mapping.event_id,
        interaction=name,
    )


def with_made_ids(tables: list[Table], ontology: Ontology) -> list[Table]:
    """Adds the column MADE_ID, if a role needs it: the time, the anchor, and a count of earlier such rows."""
    if ontology.columns.roles.get(EVENT) != MADE_ID:
        return tables
    others = {role: column for role, column in ontology.columns.roles.items() if role != EVENT}
    keys = []
    for table in tables:
        mapping = resolve(table, overridden(ontology, roles=others))
        anchor = values.attribute(table, next(iter(mapping.roles.values())), "text", None).fill_null("")
        times = pl.Series(read_times(table, mapping.time, ontology.columns, mapping.clock))
        keys.append(times.cast(pl.String) + "/" + anchor.str.head(100))
    numbered = pl.format("{}/{}", "key", pl.int_range(pl.len()).over("key"))
    ids = pl.concat(keys).to_frame("key").select(numbered.alias(MADE_ID)).to_series()
    made = []
    for table in tables:
        made.append(replace(table, frame=table.frame.with_columns(ids.head(len(table.frame)))))
        ids = ids.slice(len(table.frame))
    return made
