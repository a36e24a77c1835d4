"""Guesses an ontology from a table: which columns are entities, their types, and which are transient."""

import re
from collections.abc import Sequence

import polars as pl

from graphtide.config.ontology import Columns, EntityType, InteractionType, Ontology, Role, Sort
from graphtide.files import values
from graphtide.files.mapping import ENDS, holds_structs, is_usual_time, left_out, named_columns
from graphtide.files.table import Table
from graphtide_schemas.kinds import DEFAULT_TYPE

# Words for the sides of an exchange between equals, whose columns hold one type of entity.
SIDES = re.compile(
    r"from|to|b?cc|src|dst|source|target|dest(ination)?|orig(in)?|sender|re(cipient|ceiver)s?|calle[re]"
    r"|paye[re]|followe[re]|rate[re]|buyer|seller|a|b|1|2"
)
MEASURES = re.compile(
    r"amount|amt|price|cost|total|value|weight|count|quantity|qty|bytes|size|length|rating|score|duration"
    r"|seconds|minutes|ms|age|port|year|balance|fee|cents|status|type|kind|category|currency|country|label"
)
TIME_WORDS = re.compile(r"time|timestamp|date|datetime|ts|at|when|epoch|created|sent|reported|published")
FEW_VALUES = 8  # a column with no more than these is a category
ENOUGH_ROWS = 20  # to believe that ids which do not repeat never will
MANY_ROWS = 10_000  # to believe it of several columns


def says(pattern: re.Pattern[str], column: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", column)
    return any(pattern.fullmatch(word.lower()) for word in words)


def guess_columns(table: Table, ontology: Ontology) -> tuple[Columns, list[str]]:
    """The mapping with its time filled in, and the columns that seem to hold entities, if none is named."""
    columns = ontology.columns
    named = named_columns(table, columns)
    free = [each for each in table.frame.columns if each not in (*named.values(), *left_out(table, columns))]
    if named["time"] is None:
        dated = [each for each in free if holds_dates(table.frame[each])]
        time = next(iter(dated or [each for each in free if says(TIME_WORDS, each)]), None)
        columns = columns.model_copy(update={"time": time})
        free = [each for each in free if each != time]
    ends = [column for end in ENDS if (column := named.get(end))]
    is_nested = any(holds_structs(table, each) for each in free)
    if columns.roles or ontology.interactions or is_nested or len(ends) == 2 or (ends and named["op"]):
        return columns, []
    parties = [each for each in free if _holds_ids(table, each)]
    return columns, [each for each in table.frame.columns if each in ends + parties]


def holds_times(table: Table, column: str) -> bool:
    """Whether it holds dates, or has the name of a time and no words."""
    cells = table.frame[column].drop_nulls()
    if is_usual_time(column) or holds_dates(cells):
        return True
    if cells.is_empty() or cells.dtype.is_nested() or not says(TIME_WORDS, column):
        return False
    return cells.n_unique() > 2 and cells.head(100).cast(pl.String).str.contains(r"\d").all()


def holds_dates(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype in (pl.Date, pl.Datetime)
    return cells.count() > 0 and cells.head(100).str.contains(r"^\d{1,4}[-/.]\d\d?[-/.]\d{2,4}($|[T ])").all()


def _holds_ids(table: Table, column: str) -> bool:
    cells = table.frame[column].drop_nulls().head(100_000)
    if cells.dtype == pl.List:
        return not cells.explode().dtype.is_float()
    if cells.is_empty() or not (cells.dtype == pl.String or cells.dtype.is_integer()) or holds_dates(cells):
        return False
    if says(re.compile("ids?"), column):
        return True
    cells = cells.cast(pl.String).str.strip_suffix(".0")
    is_measure = cells.str.contains(r"^(-\d+|-?\d*[.,]\d+|\[.*\]|(?i:true|false))$").any()
    is_prose = cells.str.count_matches(" ").sum() > 2 * len(cells)
    if is_measure or is_prose or says(MEASURES, column):
        return False
    return says(SIDES, column) or cells.n_unique() > min(FEW_VALUES, len(cells) // 10)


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
    table: Table, ontology: Ontology, types: dict[str, str], attributes: dict[str, Sort]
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
    types = _types(distinct, many) | types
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


def _types(ids: dict[str, pl.Series], many: set[str]) -> dict[str, str]:
    """A column's type is its name, unless it names the same entities as an earlier one."""
    sides = [role for role in ids if says(SIDES, role)]
    types: dict[str, str] = {}
    for role in ids:
        if role in sides and len(sides) > 1:
            types[role] = DEFAULT_TYPE
            continue
        twins = (
            types[other] for other in types if _overlap(ids[role], ids[other], bool(many & {role, other}))
        )
        types[role] = next(twins, re.sub(r"(?i)[_ ]ids?$", "", role))
    return types


def _overlap(first: pl.Series, second: pl.Series, either_is_list: bool) -> bool:
    shared = first.filter(first.is_in(second.implode()))
    # Separate things are often each numbered from zero.
    by_chance = shared.str.contains(r"^\d+$").all() and not either_is_list
    return not by_chance and len(shared) > 0.3 * min(len(first), len(second))
