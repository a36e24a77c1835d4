"""Guesses which columns hold an event's participants. A column that only might is left an attribute."""

from enum import IntEnum

import polars as pl

from graphtide.config.ontology import Ontology
from graphtide.files import names, time_column, values
from graphtide.files.mapping import ENDS, holds_structs, left_out, named_columns, overridden
from graphtide.files.table import FileError, Table, flag

SAMPLE = 100_000
FEW_VALUES = 8  # a column with no more than these is a category
LONGEST_ID = 320  # as an email address
ROWS_TO_BELIEVE = 20  # that one column follows from another
# Such as c7, a long hexadecimal number or UUID, an IP address or an email address.
CODE = r"^([A-Za-z_-]{0,12}\d+|(0x)?[0-9A-Fa-f-]{8,}|[\d.]{7,}|[0-9a-f]*:[0-9a-f:]+|\S+@\S+)$"


class Evidence(IntEnum):
    """That a column holds ids."""

    NONE = 0
    TRAIT = 1  # from_bank, from_city
    VARIED = 2  # many different whole numbers or words
    CODED = 3  # its cells look like ids
    NAMED = 4


def guess_parties(table: Table, ontology: Ontology, notes: list[str]) -> tuple[Ontology, list[str]]:
    """The participants' columns, if none is mapped, and the ontology with any row numbers or ids mapped."""
    columns = ontology.columns
    named = named_columns(table, columns)
    ends = [column for end in ENDS if (column := named.get(end))]
    listed = table.find(["participants"])
    is_nested = listed is not None and holds_structs(table, listed)
    if columns.roles or ontology.interactions or is_nested or len(ends) == 2 or (ends and named["op"]):
        return ontology, []
    kept = (table.find([name]) for name in (*columns.keep, *ontology.attribute_sorts(), columns.clock or ""))
    taken = {*named.values(), *left_out(table, columns), *kept}
    free = [each for each in table.frame.columns if each not in taken]
    if counters := [each for each in free if _counts_rows(table.frame[each])]:
        ontology = overridden(ontology, ignore=(*columns.ignore, *counters))
    event_id = named["event_id"] or next((each for each in free if _names_events(table.frame[each])), None)
    if event_id != named["event_id"]:
        ontology = overridden(ontology, event_id=event_id)
    evidence = {each: _evidence(table, each) for each in free if each not in (*counters, event_id)}
    parties = _chosen(table, ends, evidence)
    passed_over = [each for each in evidence if evidence[each] >= Evidence.VARIED and each not in parties]
    if passed_over:
        notes.append(
            f"Took {', '.join(passed_over)} for attributes. To choose the participants yourself, repeat "
            f"--role, as in: {_roles([*parties, passed_over[0]])}"
        )
    return ontology, parties


def _chosen(table: Table, ends: list[str], evidence: dict[str, Evidence]) -> list[str]:
    """Every column with strong evidence, and those with less only if two parties are not found otherwise."""

    def having(level: Evidence) -> list[str]:
        return [column for column in evidence if evidence[column] == level]

    def lasting() -> list[str]:
        return [column for column in parties if column in ends or not _is_unique(table.frame[column])]

    parties = ends + having(Evidence.NAMED)
    for column in having(Evidence.CODED):
        if len(lasting()) < 2 or not any(_follows_from(table, column, each) for each in lasting()):
            parties.append(column)
    for level in (Evidence.VARIED, Evidence.TRAIT):
        repeating = [each for each in having(level) if not _is_unique(table.frame[each])]
        missing = 2 - max(len(lasting()), sum(bool(names.side(each)) for each in parties))
        candidates = having(level) if len(parties) + len(repeating) < 2 else repeating
        if 0 < missing < len(candidates):
            raise FileError(
                f"{table.name}: which of {', '.join(candidates)} are participants? Name each participant, "
                f"as in {_roles(parties + candidates[:missing])} or {_roles(parties + candidates)}."
            )
        parties += candidates if missing > 0 else []
    if len(parties) < 2:
        example = f", as in {_roles(parties)}" if parties else ""
        raise table.lacks("two columns that look like ids", f"Name each participant with --role{example}.")
    return [column for column in table.frame.columns if column in parties]


def _roles(columns: list[str]) -> str:
    return " ".join(flag("role", column) for column in columns)


def _evidence(table: Table, column: str) -> Evidence:
    cells = table.frame[column].head(SAMPLE).drop_nulls()
    is_list = cells.dtype == pl.List
    cells = cells.explode().drop_nulls() if is_list else cells
    is_whole = cells.dtype.is_integer() or (cells.dtype.is_float() and (cells == cells.floor()).all())
    if cells.is_empty() or not (cells.dtype == pl.String or is_whole) or time_column.holds_dates(cells):
        return Evidence.NONE
    if names.says_id(column):
        return Evidence.NAMED
    if names.says_measure(column) or names.says(names.TIMES | names.LIFE_DATES, column):
        return Evidence.NONE
    text = cells.cast(pl.String).str.strip_suffix(".0")
    if text.str.contains(values.ROUNDED).any() and names.says(names.PARTIES | names.SIDES, column):
        return Evidence.NAMED  # to be refused, rather than taken for an amount
    is_measure = text.str.contains(r"^(-\d+|-?\d*[.,]\d+|\[.*\]|(?i:true|false))$").any()
    is_prose = text.str.count_matches(" ").sum() > 2 * len(text)
    is_long = (text.str.len_bytes() > LONGEST_ID * (text.str.count_matches("[|,;]") + 1)).any()
    if is_measure or is_prose or is_long:
        return Evidence.NONE
    if names.says(names.TRAITS, column):
        return Evidence.TRAIT if names.side(column) else Evidence.NONE
    is_number = text.str.contains(r"^\d+$").all()
    is_varied = text.n_unique() > min(FEW_VALUES, len(text) // 10)
    last = names.words(column)[-1:]
    if names.side(column) and (not is_number or not names.stem(column) or names.says(names.PARTIES, column)):
        return Evidence.NAMED if is_varied or not names.side(column).isdigit() else Evidence.NONE
    if not is_varied:
        return Evidence.NONE
    is_party = names.says(names.PARTIES, names.stem(column).rpartition("_")[2])
    if is_party or column.lower() in names.LETTERS or last in (["num"], ["no"], ["nr"], ["number"]):
        return Evidence.NAMED
    return Evidence.CODED if not is_number and text.str.contains(CODE).all() else Evidence.VARIED


def _is_unique(cells: pl.Series) -> bool:
    return len(cells) >= ROWS_TO_BELIEVE and not cells.dtype.is_nested() and cells.n_unique() == len(cells)


def _counts_rows(cells: pl.Series) -> bool:
    return names.says(names.COUNTERS, cells.name) and len(names.words(cells.name)) < 3 and _is_unique(cells)


def _names_events(cells: pl.Series) -> bool:
    is_named = "".join(names.words(cells.name)) in names.EVENT_IDS
    return is_named and cells.dtype == pl.String and cells.n_unique() == len(cells) == cells.count()


def _follows_from(table: Table, column: str, other: str) -> bool:
    """As a card's home branch does from the card."""
    pairs = table.frame.select(column, other).head(SAMPLE)
    distinct = pairs[other].n_unique()
    return len(pairs) - distinct >= ROWS_TO_BELIEVE and pairs.n_unique() == distinct
