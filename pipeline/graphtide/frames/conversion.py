"""From the user's own kind of frame to events, and from predictions back to that kind."""

import logging
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from graphtide.config.ontology import Columns, Ontology
from graphtide.files import EventFile, FileError, read_events
from graphtide.files.data_frames import as_polars, is_pandas
from graphtide.files.formats import Source, open_table

log = logging.getLogger(__name__)


def noted_events(
    frame: Source, ontology: Ontology | None, labels: Source | None, **options: Any
) -> EventFile:
    """As `read_events`, and logs what was assumed or left out."""
    events = read_events(frame, ontology, labels, **options)
    for note in events.notes:
        log.warning(note)
    return events


def has_column(frame: Source, name: str, columns: Columns | None = None) -> bool:
    if isinstance(frame, str | PathLike):
        return open_table(frame, columns, [name]).find([name]) is not None
    if isinstance(frame, pl.LazyFrame):
        return name in frame.collect_schema()
    return name in (frame.columns if is_pandas(frame) else as_polars(frame).columns)


def names_column(labels: Any, frame: Source) -> bool:
    """Whether `labels` names a column, and not a file."""
    if not isinstance(labels, str):
        return False
    is_in_frame = not isinstance(frame, str | PathLike) and has_column(frame, labels)
    return is_in_frame or not (Path(labels).suffix or Path(labels).exists())


def is_one_for_each_row(labels: Any) -> bool:
    is_pandas_series = is_pandas(labels) and labels.ndim == 1
    return is_pandas_series or isinstance(
        labels, list | tuple | np.ndarray | pl.Series | pa.Array | pa.ChunkedArray
    )


def with_column(frame: Source, name: str, cells: Any) -> Source:
    """A pandas series is aligned by its index."""
    if isinstance(frame, str | PathLike):
        raise FileError("Labels for each row need a frame. For a file, name their column or their file.")
    frame = frame if is_pandas(frame) else as_polars(frame)
    if len(cells) != len(frame):
        raise FileError(f"There are {len(cells):,} labels for {len(frame):,} rows.")
    if not is_pandas(frame):
        return frame.with_columns(pl.Series(cells, strict=False).alias(name))
    if not is_pandas(cells):
        return frame.assign(**{name: np.asarray(cells)})
    if not cells.index.equals(frame.index) and not (
        cells.index.is_unique and frame.index.isin(cells.index).all()
    ):
        raise FileError(
            "The labels' index is not the frame's. To pair them by position, give labels.to_numpy()."
        )
    return frame.assign(**{name: cells})


def like(frame: Source, table: pl.DataFrame, events: EventFile) -> Any:
    """`table`, which has a row for each event in time order, in the kind and the order of `frame`.

    A row of the frame that gave no event, such as an empty one, gets nulls. A path gives polars.
    """
    if isinstance(frame, str | PathLike):
        return table[np.argsort(events.lines, kind="stable")]
    length = len(frame) if is_pandas(frame) else len(as_polars(frame))
    places = pl.repeat(None, length, dtype=pl.Int64, eager=True).scatter(
        events.lines - 1, np.arange(len(table))
    )
    table = table.select(pl.all().gather(places))
    if is_pandas(frame):
        return table.to_pandas().set_axis(frame.index)
    return table.to_arrow() if isinstance(frame, pa.Table | pa.RecordBatch) else table
