"""Declares the interaction that a table's roles make: which are lists, and which are transient."""

from collections.abc import Sequence

import polars as pl

from graphtide.config.ontology import Columns, EntityType, InteractionType, Ontology, Role, Sort
from graphtide.files import values
from graphtide.files.entity_types import guess_types
from graphtide.files.table import Table

ENOUGH_ROWS = 20  # to believe that ids which do not repeat never will
MANY_ROWS = 10_000  # to believe it of several columns


def holds_lists(cells: pl.Series, others: Sequence[pl.Series], columns: Columns) -> bool:
    """Whether the separator parts ids, as in ann|bob, or belongs to them, as in github|42."""
    if cells.dtype == pl.List:
        return True
    joined = cells.filter(cells.str.contains(columns.list_separator, literal=True))
    if joined.is_empty():
        return False
    pieces = _split(joined.unique(), columns.list_separator)
    if "list_separator" in columns.model_fields_set or pieces.list.len().n_unique() > 1:
        return True
    if joined.len() < cells.count() and pieces.list.first().n_unique() > len(pieces) / 2:
        return True
    whole = pl.concat([each for each in others if each.dtype == pl.String]).unique()
    return pieces.explode().is_in(whole.implode()).any()


def _split(cells: pl.Series, separator: str) -> pl.Series:
    """A run of separators counts once, so that empty pieces take no memory."""
    run = rf"(?:{pl.escape_regex(separator)}\s*){{2,}}"
    return cells.str.replace_all(run, separator.replace("$", "$$")).str.split(separator)


def split_lists(cells: pl.Series, separator: str) -> pl.Series:
    if cells.dtype != pl.List:
        cells = _split(cells, separator)
    piece = pl.element().str.strip_chars()
    return cells.list.eval(piece.filter(piece != ""))


def declare_interaction(
    table: Table, ontology: Ontology, types: dict[str, str], attributes: dict[str, Sort], notes: list[str]
) -> Ontology:
    """Declares the interaction that the mapped roles make. `types` holds those that the user gave."""
    columns = ontology.columns
    ids = {role: values.ids(table, table.require(column)) for role, column in columns.roles.items()}
    many = {role for role, cells in ids.items() if holds_lists(cells, list(ids.values()), columns)}
    distinct = {
        role: (split_lists(cells, columns.list_separator).explode() if role in many else cells)
        .drop_nulls()
        .unique()
        for role, cells in ids.items()
    }
    types = guess_types(ids, distinct, many, [] if types else notes) | types
    transient = [
        role
        for role in ids
        if len(distinct[role]) == len(table.frame) >= ENOUGH_ROWS
        and role not in many
        and list(types.values()).count(types[role]) == 1
        and types[role] not in ontology.entities
    ][: len(ids) - 1 if len(table.frame) >= MANY_ROWS else min(1, len(ids) - 1)]
    owner = next(iter(transient), None)
    entities = {
        types[role]: EntityType(transient=role in transient, attributes=attributes if role == owner else {})
        for role in ids
    } | ontology.entities
    roles = {
        role: Role(type=types[role], many=role in many, attributes=tuple(attributes) if role == owner else ())
        for role in ids
    }
    lasting = [role for role in ids if not entities[types[role]].transient]
    anchor = min(lasting or ids, key=lambda role: role in many)
    name = columns.interaction or (types[owner] if owner else "interaction")
    interaction = InteractionType(roles=roles, anchor=anchor, attributes={} if owner else attributes)
    return Ontology(
        entities=entities,
        interactions=ontology.interactions | {name: interaction},
        targets=ontology.targets,
        columns=columns.model_copy(update={"interaction": name}),
    )
