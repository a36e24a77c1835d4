"""Gives a file's rows ids and a stream that stay the same when it grows, or when columns are ignored."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.compiled.hashing import combined, event_hashes, hashes
from graphtide.files import values
from graphtide.files.rows import Rows, arrow
from graphtide.files.table import FileError, Table
from graphtide_schemas.streams import FILE_ROW_BITS, FileStream, file_stream

_BLOCK = 1 << 16


def identified(rows: Rows, places: np.ndarray, details: Sequence[np.ndarray], beside: str = "") -> Rows:
    """`rows` with their stream, sequences and ids.

    `places` has each row's position in its file, and `details` the hashes of whatever else its line says.
    Labels name the stream of the events that they travel `beside`.
    """
    content = combined([_event_hashes(rows), *details])
    head = content[places.argmin()]
    events = file_stream(beside)
    digest = f"{events.digest}~{rows.digest()[:8]}" if events else rows.digest()
    ids = _ids(combined([np.full(len(rows), head), content]), places)
    if not isinstance(rows.event_ids, str):
        ids = pc.if_else(pc.equal(rows.event_ids, ""), ids, rows.event_ids.cast(ids.type))
    return replace(
        rows,
        stream=FileStream(f"{head:016x}"[:12], digest).name(events),
        sequences=np.arange(len(rows)) << FILE_ROW_BITS | places,
        event_ids=ids,
    )


def first_copies(rows: Rows) -> np.ndarray:
    """The rows that do not repeat an earlier one's id with the same time, kind and participants."""
    assert not isinstance(rows.event_ids, str)
    ids = np.concatenate([hashes(rows.event_ids.take(block).cast(pa.string())) for block in _blocks(rows)])
    if pl.Series(ids).n_unique() == len(rows):
        return np.arange(len(rows))
    return pl.Series(combined([ids, _event_hashes(rows)])).is_first_distinct().arg_true().to_numpy()


def cell_hashes(table: Table, column: str, decimal: str | None) -> np.ndarray:
    """Of each cell's number or else its text, so that neither the file's format nor later rows matter."""
    cells = table.frame[column]
    if cells.dtype.is_nested():
        return hashes(arrow(cells.to_frame().select(pl.struct(pl.all()).struct.json_encode()).to_series()))
    if cells.dtype == pl.Binary:
        return hashes(arrow(cells.bin.encode("hex")))
    text = cells if cells.dtype == pl.String else cells.cast(pl.String, strict=False)
    try:
        numbers = values.as_numbers(table, column, decimal).fill_nan(None)
    except FileError:  # an ignored column need not say which decimal mark it has
        numbers = values.as_numbers(table, column, ".").fill_nan(None)
    # Past this size, different whole numbers become one float.
    is_number = (numbers.abs() < values.LARGEST_WHOLE_FLOAT).fill_null(False).to_numpy()
    if is_number.all():
        return hashes(arrow(numbers))
    return np.where(is_number, hashes(arrow(numbers)), hashes(arrow(values.present(text))))


def _event_hashes(rows: Rows) -> np.ndarray:
    bare = replace(rows, attributes=[])
    return np.concatenate([event_hashes(bare.take(block)) for block in _blocks(rows)])


def _blocks(rows: Rows) -> list[np.ndarray]:
    return np.array_split(np.arange(len(rows)), len(rows) // _BLOCK + 1)


def _ids(content: np.ndarray, places: np.ndarray) -> pa.Array:
    """Such as 5f0c9a41d27be863:17, for the row at position 17. A plain string array holds only 2 GB."""
    digits = content.astype(">u8").tobytes().hex().encode()
    texts = pa.Array.from_buffers(pa.binary(16), len(content), [None, pa.py_buffer(digits)])
    parts = [each.cast(pa.large_string()) for each in (texts, pa.array(places), pa.scalar(":"))]
    return pc.binary_join_element_wise(*parts)
