"""Opens a path or a data frame as a Table. Files are read in blocks, so that memory follows the real rows."""

import lzma
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl
import pyarrow as pa

from graphtide.config.ontology import Columns
from graphtide.files import limits, text
from graphtide.files.data_frames import as_polars
from graphtide.files.delimited import delimited_blocks
from graphtide.files.json_rows import json_blocks
from graphtide.files.layout import Layout, find_layout
from graphtide.files.mapping import USUAL_NAMES
from graphtide.files.parquet import parquet_blocks
from graphtide.files.table import Block, FileError, Table

Source = Any  # a path, a pandas or polars frame, or an Arrow table
PARQUET = (".parquet", ".pq")
JSON_LINES = (".jsonl", ".ndjson")
WORKBOOKS = (".xlsx", ".xlsm")
OTHER_FORMATS = {
    (".xls", ".xlsb", ".ods", ".numbers"): "Save it as .xlsx or CSV.",
    (".tar", ".tgz", ".7z", ".rar", ".zip", *text.COMPRESSIONS): "Unpack it, and name the file to read.",
    (".avro", ".orc", ".feather", ".arrow", ".pkl", ".db", ".sqlite"): "Save it as Parquet or CSV.",
}
UNREADABLE = (
    *(OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError),
    *(pl.exceptions.PolarsError, pl.exceptions.PanicException, pa.ArrowException),
)


def open_table(source: Source, columns: Columns | None = None, known: Sequence[str] = ()) -> Table:
    """`columns` says how the file is written, and `known` names help to find a text file's header."""
    if isinstance(source, Table):
        return source
    is_path = isinstance(source, str | PathLike)
    name = "The frame" if not is_path else "Standard input" if str(source) == "-" else str(source)
    with refusing(name):
        if is_path:
            table = _read(name, Path(source), columns or Columns(), known)
        else:
            frame = as_polars(source)
            table = _table(
                name, [Block(frame, np.arange(len(frame), dtype=np.uint32) + 1, len(frame))], "row"
            )
    pa.default_memory_pool().release_unused()  # Arrow would keep what it parsed with, which polars cannot use
    return table


@contextmanager
def refusing(name: str) -> Iterator[None]:
    """Turns the libraries' complaints about a file into a FileError."""
    try:
        yield
    except UNREADABLE as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise FileError(f"{name}: {cause}") from error


def _read(name: str, path: Path, columns: Columns, known: Sequence[str]) -> Table:
    if path.suffix.lower() in PARQUET or path.is_dir():
        return _table(name, parquet_blocks(name, path), "row")
    with text.unpacked(path) as (file, suffix):
        is_packed = suffix != path.suffix.lower()
        for suffixes, advice in OTHER_FORMATS.items():
            if suffix in suffixes:
                raise FileError(f"{name}: graphtide does not read this {suffix} file. {advice}")
        if is_packed and suffix in PARQUET + WORKBOOKS:
            raise FileError(f"{name} holds a {suffix} file. Unpack it, and name that file.")
        if suffix in WORKBOOKS:
            return _sheet(name, file, columns, known)
        data = text.blocks(name, file, path.stat().st_size if is_packed else None)
        pieces = text.decoded(name, data, columns.encoding)
        first = next(pieces)
        pieces = chain([first], pieces)
        if suffix in (".json", *JSON_LINES) or first.text.lstrip().startswith((b'{"', b"[{")):
            return _table(name, json_blocks(name, pieces, columns.records, suffix in JSON_LINES), "line")
        return _delimited(name, pieces, columns, known, "line")


def _sheet(name: str, file: IO[bytes], columns: Columns, known: Sequence[str]) -> Table:
    from graphtide.files.workbooks import sheet_text  # openpyxl is slow to import

    pieces = text.decoded(name, sheet_text(name, file, columns.sheet), None)
    return _delimited(name, pieces, columns.model_copy(update={"delimiter": ","}), known, "row")


def _delimited(
    name: str, pieces: Iterator[text.Lines], columns: Columns, known: Sequence[str], unit: str
) -> Table:
    lines = text.whole_lines(name, pieces)
    first = next(lines)
    if len(first.text) < text.BLOCK_BYTES // 2:  # a last line with no line feed comes in a piece of its own
        first = text.Lines(first.text + next(lines, text.Lines(b"", 0)).text, first.first)
    layout = find_layout(name, first.text, columns, known)
    return _table(name, delimited_blocks(name, chain([first], lines), layout), unit, layout)


