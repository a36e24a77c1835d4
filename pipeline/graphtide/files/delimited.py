"""Delimited text as blocks of rows, whose cells stay text."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from graphtide.files import limits
from graphtide.files.layout import Layout
from graphtide.files.table import Block, FileError, shortened
from graphtide.files.text import Lines

LATE_REMARK = r"^\s*([#%](\s|[^,;\t|\d]*$)|```)"  # "#tag,bob" is a broken row, not a comment
ZEEK_UNSET = ["-", "(empty)"]
LINE_FEED = ord("\n")
# Stands for a line break within quotes, so that a line feed always ends a row. Decoded text has none.
INNER_BREAK = b"\r"
ONE_BYTE = "\x1f"  # stands for a longer delimiter


def delimited_blocks(name: str, pieces: Iterable[Lines], layout: Layout) -> Iterator[Block]:
    """Columns are named by their position."""
    delimiter = layout.delimiter if len(layout.delimiter.encode()) == 1 else ONE_BYTE
    width = len(layout.names) + layout.extra_cells
    remark = r"^[#%](\s|$)" if delimiter == " " else None
    if layout.is_zeek:
        remark = "^#"
    for text, first in _whole_rows(name, _below_header(pieces, layout, delimiter), delimiter):
        text, lines, last = _without_filler(text, first, delimiter, width, remark)
        frame = _parse(name, text, lines, delimiter, width) if len(lines) else pl.DataFrame()
        yield Block(_finished(frame, text, layout, delimiter) if len(lines) else frame, lines, last)


def _below_header(pieces: Iterable[Lines], layout: Layout, delimiter: str) -> Iterator[Lines]:
    for text, first in pieces:
        if first <= layout.skip:
            text = text[_row_ends(text)[layout.skip - first] :]
            first = layout.skip + 1
        if delimiter == " ":
            text = _single_spaced(text)
        elif delimiter != layout.delimiter:
            text = text.replace(layout.delimiter.encode(), delimiter.encode())
        yield Lines(text, first)


def _single_spaced(text: bytes) -> bytes:
    text = text.replace(b"\t", b" ")
    while b"  " in text:
        text = text.replace(b"  ", b" ")
    return text.replace(b" \n", b"\n").replace(b"\n ", b"\n").lstrip(b" ")


def _row_ends(text: bytes) -> np.ndarray:
    return np.flatnonzero(np.frombuffer(text, np.uint8) == LINE_FEED) + 1


def _whole_rows(name: str, pieces: Iterable[Lines], delimiter: str) -> Iterator[Lines]:
    """Holds back a row whose quote is still open, and refuses one that would swallow the rows after it."""
    mark = re.escape(delimiter.encode())
    quoted = re.compile(rb"(?<![^\n" + mark + rb']) *+("(?:[^"]++|"")*+)(" *(?=[\n' + mark + rb"]))?")
    held = Lines(b"", 0)
    open_quote = None

    def tidy(match: re.Match[bytes]) -> bytes:
        nonlocal open_quote
        if match[2] is not None:
            return match[1].replace(b"\n", INNER_BREAK) + b'"'
        line = first + _breaks(text[: match.start()])
        open_quote = FileError(
            f"{name}, line {line}: a quote opens here and does not close at the end of a cell."
        )
        if match.end() < len(text) or len(match[1]) > limits.MAX_ROW_BYTES:
            raise open_quote
        return match[1].replace(b"\n", INNER_BREAK)

    for piece in pieces:
        text = held.text + piece.text
        first = held.first if held.text else piece.first
        open_quote = None
        rows = quoted.sub(tidy, text) if b'"' in text else text
        end = rows.rfind(b"\n") + 1
        held = Lines(rows[end:], first + _breaks(rows[:end]) if open_quote else 0)
        if open_quote and len(held.text) > 2 * limits.MAX_ROW_BYTES:
            raise open_quote
        if end:
            yield Lines(rows[:end], first)
    if open_quote:
        raise open_quote


def _breaks(text: bytes) -> int:
    return text.count(b"\n") + text.count(INNER_BREAK)


def _without_filler(
    text: bytes, first: int, delimiter: str, width: int, remark: str | None
) -> tuple[bytes, np.ndarray, int]:
    """The rows that are neither blank nor comments, the line on which each starts, and the last line.

    A comment that splits into as many cells as a row is taken for one, unless it matches `remark`.
    """
    characters = np.frombuffer(text, np.uint8)
    offsets = np.concatenate([[0], _row_ends(text)])
    lines = np.arange(first, first + len(offsets))
    if INNER_BREAK in text:
        lines += np.searchsorted(np.flatnonzero(characters == ord(INNER_BREAK)), offsets)
    last = int(lines[-1]) - 1
    lines = lines[:-1].astype(np.uint32)
    may_start_filler = np.zeros(256, bool)
    may_start_filler[list(b"\n\t #%`" + delimiter.encode())] = True
    if not may_start_filler[characters[offsets[:-1]]].any():
        return text, lines, last
    rows = pl.Series(pa.LargeStringArray.from_buffers(len(lines), pa.py_buffer(offsets), pa.py_buffer(text)))
    unquoted = rows.str.replace_all('"[^"]*"', "") if b'"' in text else rows
    is_ragged = unquoted.str.count_matches(delimiter, literal=True) != width - 1
    is_filler = (rows.str.strip_chars(f" \t\n{delimiter}") == "") | (
        is_ragged & rows.str.contains(LATE_REMARK)
    )
    if remark:
        is_filler |= rows.str.contains(remark)
    is_data = ~is_filler.to_numpy()
    return characters[np.repeat(is_data, np.diff(offsets))].tobytes(), lines[is_data], last


def _parse(name: str, text: bytes, lines: np.ndarray, delimiter: str, width: int) -> pl.DataFrame:
    columns = [str(index) for index in range(width)]
    ragged: list[pyarrow.csv.InvalidRow] = []

    def stop_at(row: pyarrow.csv.InvalidRow) -> str:
        ragged.append(row)
        return "error"

    try:
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(column_names=columns, use_threads=False, block_size=len(text) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, invalid_row_handler=stop_at
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.string())),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        if (trimmed := _without_empty_ends(text, delimiter, width)) != text:
            return _parse(name, trimmed, lines, delimiter, width)
        raise FileError(
            f"{name}, line {lines[ragged[0].number - 1]}: {shortened(ragged[0].text)!r} has "
            f"{ragged[0].actual_columns} cells where {width} are expected."
        ) from None
    return pl.DataFrame(cells)


def _without_empty_ends(text: bytes, delimiter: str, width: int) -> bytes:
    """Drops the empty cells that a row has beyond `width`."""
    mark = re.escape(delimiter)
    cell = rf'(?>"(?:[^"]++|"")*+"|[^{mark}\n]*+)'
    return re.sub(rf"(?m)^((?:{cell}{mark}){{{width - 1}}}{cell}){mark}[ {mark}]*+$".encode(), rb"\1", text)


def _finished(frame: pl.DataFrame, text: bytes, layout: Layout, delimiter: str) -> pl.DataFrame:
    if INNER_BREAK in text:
        frame = frame.select(pl.all().str.replace_all(INNER_BREAK.decode(), "\n", literal=True))
    if delimiter != layout.delimiter:
        frame = frame.select(pl.all().str.replace_all(delimiter, layout.delimiter, literal=True))
    if layout.is_zeek:
        frame = frame.select(pl.all().replace(ZEEK_UNSET, None))
    if layout.extra_cells:
        *single, listed = frame.columns[: len(layout.names)]
        joined = pl.concat_str(frame.columns[len(single) :], separator=",")
        frame = frame.select(*single, pl.format("[{}]", joined).alias(listed))
    return frame
