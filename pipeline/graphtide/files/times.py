"""Cells as microseconds since 1970, UTC."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import polars as pl

from graphtide.config.ontology import Columns
from graphtide.files import names
from graphtide.files.table import FileError, Table, either
from graphtide.files.values import as_numbers
from graphtide_schemas.kinds import MICROSECONDS

NANOSECONDS = {
    "s": 10**9,
    "ms": 10**6,
    "us": 10**3,
    "ns": 1,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
    "d": 86_400 * 10**9,
}
UNIT_BOUNDS = (1e11, 1e14, 1e17)  # the year 5138 in one unit is 1973 in the next
LATEST = 253_402_300_800 * MICROSECONDS  # the year 10000
SPREADSHEET = "spreadsheet"  # a time format: days since 30 December 1899
SPREADSHEET_1970, SPREADSHEET_1990, SPREADSHEET_2050 = 25_569, 32_874, 54_789
DATES = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y", "%Y%m%d")
ISO = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f")
DAY_FIRST = ("%d/%m/%Y", "%d-%m-%Y")
MONTH_FIRST = ("%m/%d/%Y", "%m-%d-%Y")
# A year of two digits could be at either end, so these are only offered.
SHORT_DATES = [
    mark.join(order)
    for order in (("%d", "%m", "%y"), ("%m", "%d", "%y"), ("%y", "%m", "%d"))
    for mark in "./-"
]
YEARS = (1800, 2100)
CLOCKS = (" %H:%M:%S%.f", "", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H%M%S")
ZONED_CLOCKS = (" %H:%M:%S%.f%#z", " %H:%M%#z", " %H%M%S%#z")
NOT_A_TIME = "is not a time. Use ISO dates or seconds since 1970, or give --time-format."


def read_times(table: Table, column: str, columns: Columns, clock: str | None = None) -> np.ndarray:
    """`clock` is a column with the time of day, if `column` holds only dates."""
    table = _joined(table, column, clock) if clock else _unwrapped(table, column)
    cells = table.frame[column]
    table.refuse(column, cells.is_null() | cells.dtype.is_nested(), NOT_A_TIME)
    try:
        ZoneInfo(columns.time_zone)
    except (ZoneInfoNotFoundError, ValueError):
        raise FileError(f"{columns.time_zone!r} is not a time zone. Write it like Europe/Paris.") from None
    if cells.dtype in (pl.Date, pl.Datetime):
        times = _since_1970(cells.cast(pl.Datetime("us")) if cells.dtype == pl.Date else cells, columns)
        table.refuse(column, times.is_null(), f"is skipped or comes twice in {columns.time_zone}.")
    elif columns.time_format == SPREADSHEET:
        days = as_numbers(table, column, columns.decimal) - SPREADSHEET_1970
        milliseconds = (days * 86_400_000).round().cast(pl.Int64, strict=False)
        times = _since_1970(milliseconds.cast(pl.Datetime("ms")), columns)
    elif not columns.time_format and _is_numeric(cells):
        times = _from_numbers(table, column, columns)
    else:
        times = _from_dates(table, column, columns)
    table.refuse(column, times.is_null(), NOT_A_TIME)
    table.refuse(column, times.abs() >= LATEST, "is out of range. Check --time-unit.")
    return times.to_numpy()


def _with_cells(table: Table, cells: pl.Series) -> Table:
    return replace(table, frame=table.frame.with_columns(cells))


def _joined(table: Table, column: str, clock: str) -> Table:
    for each in (column, clock):
        table.refuse(each, table.frame[each].is_null() | table.frame[each].dtype.is_nested(), NOT_A_TIME)
    dates = table.frame[column].cast(pl.String).str.replace(r"[T ]00:00(:00(\.0*)?)?$", "")
    clocks = table.frame[clock].cast(pl.String)
    if clocks.str.contains(r"^\d+$").all():  # 800, 0800 or 080000
        clocks = clocks.str.zfill(4) + "00" if (clocks.str.len_bytes() <= 4).all() else clocks.str.zfill(6)
        clocks = clocks.str.replace(r"^(..)(..)", "$1:$2:")
    return _with_cells(table, dates + " " + clocks)


def _unwrapped(table: Table, column: str) -> Table:
    """Gephi writes a time as <[...]>."""
    cells = table.frame[column]
    if cells.dtype == pl.String and (cells[0] or "").startswith("<["):
        return _with_cells(table, cells.str.strip_prefix("<[").str.strip_suffix("]>"))
    return table


def _is_numeric(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype.is_numeric()
    sample = cells.head(1000)
    looks = sample.str.contains(r"^[+-]?[\d.,\s']+([eE][+-]?\d+)?$") & ~sample.str.contains(
        r"\.\d\d?\.\d\d|^\d{8} \d"
    )
    return looks.sum() >= len(sample) / 2


def _from_numbers(table: Table, column: str, columns: Columns) -> pl.Series:
    numbers = as_numbers(table, column, columns.decimal)
    table.refuse(column, ~numbers.is_finite().fill_null(False), NOT_A_TIME)
    step = NANOSECONDS[columns.time_unit or _unit_by_size(table, column, numbers)]
    cells = table.frame[column]
    if step == 1 and not cells.dtype.is_float():
        whole = cells.cast(pl.Int64, strict=False)  # a float would round nanoseconds
        if not whole.has_nulls():
            return whole // 1000
    return (numbers * (step / 1000)).round().clip(-LATEST, LATEST).cast(pl.Int64)


def _unit_by_size(table: Table, column: str, numbers: pl.Series) -> str:
    sizes = numbers.abs()
    typical = float(np.median(sizes.to_numpy()))
    if typical > 1e8:
        odd = (sizes > 300 * typical) | sizes.is_between(1e8, typical / 300)
        table.refuse(
            column, odd, "seems to be in another unit than the rest. Correct it, or give --time-unit."
        )
    is_whole = (numbers == numbers.floor()).all()
    everywhere = numbers.is_not_null()
    if is_whole and numbers.is_between(*YEARS).all():
        table.refuse(column, everywhere, "may be a year. Give --time-format %Y or --time-unit s.")
    if typical < 1e7 and names.says(names.STEPS, column):
        table.refuse(column, everywhere, f"has no known unit. Give {either('time-unit', 'dhms')}.")
    if sizes.is_between(SPREADSHEET_1990, SPREADSHEET_2050).all() and (
        not is_whole or "date" in column.lower()
    ):
        advice = f"Give --time-format {SPREADSHEET} or --time-unit s."
        table.refuse(column, everywhere, f"may be a spreadsheet's count of days. {advice}")
    for layout, scale in (("%Y%m%d", 1), ("%Y%m%d%H%M%S", 1e6)):
        if is_whole and sizes.is_between(19e6 * scale, 21e6 * scale).all():
            dates = numbers.cast(pl.Int64).cast(pl.String).str.to_datetime(layout, strict=False)
            if not dates.has_nulls():
                table.refuse(
                    column, everywhere, f"may be a date. Give --time-format {layout} or --time-unit s."
                )
    return list(NANOSECONDS)[int(np.searchsorted(UNIT_BOUNDS, typical))]


def _from_dates(table: Table, column: str, columns: Columns) -> pl.Series:
    cells = table.frame[column].cast(pl.String)
    for layout in () if columns.time_format else ISO:  # by far the commonest, and quick as they stand
        if not _parse(cells.head(100), [layout], columns).has_nulls():
            times = _parse(cells, [layout], columns)
            if not times.has_nulls():
                return times
    distinct = cells.unique()

    def by_row(values: pl.Series) -> pl.Series:
        return cells.replace_strict(distinct, values)

    text = distinct.str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r"(:\d\d),(\d)", "$1.$2")
    text = text.str.replace(r"\s*(Z|UTC|GMT)$", "+00:00").str.replace(r"\s+([+-]\d\d:?\d\d)$", "$1")

    def parsed(options: Columns) -> pl.Series:
        if layout := options.time_format:
            times = _parse(distinct, [layout], options)
            if times.has_nulls() and not re.search(r"%[HIkTRXscz+]", layout):  # a date, with any clock
                return times.fill_null(_parse(text, _with_clocks(layout), options))
            return times
        times = _parse(text, _with_clocks(*DATES), options)
        if not times.has_nulls():
            return times
        day_first = times.fill_null(_parse(text, _with_clocks(*DAY_FIRST), options))
        month_first = times.fill_null(_parse(text, _with_clocks(*MONTH_FIRST), options))
        if day_first.null_count() == month_first.null_count() and (day_first != month_first).any():
            advice = either(
                "time-format", _fitting(text, DAY_FIRST + MONTH_FIRST) or (DAY_FIRST[0], MONTH_FIRST[0])
            )
            table.refuse(
                column, by_row(day_first != month_first), f"may be day or month first. Give {advice}."
            )
        return min(day_first, month_first, key=pl.Series.null_count)

    times = parsed(columns)
    if times.has_nulls():
        unclear = times.is_null() & parsed(columns.model_copy(update={"time_zone": "UTC"})).is_not_null()
        table.refuse(
            column, by_row(unclear), f"is skipped or comes twice in {columns.time_zone}. Add its offset."
        )
        if not columns.time_format and (fitting := _fitting(text, SHORT_DATES)):
            cause = f"is not a time until its short year is placed. Give {either('time-format', fitting)}."
            table.refuse(column, by_row(times.is_null()), cause)
    return by_row(times)


def _with_clocks(*dates: str) -> list[str]:
    return [date + clock for date in dates for clock in CLOCKS + ZONED_CLOCKS]


def _fitting(text: pl.Series, dates: Sequence[str]) -> list[str]:
    """Those of these formats of dates that read every cell."""

    def fits(cells: pl.Series, date: str) -> bool:
        return not _parse(cells, _with_clocks(date), Columns()).has_nulls()

    return [date for date in dates if fits(text.head(10), date) and fits(text, date)]


def _parse(text: pl.Series, formats: list[str], columns: Columns) -> pl.Series:
    """Each cell by the first format that fits it."""
    times = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    for layout in formats:
        unread = times.is_null().arg_true()
        if unread.is_empty():
            break
        try:
            dates = text[unread].str.to_datetime(layout.replace(".%f", "%.f"), time_unit="us", strict=False)
        except pl.exceptions.PolarsError as error:
            raise FileError(f"{layout!r} is not a time format: {error}") from None
        # %Y also takes a year of two digits, which would read 01/02/24 as the year 1.
        plausible = dates.dt.replace_time_zone(None) >= datetime(1000, 1, 1)
        times.scatter(unread.filter(plausible), _since_1970(dates.filter(plausible), columns))
    return times


def _since_1970(dates: pl.Series, columns: Columns) -> pl.Series:
    if getattr(dates.dtype, "time_zone", None) is None:
        dates = dates.dt.replace_time_zone(columns.time_zone, ambiguous="null", non_existent="null")
    return dates.dt.epoch("us")
