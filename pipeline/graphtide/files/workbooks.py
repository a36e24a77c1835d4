"""An Excel sheet as delimited text, so that titles and headers are found as in any other file."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import openpyxl

from graphtide.files import limits
from graphtide.files.table import FileError, either
from graphtide.files.text import BLOCK_BYTES

FREE_BYTES = 1 << 24  # less than for text, since XML is far slower to read
LAST_ROW = 1 << 20


def sheet_text(name: str, file: IO[bytes], sheet: str | None) -> Iterator[bytes]:
    """Comma-separated UTF-8, in blocks."""
    parts = zipfile.ZipFile(file).infolist()
    packed = sum(part.compress_size for part in parts)
    limits.check_expansion(name, packed, sum(part.file_size for part in parts), FREE_BYTES)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    total = 0
    for row in _rows(name, file, sheet):
        total += writer.writerow(row) if row else text.write("\n")
        if text.tell() > BLOCK_BYTES:
            limits.check_expansion(name, packed, total)
            yield text.getvalue().encode()
            text.seek(0)
            text.truncate()
    yield text.getvalue().encode()


def _holds_table(sheet: Any) -> bool:
    """Unlike a sheet of notes."""
    rows = sheet.iter_rows(max_row=100, values_only=True)
    return sum(len(row) - row.count(None) > 1 for row in rows) > 1


def _rows(name: str, file: IO[bytes], sheet: str | None) -> Iterator[tuple[object, ...]]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        for each in book.worksheets:
            each.reset_dimensions()  # some programs write a wrong size, which would cut rows off
        filled = {each.title: each for each in book.worksheets if any(each.iter_rows(max_row=100))}
        tables = {title: each for title, each in filled.items() if _holds_table(each)}
        filled = tables if tables and not sheet else filled
        if sheet not in filled and (sheet or len(filled) > 1):
            choices = either("sheet", filled)
            raise FileError(f"{name}: which sheet holds the rows? Give {choices}.")
        width = 0
        for number, row in enumerate(filled[sheet or next(iter(filled))].values if filled else ()):
            limits.check_columns(name, len(row))
            if number >= LAST_ROW:
                raise FileError(f"{name} has more than {LAST_ROW:,} rows, which no sheet can.")
            if any(cell is not None for cell in row):
                width = max(width, len(row))
                yield (*row, *[None] * (width - len(row)))
            else:
                yield ()
    except (LookupError, ValueError, TypeError, SyntaxError) as error:
        raise FileError(f"{name} is not an Excel workbook that can be read ({error}).") from None
