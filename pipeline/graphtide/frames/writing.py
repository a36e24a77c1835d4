"""Writes predictions as JSON Lines, or as the flat table in CSV or Parquet."""

from pathlib import Path
from typing import BinaryIO, Literal

import polars as pl
import pyarrow as pa
import pyarrow.parquet

from graphtide.config.ontology import Ontology
from graphtide.frames.flat import flat_table, ontology_shown_by
from graphtide_schemas.columns import PREDICTIONS
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.json_lines import prediction_lines

Format = Literal["jsonl", "csv", "parquet"]
_FORMATS: dict[str, Format] = {".csv": "csv", ".parquet": "parquet", ".jsonl": "jsonl"}
_FORMULA = r"^(\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|[\t\r\n])"  # in their full-width forms too
_NUMBER = r"^-\d+(\.\d+)?$"
_ROW_GROUP = 1 << 16


def format_of(path: Path) -> Format:
    if path.suffix.lower() not in _FORMATS:
        raise GraphtideError(f"Cannot tell what to write to {path}. End its name with {', '.join(_FORMATS)}.")
    return _FORMATS[path.suffix.lower()]


class PredictionWriter:
    """Without an ontology, the first batch decides the columns. Parquet is whole only after `close`."""

    def __init__(self, file: BinaryIO, format: Format, ontology: Ontology | None) -> None:
        self._file = file
        self._format = format
        self._ontology = ontology
        self._has_begun = False
        self._waiting: list[pl.DataFrame] = []
        self._waiting_rows = 0
        self._parquet: pyarrow.parquet.ParquetWriter | None = None

    def write(self, predictions: pa.RecordBatch) -> None:
        is_first = not self._has_begun
        self._has_begun = True
        if self._format == "jsonl":
            self._file.write(prediction_lines(predictions).encode())
        else:
            self._ontology = self._ontology or ontology_shown_by(predictions)
            table = flat_table(predictions, self._ontology)
            if self._format == "csv":
                self._file.write(_as_csv(table, with_header=is_first).encode())
            else:
                self._waiting.append(table)
                self._waiting_rows += len(table)
                if self._waiting_rows >= _ROW_GROUP:
                    self._write_row_group()
        self._file.flush()

    def close(self) -> None:
        if not self._has_begun:
            self.write(pa.RecordBatch.from_pylist([], PREDICTIONS))
        if self._waiting:
            self._write_row_group()
        if self._parquet:
            self._parquet.close()
        self._file.flush()

    def _write_row_group(self) -> None:
        table = pl.concat(self._waiting).to_arrow()
        self._parquet = self._parquet or pyarrow.parquet.ParquetWriter(self._file, table.schema)
        self._parquet.write_table(table)
        self._waiting = []
        self._waiting_rows = 0


def _as_csv(table: pl.DataFrame, with_header: bool) -> str:
    """Text is quoted, since a spreadsheet may split it at semicolons too."""
    safe = pl.DataFrame([_as_text(cells) if cells.dtype == pl.String else cells for cells in table])
    safe.columns = _as_text(pl.Series(table.columns)).to_list()
    return safe.write_csv(
        include_header=with_header, quote_style="non_numeric", datetime_format="%Y-%m-%dT%H:%M:%S%.6fZ"
    )


def _as_text(cells: pl.Series) -> pl.Series:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    is_formula = cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER)
    return ("'" + cells).zip_with(is_formula.fill_null(False), cells).alias(cells.name)
