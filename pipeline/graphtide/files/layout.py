"""Finds the delimiter of a text file, and its header under any title or comments."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from graphtide.config.ontology import Columns
from graphtide.files import limits
from graphtide.files.table import FileError

DELIMITERS = ("\t", ";", ",", "|", " ")
DOUBLE_COLON = "::"
SAMPLE_BYTES = 1 << 18
SAMPLE_LINES = 200
NAMES_BY_WIDTH = {  # as SNAP and KONECT publish their lists
    1: ("value",),
    2: ("source", "target"),
    3: ("source", "target", "time"),
    4: ("source", "target", "weight", "time"),
}
REMARK = re.compile(r"\s*($|[#%]|```|sep=.$)")
VALUE = re.compile(r"[+-]?\d[\d.,:/eETZ+ -]*|.*(\d\d:\d\d:\d\d|\d{9}).*")
LIST_NAME = re.compile(r"(?i)list|features|vector|embedding")
ZEEK_FIELDS = "#fields\t"


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: list[str]
    skip: int  # lines above the first row of data
    assumed_names: bool = False
    extra_cells: int = 0  # beyond the names, which continue the last column's list
    is_zeek: bool = False


def find_layout(name: str, text: bytes, columns: Columns, known: Sequence[str]) -> Layout:
    """`known` are names that only a header would hold."""
    start = len(text) - len(text.lstrip(b"\n"))
    lines = text[start : start + SAMPLE_BYTES].decode(errors="ignore").split("\n")
    for number, line in enumerate(lines, start + 1):
        if line.startswith(ZEEK_FIELDS):
            return Layout("\t", list(columns.names) or line.split("\t")[1:], number, is_zeek=True)
    body = [line for line in lines if not REMARK.match(line)][:SAMPLE_LINES]
    if not body:
        raise FileError(f"{name} has no rows of data{' near its start' * (len(text) > SAMPLE_BYTES)}.")
    if " {'" in body[0] and body[0].endswith("}"):
        raise FileError(
            f"{name} has no header, and holds Python dictionaries as NetworkX writes them. "
            "Save the graph with networkx.to_pandas_edgelist(graph).to_csv(path)."
        )
    delimiter = columns.delimiter.replace(r"\t", "\t") if columns.delimiter else _delimiter(body, known)
    if '"' in delimiter or "\n" in delimiter or "\r" in delimiter:
        raise FileError(f"{delimiter!r} cannot be the delimiter.")
    width = _width(body, delimiter)
    limits.check_columns(name, width)
    header, first_data = _header(lines, delimiter, width, known)
    if header is not None:
        names = list(columns.names) or _split(lines[header], delimiter)
        limits.check_columns(name, len(names))
        extra = max(0, width - len(names)) if LIST_NAME.search(names[-1]) else 0
        return Layout(delimiter, names, start + header + 1, extra_cells=extra)
    if not columns.names and width not in NAMES_BY_WIDTH:
        raise FileError(
            f"{name}, line {start + first_data + 1}: no header. Name its {width} columns with --names."
        )
    names = list(columns.names or NAMES_BY_WIDTH[width])
    return Layout(delimiter, names, start, assumed_names=not columns.names)


def _header(lines: list[str], delimiter: str, width: int, known: Sequence[str]) -> tuple[int | None, int]:
    """The positions of the header, if there is one, and of the first row of data."""
    header = None
    header_cells = 0
    first_data = 0
    for number, line in enumerate(lines):
        cells = _split(line, delimiter)
        if REMARK.match(line) and not _is_data_despite_its_mark(line, cells, width):
            continue
        # One match beside a number may be an id.
        if len(cells) > 1 and _matches(cells, known) > _has_values(cells):
            return number, number + 1
        filled = sum(map(bool, cells))
        if len(cells) >= width and filled >= min(2, width):
            if _has_values(cells):
                first_data = number
                if filled > 2 or header is not None:
                    break
            elif filled > header_cells:
                header = number
                header_cells = filled
            if width <= 2:
                break
    return header, first_data


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = line.replace("\t", " ").strip()
    elif len(delimiter) > 1:
        return _split(line.replace(delimiter, "\x1f"), "\x1f")
    cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _matches(cells: list[str], known: Sequence[str]) -> int:
    return len({cell.casefold() for cell in cells} & {each.casefold() for each in known})


def _has_values(cells: list[str]) -> bool:
    return any(VALUE.fullmatch(cell) for cell in cells)


def _is_data_despite_its_mark(line: str, cells: list[str], width: int) -> bool:
    # A hashtag is a fair id, and "#source,target,time" is a header.
    return len(cells) >= width > 1 and re.match(r"#[^\s#]", line) is not None


def _usual_width(lines: list[str], delimiter: str) -> tuple[int, int]:
    """The commonest number of cells, and how many lines have it."""
    return Counter(len(_split(line, delimiter)) for line in lines).most_common(1)[0]


def _width(lines: list[str], delimiter: str) -> int:
    """The usual number of cells, less the empty one after a delimiter that ends every row."""
    width, _ = _usual_width(lines, delimiter)
    rows = [cells for line in lines if len(cells := _split(line, delimiter)) == width]
    return width - (width > 1 and not any(cells[-1] for cells in rows))


def _delimiter(lines: list[str], known: Sequence[str]) -> str:
    """The one that splits the first line into known names, or else the most lines alike."""
    for delimiter in (*DELIMITERS[:-1], DOUBLE_COLON):
        if _matches(_split(lines[0], delimiter), known) > 1:
            return delimiter
    best = ","
    best_count = len(lines) / 3
    best_width = 1
    for delimiter in DELIMITERS:
        width, count = _usual_width(lines, delimiter)
        if width > 1 and count > best_count:
            best = delimiter
            best_count = count
            best_width = width
            if count >= 0.8 * len(lines):
                break
    width, count = _usual_width(lines, DOUBLE_COLON)  # IPv6 addresses hold it too, but split into fewer
    return DOUBLE_COLON if width > best_width and count >= best_count else best
