"""Delimited text: finds the delimiter and the header under any title or comments, and keeps cells as text."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from graphtide.files.table import FileError, shortened

DELIMITERS = ("\t", ";", ",", "|", " ")
SAMPLE_BYTES = 1 << 18
SAMPLE_LINES = 200
MAX_ROW_BYTES = 1 << 22
MAX_COLUMNS = 2000
NAMES_BY_WIDTH = {  # as SNAP and KONECT publish their lists
    2: ("source", "target"),
    3: ("source", "target", "time"),
    4: ("source", "target", "weight", "time"),
}
REMARK = re.compile(r"\s*($|[#%]|```|sep=.$)")
LATE_REMARK = re.compile(r"\s*($|[#%](\s|[^,;\t|\d]*$)|```)")  # "#tag,bob" is a broken row, not a comment
VALUE = re.compile(r"[+-]?\d[\d.,:/eETZ+ -]*")


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: list[str]
    skip: int  # lines above the first row of data
    assumed_names: bool = False


def find_layout(name: str, text: bytes, given_names: Sequence[str], known: Sequence[str]) -> Layout:
    """`known` are names that only a header would hold."""
    lines = text[:SAMPLE_BYTES].decode(errors="ignore").split("\n")
    body = [line for line in lines if not REMARK.match(line)][:SAMPLE_LINES]
    if not body:
        raise FileError(f"{name} has no rows of data.")
    delimiter, width = _delimiter(body)
    if width > MAX_COLUMNS:
        raise FileError(f"{name} has {width} columns; the limit is {MAX_COLUMNS}.")
    wanted = {each.casefold() for each in known}
    header: tuple[int, list[str]] | None = None
    first_data = None
    for number, line in enumerate(lines):
        cells = _split(line, delimiter)
        if REMARK.match(line) and not _is_data_despite_its_mark(line, cells, width):
            continue
        matches = len(wanted & {cell.casefold() for cell in cells})
        if len(cells) > 1 and matches > _has_values(cells):  # one match beside a number may be an id
            header = (number, cells)
            break
        if len(cells) >= width and sum(map(bool, cells)) >= min(2, width):
            if _has_values(cells):
                first_data = number
                if sum(map(bool, cells)) > 2 or header:
                    break
            elif header is None or sum(map(bool, cells)) > sum(map(bool, header[1])):
                header, first_data = (number, cells), None
            if width <= 2:
                break
    if header:
        return Layout(delimiter, list(given_names) or header[1], header[0] + 1)
    if not given_names and width not in NAMES_BY_WIDTH and width > 1:
        raise FileError(f"{name}, line {(first_data or 0) + 1}: no header. Name the columns with --names.")
    names = given_names or NAMES_BY_WIDTH.get(width, ("value",))
    return Layout(delimiter, list(names), 0, assumed_names=not given_names)


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = line.replace("\t", " ").strip()
    cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _has_values(cells: list[str]) -> bool:
    return any(VALUE.fullmatch(cell) for cell in cells)


def _is_data_despite_its_mark(line: str, cells: list[str], width: int) -> bool:
    # A hashtag is a fair id, and "#source,target,time" is a header.
    return len(cells) == width > 1 and re.match(r"#[^\s#]", line) is not None


def _delimiter(lines: list[str]) -> tuple[str, int]:
    """The delimiter that splits the most lines alike, and into how many cells."""
    best, best_count = (",", 1), len(lines) / 3
    for delimiter in DELIMITERS:
        width, count = Counter(len(_split(line, delimiter)) for line in lines).most_common(1)[0]
        if width > 1 and count > best_count:
            best, best_count = (delimiter, width), count
            if count >= 0.8 * len(lines):
                break
    return best


def parse(name: str, text: bytes, layout: Layout) -> tuple[pl.DataFrame, np.ndarray]:
    """The cells below the header in columns named by position, and the line on which each row starts."""
    start = 0
    for _ in range(layout.skip):
        start = text.index(b"\n", start) + 1
    body = _single_spaced(text[start:]) if layout.delimiter == " " else pa.py_buffer(text).slice(start)
    if not len(body):
        raise FileError(f"{name} has no rows of data.")
    if b'"' in text:
        body = _tidy_quotes(name, bytes(body), layout)
    columns = [str(index) for index in range(len(layout.names))]
    skipped: list[int] = []
    problems: list[str] = []

    def on_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
        if LATE_REMARK.match(row.text) or not row.text.strip(layout.delimiter + " "):
            skipped.append(row.number - 1)
            return "skip"
        problems.append(
            f"{name}, line {layout.skip + row.number}: {shortened(row.text)!r} has "
            f"{row.actual_columns} cells where {row.expected_columns} are expected."
        )
        return "error"

    try:
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=columns, use_threads=False, block_size=MAX_ROW_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.string())),
        )
    except pa.ArrowInvalid:
        problems.append(f"{name}: a row is longer than {MAX_ROW_BYTES:,} bytes, or a quote is never closed.")
        raise FileError(problems[0]) from None
    frame = pl.DataFrame(cells)
    lines = np.delete(np.arange(len(frame) + len(skipped), dtype=np.int32), skipped) + layout.skip + 1
    if b'"' in text:
        breaks = frame.select(pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))).to_series()
        lines += (breaks.cum_sum() - breaks).to_numpy().astype(np.int32)
    is_data = ~frame["0"].is_in(["#", "%"] if layout.delimiter == " " else [])
    return (frame, lines) if is_data.all() else (frame.filter(is_data), lines[is_data.to_numpy()])


def _single_spaced(text: bytes) -> bytes:
    text = text.replace(b"\t", b" ")
    while b"  " in text:
        text = text.replace(b"  ", b" ")
    return text.replace(b" \n", b"\n").replace(b"\n ", b"\n").lstrip(b" ")


def _tidy_quotes(name: str, body: bytes, layout: Layout) -> bytes:
    """Drops spaces before an opening quote, and refuses a quote that would swallow the rows after it."""
    mark = re.escape(layout.delimiter.encode())
    quoted = re.compile(rb"(?<![^\n" + mark + rb']) *("(?:[^"]++|"")*+)(" *(?=[\n' + mark + rb"]))?")

    def tidy(match: re.Match[bytes]) -> bytes:
        if match[2] is None:
            line = layout.skip + body.count(b"\n", 0, match.start()) + 1
            raise FileError(
                f"{name}, line {line}: a quote opens here and does not close at the end of a cell."
            )
        return match[1] + b'"'

    return quoted.sub(tidy, body)