def _table(name: str, blocks: Iterable[Block], unit: str, layout: Layout | None = None) -> Table:
    """Trims text, opens objects into columns, and drops empty rows and nameless empty columns."""
    frames = []
    lines = []
    titles: set[str] = set()
    rows = 0
    values = 0
    for block in blocks:
        frame = _flat(name, block.frame)
        if frame.width:
            filled = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
            frames.append(frame if filled.all() else frame.filter(filled))
            lines.append(block.lines[filled.to_numpy()])
            titles.update(frame.columns)
            rows += len(frames[-1])
            values += sum(cells.count() for cells in frame)
        limits.check_empty_rows(name, block.passed - rows, rows)
        limits.check_columns(name, len(titles))
        limits.check_sparseness(name, rows * len(titles), values)
    if not rows:
        raise FileError(f"{name} has no rows of data.")
    frame = pl.concat(frames, how="diagonal_relaxed").cast({pl.Null: pl.String})
    headings = [layout.names[0].removeprefix("#"), *layout.names[1:]] if layout else frame.columns
    frame = _named(name, frame, headings)
    if layout is None:
        return Table(name, frame, np.concatenate(lines), unit)
    return Table(name, frame, np.concatenate(lines), unit, layout.delimiter, layout.assumed_names)


def _flat(name: str, frame: pl.DataFrame) -> pl.DataFrame:
    columns: dict[str, pl.Series] = {}
    for column in frame:
        for title, cells in _opened(column.name, column):
            if title in columns:
                raise FileError(f"{name} has two columns named {title!r}. Rename one.")
            columns[title] = cells
    return pl.DataFrame(columns)


def _named(name: str, frame: pl.DataFrame, headings: Sequence[str]) -> pl.DataFrame:
    """A heading that comes again gets a number: Account, Account_2."""
    columns: dict[str, pl.Series] = {}
    for index, (heading, cells) in enumerate(zip(map(str.strip, headings), frame, strict=True)):
        # A nameless first column is the row index that pandas and R write.
        if heading in ("", "Unnamed: 0") and not (index and cells.count()):
            continue
        title = _plain(heading) or f"column_{index + 1}"
        if title in columns and any(title.casefold() in names for names in USUAL_NAMES.values()):
            raise FileError(f"{name} has two columns named {title!r}. Rename one, or give --names.")
        number = 1
        while title in columns:
            number += 1
            title = f"{heading}_{number}"
        columns[title] = cells
    return pl.DataFrame(columns)


def _plain(title: str) -> str:
    """polars would take * or ^a$ for a pattern of names."""
    return f"({title})" if title == "*" or (title.startswith("^") and title.endswith("$")) else title


def nested_title(parent: str, key: str) -> str:
    return key if parent == "attributes" else f"{parent}_{key}"


def _opened(title: str, cells: pl.Series) -> list[tuple[str, pl.Series]]:
    cells = cells.alias("cells")
    if isinstance(cells.dtype, pl.BaseExtension):
        cells = cells.ext.storage()
    if cells.dtype == pl.Struct:
        parts = cells.struct.unnest()
        return [each for part in parts for each in _opened(nested_title(title, part.name), part)]
    if cells.dtype == pl.Binary:
        cells = _binary_as_text(cells)
    elif cells.dtype == pl.Object:
        cells = pl.Series([None if each is None else str(each) for each in cells], dtype=pl.String)
    if cells.dtype in (pl.String, pl.Categorical, pl.Enum):
        cells = cells.cast(pl.String).str.strip_chars().replace("", None)
    elif cells.dtype.is_float():
        cells = cells.fill_nan(None)
    elif cells.dtype == pl.Duration:
        cells = cells.dt.total_seconds(fractional=True)
    elif cells.dtype == pl.Array:
        cells = cells.arr.to_list()
    return [(_plain(title), cells)]


def _binary_as_text(cells: pl.Series) -> pl.Series:
    """Sixteen bytes are a UUID. Other bytes are text if they can be, and else hexadecimal."""
    if (cells.bin.size() == 16).all():
        return cells.bin.encode("hex").str.replace(r"(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")
    try:
        return cells.cast(pl.String)
    except pl.exceptions.ComputeError:
        return cells.bin.encode("hex")
