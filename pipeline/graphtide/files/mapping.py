"""Which column is which: what the ontology and the flags say, and else the usual names."""

from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from graphtide.config.ontology import Columns, Ontology, describe
from graphtide.files.table import FileError, Table

USUAL_NAMES = {
    "time": ("time", "timestamp", "datetime", "date", "ts", "t"),
    "source": ("source", "src", "from", "source_id"),
    "target": ("target", "dst", "to", "destination", "target_id"),
    "op": ("op",),
    "relation": ("relation",),
    "event_id": ("event_id",),
}
ATTRIBUTE_KEYS = {"name", "number", "boolean", "text", "vector"}
ENDS = ("source", "target")
NAME_THE_PARTIES = (
    "Name them with --source and --target, or with --role, or draft an ontology with `graphtide init`."
)


@dataclass(frozen=True)
class Mapping:
    """Columns as the table spells them."""

    time: str
    clock: str | None
    op: str | None
    relation: str | None
    event_id: str | None
    roles: dict[str, str]
    types: dict[str, str]  # role to the column that holds its entity's type
    participants: str | None  # lists of role, type and id, in place of roles
    attributes: list[str]
    unread: list[str]  # lists of lists, or of objects that are not attributes


def overridden(ontology: Ontology, **columns: Any) -> Ontology:
    """With other values for these fields of its `Columns`."""
    given = ontology.columns.model_dump(exclude_defaults=True)
    if "source" in columns or "target" in columns:
        given |= {"roles": {}, "interaction": None}
    try:
        return ontology.model_copy(update={"columns": Columns.model_validate(given | columns)})
    except ValidationError as error:
        raise FileError(describe(error)) from None


def header_names(columns: Columns) -> list[str]:
    """Names by which a header is told from a title."""
    return [*filter(None, [columns.time, *columns.names]), "time", "timestamp", "source", "target"]


def named_columns(table: Table, columns: Columns) -> dict[str, str | None]:
    """The column for each key of USUAL_NAMES."""
    given = {part: table.require(name) for part in USUAL_NAMES if (name := getattr(columns, part))}
    taken = [*given.values(), *map(table.require, columns.roles.values()), *left_out(table, columns)]
    wanted = [part for part in USUAL_NAMES if not (columns.roles and part in ENDS)]
    return {part: given.get(part) or table.find(USUAL_NAMES[part], taken) for part in wanted}


def left_out(table: Table, columns: Columns) -> list[str]:
    """The columns that are no part of an event: those ignored, and those of its label."""
    return [*filter(None, (table.find([name]) for name in columns.ignore)), *label_columns(table, columns)]


def label_columns(table: Table, columns: Columns) -> list[str]:
    """The events' own label and its time. The same names may instead be meant for a labels file."""
    label = table.find([columns.label_column or ""])
    if label is None:
        return []
    time = table.find([columns.label_time or ""])
    return [label, time] if time and not is_usual_time(time) else [label]


def is_usual_time(column: str) -> bool:
    return column.casefold() in USUAL_NAMES["time"]


def resolve(table: Table, ontology: Ontology) -> Mapping:
    named = named_columns(table, ontology.columns)
    if named["time"] is None:
        raise table.lacks("time column", "Name it with --time.")
    roles = {role: table.require(column) for role, column in ontology.columns.roles.items()}
    roles = roles or {end: column for end in ENDS if (column := named[end])}
    participants = table.find(["participants"])
    if participants and (roles or not holds_structs(table, participants)):
        participants = None
    if not ontology.columns.roles and not participants and len(roles) < len(ENDS):
        declared = [role for each in ontology.interactions.values() for role in each.roles]
        roles = {role: column for role in declared if (column := table.find([role]))} or roles
        if not roles or (set(roles) <= set(ENDS) and not ("source" in roles and named["op"])):
            raise table.lacks("source and target columns", NAME_THE_PARTIES)
    types = {end: column for end in ENDS if end in roles and (column := table.find([f"{end}_type"]))}
    used = {named[part] for part in named if part not in ENDS} | {
        participants,
        *left_out(table, ontology.columns),
    }
    used |= {*roles.values(), *types.values()}
    clock = table.require(ontology.columns.clock) if ontology.columns.clock else None
    used.add(clock)
    if participants:  # as in EVENTS, whose own bookkeeping is made anew
        named["op"] = named["op"] or table.find(["kind"])
        used |= {named["op"], "start", "stream", "sequence"}
    free = [column for column in table.frame.columns if column not in used]
    attributes = sorted((column for column in free if not _holds_others(table, column)), key=str.casefold)
    return Mapping(
        named["time"],
        clock,
        named["op"],
        named["relation"],
        named["event_id"],
        roles,
        types,
        participants,
        attributes,
        [column for column in free if _holds_others(table, column)],
    )


def _holds_others(table: Table, column: str) -> bool:
    inner = getattr(table.frame[column].dtype, "inner", None)
    if inner is None or not inner.is_nested() or column == "attributes":
        return False
    return {field.name for field in getattr(inner, "fields", ())} != ATTRIBUTE_KEYS


def holds_structs(table: Table, column: str) -> bool:
    return hasattr(getattr(table.frame[column].dtype, "inner", None), "fields")
