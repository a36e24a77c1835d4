"""Which column is the time. Where two could be, the user chooses."""

import polars as pl

from graphtide.config.ontology import Ontology
from graphtide.files import names
from graphtide.files.mapping import is_usual_time, left_out, named_columns, overridden
from graphtide.files.table import FileError, Table, either, flag

SAMPLE = 1000
DATE = (
    r"^(<\[)?(\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|\d\d?[ -][A-Za-z]{3}[ -]\d{4}|[A-Za-z]{3} \d\d?,? \d{4})($|[T ])"
)
CLOCK = r"^\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([AaPp][Mm]|Z|[+-]\d\d:?\d\d)?$"
DIGITS_CLOCK = r"^([01]?\d|2[0-3])?[0-5]?\d([0-5]\d)?$"  # 0800, or 800 once a spreadsheet has had it
EPOCHS = (1e8, 4.2e9)  # in seconds, 1973 to 2103


def _sample(cells: pl.Series) -> pl.Series:
    return cells.head(SAMPLE).drop_nulls()


def _all_match(cells: pl.Series, pattern: str) -> bool:
    sample = _sample(cells)
    return (
        not (sample.is_empty() or cells.dtype.is_nested())
        and sample.cast(pl.String).str.contains(pattern).all()
    )


def _numbers(cells: pl.Series) -> pl.Series | None:
    if cells.dtype != pl.String and not cells.dtype.is_numeric():
        return None
    numbers = cells.cast(pl.Float64, strict=False)
    return numbers if 0 < numbers.count() == cells.count() else None


