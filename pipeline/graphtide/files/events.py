"""A table's rows become events: sort by time, read the cells and check the result."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from graphtide.config.ontology import Ontology, Sort
from graphtide.files import drafting, values
from graphtide.files.identity import cell_hashes, first_copies, identified
from graphtide.files.mapping import ATTRIBUTE_KEYS, Mapping, holds_structs, label_columns, overridden, resolve
from graphtide.files.rows import Cells, Column, Rows, arrow
from graphtide.files.table import FileError, Table, flag
from graphtide.files.times import read_times
from graphtide_schemas.kinds import DEFAULT_TYPE, NODE, Kind
from graphtide_schemas.validation import refusals

OPS = {kind.name.lower(): int(kind) for kind in Kind}
NODE_KINDS = (Kind.ADD_NODE, Kind.DELETE_NODE, Kind.UPDATE_NODE, Kind.LABEL)
BLOCK = 1 << 16


@dataclass(frozen=True)
class TableEvents:
    rows: Rows
    table: Table  # in the order of `rows`
    places: np.ndarray  # of each row, in the file
    mapping: Mapping
    ontology: Ontology  # with the sort of every attribute
    resends: int  # rows of the file that are left out, as the workers would drop them


def table_events(table: Table, ontology: Ontology) -> TableEvents:
    mapping = resolve(table, ontology)
    times = read_times(table, mapping.time, ontology.columns, mapping.clock)
    places = np.argsort(times, kind="stable")
    if (times[1:] < times[:-1]).any():
        table = table.take(places)
        times = times[places]
    sorts = attribute_sorts(table, mapping, ontology)
    undeclared = {name: sort for name, sort in sorts.items() if name not in ontology.attribute_sorts()}
    ontology = overridden(ontology, attributes=ontology.columns.attributes | undeclared)
    rows = mapped_rows(table, mapping, ontology, times)
    check(rows, table)
    rows = identified(rows, places, _details(table, mapping, ontology))
    kept = first_copies(rows) if mapping.event_id else places
    if resends := len(rows) - len(kept):
        assert rows.sequences is not None and not isinstance(rows.event_ids, str)
        table = table.take(kept)
        places = places[kept]
        rows = replace(
            mapped_rows(table, mapping, ontology, times[kept]),
            stream=rows.stream,
            sequences=rows.sequences[kept],
            event_ids=rows.event_ids.take(kept),
        )
    return TableEvents(rows, table, places, mapping, ontology, resends)


def _details(table: Table, mapping: Mapping, ontology: Ontology) -> list[np.ndarray]:
    """Attributes and ignored columns alike. Not a label, which may be filled in later."""
    used = {mapping.time, mapping.clock, mapping.op, mapping.relation, mapping.event_id, mapping.participants}
    used |= {*mapping.roles.values(), *mapping.types.values(), *label_columns(table, ontology.columns)}
    others = [column for column in table.frame.columns if column not in used]
    return [cell_hashes(table, column, ontology.columns.decimal) for column in others]


def _attribute_names(mapping: Mapping, ontology: Ontology) -> dict[str, str]:
    """Column to attribute, spelled as the ontology does."""
    declared = ontology.attribute_sorts()
    folded = {name.casefold(): name for name in declared if name not in mapping.attributes}
    return {column: folded.get(column.casefold(), column) for column in mapping.attributes}


def attribute_sorts(table: Table, mapping: Mapping, ontology: Ontology) -> dict[str, Sort]:
    declared = ontology.attribute_sorts()
    return {
        name: declared.get(name) or values.sort_of(table, column)
        for column, name in _attribute_names(mapping, ontology).items()
        if table.frame[column].count() and not holds_structs(table, column)
    }


def mapped_rows(table: Table, mapping: Mapping, ontology: Ontology, times: np.ndarray) -> Rows:
    kinds = _kinds(table, mapping.op)
    relation = default_relation(mapping, ontology)
    relations = values.ids(table, mapping.relation).fill_null(relation) if mapping.relation else None
    return Rows(
        kinds=kinds,
        times=times,
        start=np.isin(kinds, (Kind.ADD_NODE, Kind.ADD_EDGE)) & (times == times[0]),
        relation=relation if relations is None else arrow(relations),
        participants=_participants(table, mapping, ontology, kinds, relations),
        attributes=_attributes(table, mapping, ontology),
        event_ids=arrow(values.ids(table, mapping.event_id).fill_null("")) if mapping.event_id else "",
    )


def _kinds(table: Table, column: str | None) -> np.ndarray:
    if column is None:
        return np.full(len(table.frame), Kind.INTERACTION, np.int8)
    words = table.frame[column].cast(pl.String).str.to_lowercase().str.replace("[- ]", "_")
    numbered = {str(kind): kind for kind in OPS.values()} if column == "kind" else {}
    kinds = words.replace_strict(OPS | numbered, default=None, return_dtype=pl.Int8)
    advice = f"If the column is a kind of interaction, give --relation {column}."
    table.refuse(column, kinds.is_null(), f"is not one of {', '.join(OPS)}. {advice}")
    return kinds.to_numpy()


def default_relation(mapping: Mapping, ontology: Ontology) -> str:
    if ontology.columns.interaction is not None or not mapping.roles:
        return ontology.columns.interaction or ""
    fitting = [name for name, each in ontology.interactions.items() if set(mapping.roles) <= set(each.roles)]
    return fitting[0] if len(fitting) == 1 and not mapping.op else ""


def _participants(
    table: Table, mapping: Mapping, ontology: Ontology, kinds: np.ndarray, relations: pl.Series | None
) -> list[Cells]:
    if mapping.participants:
        return [_structs(table, mapping.participants, {"role", "type", "id"})]
    ids = {role: values.ids(table, column) for role, column in mapping.roles.items()}
    is_node = pl.Series(np.isin(kinds, NODE_KINDS))
    if list(ids) == ["source", "target"]:
        table.refuse(mapping.roles["source"], ids["source"].is_null(), "should name an entity.")
        is_edge = ~is_node & pl.Series(kinds != Kind.INTERACTION)
        table.refuse(mapping.roles["target"], ids["target"].is_null() & is_edge, "should name an entity.")
        table.refuse(
            mapping.roles["target"], ids["target"].is_not_null() & is_node, "should be empty for a node."
        )
    relation = default_relation(mapping, ontology)
    if relation in ontology.interactions and relations is None:
        anchor = ontology.interactions[relation].anchor
        if anchor in ids:
            table.refuse(mapping.roles[anchor], ids[anchor].is_null(), "should name an entity.")
            ids = {anchor: ids[anchor]} | ids
    participants = []
    for role, cells in ids.items():
        declared = {
            name: each.roles[role] for name, each in ontology.interactions.items() if role in each.roles
        }
        many = cells.dtype == pl.List or any(each.many for each in declared.values())
        many = many or (not declared and drafting.holds_lists(cells, list(ids.values()), ontology.columns))
        types = {name: each.type for name, each in declared.items()}
        kind: Column = types.get(relation, DEFAULT_TYPE)
        if role in mapping.types:
            kind = arrow(values.ids(table, mapping.types[role]).fill_null(kind))
        elif relations is not None and types:
            kind = arrow(relations.replace_strict(types, default=kind))
        cells = drafting.split_lists(cells, ontology.columns.list_separator) if many else cells
        roles = arrow(is_node.replace_strict({True: NODE, False: role})) if is_node.any() else role
        participants.append(Cells("id", arrow(cells), {"role": roles, "type": kind}, many))
    return participants


def _attributes(table: Table, mapping: Mapping, ontology: Ontology) -> list[Cells]:
    sorts = ontology.attribute_sorts()
    attributes = []
    for column, name in _attribute_names(mapping, ontology).items():
        if holds_structs(table, column):
            attributes.append(_structs(table, column, ATTRIBUTE_KEYS))
        elif table.frame[column].count():
            read = values.attribute(table, column, sorts[name], ontology.columns.decimal)
            attributes.append(Cells(sorts[name], arrow(read), {"name": name}))
    return attributes


def _structs(table: Table, column: str, fields: set[str]) -> Cells:
    cells = table.frame[column]
    if set(cells.explode().struct.fields) != fields:
        raise FileError(
            f"{table.name}: the objects in column {column!r} need the keys {', '.join(sorted(fields))}."
        )
    return Cells(None, arrow(cells), {}, many=True)


def check(rows: Rows, table: Table) -> None:
    """Refuses now what a worker would refuse, so that a file is either taken whole or not at all."""
    reasons: dict[int, str] = {}

    def with_advice(row: int) -> str:
        named = (each for each in table.frame.columns if reasons[row].startswith(f"attribute {each!r:.60} "))
        return reasons[row] + "".join(f". Correct it, or give {flag('ignore', each)}." for each in named)

    for start in range(0, len(rows), BLOCK):
        block = rows.take(np.arange(start, min(start + BLOCK, len(rows))))
        reasons.update((start + row, reason) for row, reason in refusals(block))
        table.refuse_rows(np.array(list(reasons), int), with_advice)
