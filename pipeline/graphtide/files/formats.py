"""Opens a path or a data frame as a Table."""

import gzip
import io
import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from graphtide.files import delimited
from graphtide.files.table import FileError, Table

Source = Any  # a path, a pandas or polars frame, or an Arrow table
MAX_TEXT_BYTES = 1 << 31
MAX_BRACKETS = 2000  # on one line of JSON, which bounds its nesting


def open_table(source: Source, names: Sequence[str] = (), known: Sequence[str] = ()) -> Table:
    """`names` replace a text file's header, and `known` names help to find it."""
    if not isinstance(source, str | Path):
        return _table("The frame", _as_polars(source))
    path = Path(source)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    try:
        if suffix in (".parquet", ".pq"):
            with path.open("rb") as file:
                return _table(str(path), pl.read_parquet(file))
        text = _read_text(path)
    except (OSError, EOFError, zlib.error, pl.exceptions.PolarsError) as error:
        raise FileError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _json_lines(str(path), text)
    layout = delimited.find_layout(str(path), text, names, known)
    frame, lines = delimited.parse(str(path), text, layout)
    del text
    pa.default_memory_pool().release_unused()  # Arrow would keep what it parsed with, which polars cannot use
    headings = [layout.names[0].removeprefix("#"), *layout.names[1:]]
    return _table(str(path), frame, lines, headings, layout)


def _read_text(path: Path) -> bytes:
    """UTF-8 with a line feed after every line."""
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        data = file.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise FileError(
            f"{path} holds more than {MAX_TEXT_BYTES >> 30} GiB of text. Split it, or use Parquet."
        )
    try:
        data = data.decode("utf-8-sig").encode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FileError(f"{path}, line {line}: not UTF-8 text. Save the file as CSV in UTF-8.") from None
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data if data.endswith(b"\n") else data + b"\n"


def _as_polars(source: Source) -> pl.DataFrame:
    try:
        if type(source).__module__.startswith("pandas"):
            return pl.from_pandas(source, include_index=any(source.index.names))
        return source.collect() if isinstance(source, pl.LazyFrame) else pl.DataFrame(source)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise FileError(f"The frame cannot be read: {error}") from None


def _json_lines(name: str, text: bytes) -> Table:
    rows = pl.Series([text.decode()]).str.split("\n")[0].str.strip_chars()
    lines = (rows != "").arg_true().to_numpy() + 1
    rows = rows.filter(rows != "")
    if rows.is_empty():
        raise FileError(f"{name} has no rows of data.")
    for bad, cause in (
        (~rows.str.starts_with("{"), "JSON Lines has one whole object on each line"),
        (rows.str.count_matches(r"[\[{]") > MAX_BRACKETS, f"more than {MAX_BRACKETS} lists and objects"),
    ):
        if bad.any():
            raise FileError(f"{name}, line {lines[bad.arg_true()[0]]}: {cause}.")
    try:
        frame = pl.read_ndjson(io.BytesIO(rows.str.join("\n")[0].encode()), infer_schema_length=None)
    except pl.exceptions.PolarsError as error:
        for line, row in zip(lines, rows, strict=True):
            _check_json(f"{name}, line {line}", row)
        raise FileError(f"{name}: {error}") from None
    return _table(name, frame, lines)


def _check_json(place: str, row: str) -> None:
    def refuse_constant(constant: str) -> None:
        raise ValueError(f"{constant} is not a JSON number")

    try:
        json.loads(row, parse_constant=refuse_constant)
    except (ValueError, RecursionError) as error:
        raise FileError(f"{place}: not valid JSON ({getattr(error, 'msg', error)}).") from None


def _table(
    name: str,
    frame: pl.DataFrame,
    lines: np.ndarray | None = None,
    headings: Sequence[str] | None = None,
    layout: delimited.Layout | None = None,
) -> Table:
    """Trims text, opens objects into columns, and drops empty rows and nameless empty columns."""
    unit = "row" if lines is None else "line"
    lines = np.arange(1, len(frame) + 1, dtype=np.int32) if lines is None else lines
    columns: dict[str, pl.Series] = {}
    for index, (heading, column) in enumerate(zip(headings or frame.columns, frame, strict=True)):
        for title, cells in _opened(heading.strip(), column):
            if title in columns:
                raise FileError(f"{name} has two columns named {title!r}. Rename one.")
            # A nameless first column is the row index that pandas and R write.
            if title or (index and cells.is_not_null().any()):
                columns[title or f"column_{index + 1}"] = cells
    frame = pl.DataFrame(columns)
    if frame.width:
        filled = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        if not filled.all():
            frame, lines = frame.filter(filled), lines[filled.to_numpy()]
    if layout is None:
        return Table(name, frame, lines, unit)
    return Table(name, frame, lines, unit, layout.delimiter, layout.assumed_names)


def _opened(title: str, cells: pl.Series) -> list[tuple[str, pl.Series]]:
    if cells.dtype == pl.Struct:
        prefix = "" if title == "attributes" else f"{title}_"
        return [each for part in cells.struct.unnest() for each in _opened(prefix + part.name, part)]
    if cells.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null):
        cells = cells.cast(pl.String).str.strip_chars().replace("", None)
    elif cells.dtype.is_float():
        cells = cells.fill_nan(None)
    elif cells.dtype == pl.Array:
        cells = cells.arr.to_list()
    return [(title, cells)]