def holds_dates(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype in (pl.Date, pl.Datetime)
    sample = _sample(cells.drop_nulls())
    return sample.str.contains(DATE).sum() > len(sample) / 2  # so that a stray cell is refused by its line


def _holds_bare_dates(cells: pl.Series) -> bool:
    midnight = r"^[^:]*([T ]00:00(:00(\.0*)?)?)?$"
    return (holds_dates(cells) and _all_match(cells, midnight)) or _all_match(cells, r"^(19|20)\d{6}$")


def _holds_epochs(cells: pl.Series) -> bool:
    numbers = _numbers(_sample(cells))
    return numbers is not None and any((numbers / 1000**step).is_between(*EPOCHS).all() for step in range(4))


def holds_times(table: Table, column: str) -> bool:
    """Whether it holds dates, or numbers under the name of a time. A date of birth is not a time."""
    cells = table.frame[column]
    if names.says(names.LIFE_DATES, column):
        return False
    if is_usual_time(column) or holds_dates(cells):
        return True
    if not names.says(names.TIMES, column):
        return False
    if _holds_epochs(cells) or _holds_bare_dates(cells):
        return True
    is_varied = cells.n_unique() > min(2, len(cells) - 1)
    return is_varied and _all_match(cells.drop_nulls(), r"\d") and not names.says_measure(column)


def with_time(table: Table, ontology: Ontology, guess: bool) -> Ontology:
    """Maps the time and any separate clock, unless a usual name settles it."""
    columns = ontology.columns
    if table.assumed_names:
        _check_assumed_time(table)
    if columns.clock and columns.time:
        return ontology
    named = named_columns(table, columns)
    declared = {name.casefold() for name in (*ontology.attribute_sorts(), *columns.keep, columns.clock or "")}
    taken = {*left_out(table, columns), *(column for part, column in named.items() if part != "time")}
    free = [each for each in table.frame.columns if each not in taken and each.casefold() not in declared]
    timed = [each for each in free if holds_times(table, each)]
    clocks = [each for each in free if _is_clock(table, each)]
    time = named["time"]
    if not columns.time and (time in clocks or (time is None and guess) or columns.clock):
        days = [each for each in timed if each not in clocks and _holds_bare_dates(table.frame[each])]
        time = _only(table, days if days and (clocks or columns.clock) else _finest(table, timed)) or time
    elif not columns.time and time and not columns.time_unit:
        _check_usual_time(table, time, timed)
    if time is None:
        return ontology
    clocks = [each for each in clocks if each != time]
    if clocks and not columns.clock and _holds_bare_dates(table.frame[time]):
        if len(clocks) > 1:
            raise FileError(f"{table.name}: which column is the time of day? Give {either('clock', clocks)}.")
        return overridden(ontology, time=time, clock=clocks[0])
    return ontology if time == named["time"] and not columns.clock else overridden(ontology, time=time)


def _is_clock(table: Table, column: str) -> bool:
    cells = table.frame[column]
    if names.says_measure(column):
        return False
    if cells.dtype == pl.Time or (cells.dtype == pl.String and _all_match(cells, CLOCK)):
        return True
    is_padded = cells.dtype == pl.String and _sample(cells).str.starts_with("0").any()
    is_digits = is_padded and _all_match(cells, r"^\d{4}$|^\d{6}$") and _all_match(cells, DIGITS_CLOCK)
    return is_digits and names.says(names.TIMES, column)


def _finest(table: Table, timed: list[str]) -> list[str]:
    """The likeliest of these columns. Dates with their hour make a count of seconds beside them a copy."""
    dated = [each for each in timed if holds_dates(table.frame[each])]
    if any(not _holds_bare_dates(table.frame[each]) for each in dated):
        return dated
    return dated + [each for each in timed if _holds_epochs(table.frame[each])] or timed


def _only(table: Table, candidates: list[str]) -> str | None:
    if len(candidates) > 1:
        raise FileError(f"{table.name}: which column is the time? Give {either('time', candidates)}.")
    return next(iter(candidates), None)


def _check_usual_time(table: Table, time: str, timed: list[str]) -> None:
    """Small numbers named `time` beside real dates may be a duration, or the time of day."""
    cells = table.frame[time]
    if _numbers(_sample(cells)) is None or _holds_epochs(cells):
        return
    others = [each for each in timed if holds_dates(table.frame[each]) or _holds_epochs(table.frame[each])]
    if others:
        choices = [flag("time", each) for each in (*others, time)]
        if _holds_bare_dates(table.frame[others[0]]) and _all_match(cells, DIGITS_CLOCK):
            choices.insert(0, f"{choices[0]} {flag('clock', time)}")
        raise FileError(f"{table.name}: which column is the time? Give {' or '.join(choices)}.")


def _check_assumed_time(table: Table) -> None:
    """Without a header the time is taken to be last, if it looks like one and nothing else does more."""
    columns = table.frame.columns
    if columns[-1] != "time":
        return
    is_absolute = [holds_dates(cells) or _holds_epochs(cells) for cells in table.frame]
    is_rising = [_rises(cells) for cells in table.frame]
    # Lists are often sorted by their first id, so rising there counts only if the last column does not.
    likeness = [2 * absolute + rising for absolute, rising in zip(is_absolute, is_rising, strict=True)]
    if likeness[-1] == max(likeness) > 0:
        return
    ends = [each for each in columns if each != "time"]
    likeliest = [place for place, each in enumerate(likeness) if each == max(likeness) > 0]
    last = len(columns) - 1
    could_be_last = is_absolute[-1] or _numbers(table.frame["time"]) is not None
    orders = [
        ",".join([*ends[:place], "time", *ends[place:]]) for place in likeliest + [last] * could_be_last
    ]
    cause = "the time may not be the last column" if likeliest else "no column looks like a time"
    advice = f"Give {either('names', orders)}." if orders else "Every row needs one."
    if orders and not likeliest:
        advice = f"If the last is one, give {either('names', orders)}."
    raise table.error(0, f"no header, and {cause}. {advice}")


def _rises(cells: pl.Series) -> bool:
    numbers = _numbers(cells)
    if numbers is None or numbers.has_nulls():
        return False
    return numbers.is_sorted() and (len(numbers) == 1 or numbers[0] < numbers[-1])
