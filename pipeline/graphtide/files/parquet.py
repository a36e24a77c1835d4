"""A Parquet file, or a folder of its parts, as blocks of rows."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet

from graphtide.files import limits
from graphtide.files.table import Block, FileError

BLOCK_CELLS = 1 << 21


def parquet_blocks(name: str, path: Path) -> Iterator[Block]:
    parts = _parts(path) if path.is_dir() else [path]
    packed = sum(part.stat().st_size for part in parts)
    unpacked = sum(_stated_size(name, part) for part in parts)
    limits.check_expansion(name, packed, unpacked)
    scan = pl.scan_parquet([part.absolute() for part in parts], glob=False, hive_partitioning=path.is_dir())
    passed = 0
    for frame in scan.collect_batches(chunk_size=BLOCK_CELLS // max(1, len(scan.collect_schema()))):
        # Text that repeats is stored once, so the footer does not show its size.
        unpacked += sum(map(_text_bytes, frame))
        limits.check_expansion(name, packed, unpacked)
        yield Block(frame, np.arange(passed, passed + len(frame), dtype=np.uint32) + 1, passed + len(frame))
        passed += len(frame)


def _parts(folder: Path) -> list[Path]:
    """Spark and its kind mark what is not data with a leading underscore or dot."""
    found = [
        each for each in folder.rglob("*") if each.suffix.lower() in (".parquet", ".pq") and each.is_file()
    ]
    parts = [each for each in found if all(step[0] not in "_." for step in each.relative_to(folder).parts)]
    if not parts:
        raise FileError(f"{folder} is a folder with no Parquet files. Name a file.")
    return sorted(parts)


def _stated_size(name: str, part: Path) -> int:
    """Bytes once unpacked, and one more for each value, which may take none."""
    with part.open("rb") as file:
        footer = pyarrow.parquet.read_metadata(file)
    limits.check_columns(name, footer.num_columns)
    groups = map(footer.row_group, range(footer.num_row_groups))
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    return sum(chunk.total_uncompressed_size + chunk.num_values for chunk in chunks)


def _text_bytes(cells: pl.Series) -> int:
    if cells.dtype == pl.Struct:
        return sum(map(_text_bytes, cells.struct.unnest()))
    if cells.dtype.is_nested():
        return _text_bytes(cells.explode())
    if cells.dtype in (pl.String, pl.Binary, pl.Categorical, pl.Enum):
        cells = cells if cells.dtype == pl.Binary else cells.cast(pl.String).cast(pl.Binary)
        return int(cells.bin.size().cast(pl.Int64).sum())
    return 0
