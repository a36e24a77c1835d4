"""Cells as ids, numbers, booleans, text and vectors."""

import polars as pl

from graphtide.config.ontology import Sort
from graphtide.files.table import Table

MISSING = ["na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"]
BOOLEANS = {"true": True, "false": False, "yes": True, "no": False}
GAP = "[ \u00a0\u202f']"
QUANTITY = r"^(-?[$€£¥] ?-?\d[\d.,]*|-?\d[\d.,]*(\s+[A-Za-z]{1,5}|\s*[%$€£¥]))$"
AS_TEXT = 'Correct it, drop the column with --ignore, or declare it "text" in an ontology.'
ROUNDED = r"^\d([.,]\d+)?E\+[1-9]\d$"  # as a spreadsheet writes a number of 12 digits or more
LARGEST_WHOLE_FLOAT = 2**53


def ids(table: Table, column: str) -> pl.Series:
    """Text as it is written (007, NA), or lists of it. 12.0 is 12 where the whole column is so written."""
    cells = table.frame[column]
    if cells.dtype == pl.List:
        return _listed_ids(table, column)
    if cells.dtype.is_float():
        inexact = (cells != cells.floor()) | (cells.abs() > LARGEST_WHOLE_FLOAT)
        table.refuse(column, inexact, "is a floating-point number, not an id. Store ids as text.")
        cells = cells.cast(pl.Int64)
    cells = cells.cast(pl.String)
    if cells.str.contains("E+", literal=True).any():
        advice = "Export the file again with that column as text."
        table.refuse(column, cells.str.contains(ROUNDED), f"is an id that a spreadsheet rounded. {advice}")
    if cells.str.ends_with(".0").all() and cells.str.contains(r"^-?\d+\.0$").all():
        return cells.str.strip_suffix(".0")
    return cells


def _listed_ids(table: Table, column: str) -> pl.Series:
    """Objects give their `id`."""
    cells = table.frame[column]
    if "id" in [field.name for field in getattr(cells.explode().dtype, "fields", ())]:
        cells = cells.list.eval(pl.element().struct.field("id"))
    if cells.explode().dtype.is_nested():
        table.refuse(
            column, cells.is_not_null(), "should be an id, or a list of ids or of objects with an id."
        )
    return cells.cast(pl.List(pl.String))


def present(cells: pl.Series) -> pl.Series:
    """Text, with the usual marks of a missing value made null."""
    return cells.set(cells.str.to_lowercase().is_in(MISSING).fill_null(False), None)


def _read_with(cells: pl.Series, decimal: str) -> pl.Series:
    group = "," if decimal == "." else r"\."
    grouped = cells.str.contains(rf"^[+-]?[1-9]\d{{0,2}}(({group}|{GAP})\d{{3}})+([{decimal}]\d*)?$")
    cells = cells.str.replace_all(f"{group}|{GAP}", "").zip_with(grouped.fill_null(False), cells)
    if decimal == ",":
        cells = cells.str.replace_many([",", "."], [".", ","])
    return cells.cast(pl.Float64, strict=False)


def as_numbers(table: Table, column: str, decimal: str | None) -> pl.Series:
    """Null where a cell is no number. The column as a whole decides the decimal mark."""
    cells = table.frame[column]
    if cells.dtype != pl.String:
        return cells.cast(pl.Float64, strict=False)
    if decimal:
        return _read_with(cells, decimal)
    plain = cells.cast(pl.Float64, strict=False)
    if table.delimiter != ";" and plain.null_count() == cells.null_count():
        return plain
    point, comma = _read_with(cells, "."), _read_with(cells, ",")
    if point.null_count() == comma.null_count() and (table.delimiter == ";" or cells.str.contains(",").any()):
        table.refuse(
            column, point != comma, "reads two ways. Give the decimal mark: --decimal . or --decimal ,"
        )
    return point if point.null_count() <= comma.null_count() else comma


def sort_of(table: Table, column: str) -> Sort:
    cells = table.frame[column]
    if cells.dtype == pl.List:
        return "vector" if cells.explode().dtype.is_numeric() else "text"
    if cells.dtype != pl.String:
        return "boolean" if cells.dtype == pl.Boolean else "number" if cells.dtype.is_numeric() else "text"
    known = present(cells).drop_nulls()
    if known.is_empty() or known.str.contains(r"^0\d+$").any():
        return "text"
    if known.str.to_lowercase().is_in(list(BOOLEANS)).all():
        return "boolean"
    if known.str.contains(r"^\[[-+\d.,eE\s]*\]$").all():
        return "vector"
    if known.str.contains(QUANTITY).all():
        table.refuse(column, cells.str.contains(QUANTITY), f"is a number with a unit. {AS_TEXT}")
    sample = known.gather_every(len(known) // 10_000 + 1)
    numeric = max(_read_with(sample, mark).is_finite().sum() for mark in ".,")
    return "number" if numeric > len(sample) / 2 else "text"


def attribute(table: Table, column: str, sort: Sort, decimal: str | None) -> pl.Series:
    cells = table.frame[column]
    if sort == "text":
        return ids(table, column).list.join("|") if cells.dtype == pl.List else cells.cast(pl.String)
    given = (present(cells) if cells.dtype == pl.String else cells).is_not_null()
    if (cells.dtype == pl.List) != (sort == "vector") and cells.dtype != pl.String:
        table.refuse(column, given, f"is not a {sort}.")
    if sort == "boolean":
        words = {**BOOLEANS, "1": True, "0": False}
        read = cells.cast(pl.String).str.to_lowercase().replace_strict(words, default=None)
        valid = read.is_not_null()
    elif sort == "number":
        read = as_numbers(table, column, decimal).fill_nan(None)
        valid = read.is_finite()
    else:
        read = _vectors(present(cells)) if cells.dtype == pl.String else cells
        read = read.cast(pl.List(pl.Float32), strict=False)
        valid = read.list.eval(pl.element().is_finite().fill_null(False)).list.all()
    table.refuse(column, given & ~valid.fill_null(False), f"is not a {sort}. {AS_TEXT}")
    return read


def _vectors(cells: pl.Series) -> pl.Series:
    return cells.str.extract_all(r"[^\[\],;|\s]+")
