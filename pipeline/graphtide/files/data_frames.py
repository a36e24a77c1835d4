"""A frame of pandas, polars or Arrow, as polars."""

from typing import Any

import polars as pl
import pyarrow as pa

from graphtide.files.table import FileError

_UNCONVERTIBLE = (TypeError, ValueError, OverflowError, pa.ArrowException)


def is_pandas(source: Any) -> bool:
    """Without importing pandas, which is optional."""
    return any(each.__module__.partition(".")[0] == "pandas" for each in type(source).__mro__)


def as_polars(source: Any) -> pl.DataFrame:
    if getattr(source, "ndim", 2) != 2 or isinstance(source, pl.Series):
        raise FileError("Expected a frame with a row for each event, not one column or row.")
    try:
        if is_pandas(source):
            return _from_pandas(source)
        return source.collect() if isinstance(source, pl.LazyFrame) else pl.DataFrame(source)
    except _UNCONVERTIBLE as error:
        raise FileError(f"The frame cannot be read: {error}") from None


def _from_pandas(frame: Any) -> pl.DataFrame:
    """A level of the index is a column too, if it has a name of its own or holds times."""
    columns = [(str(name), cells) for name, cells in frame.items()]
    for level in reversed(range(frame.index.nlevels)):
        cells = frame.index.get_level_values(level)
        name = cells.name or ("time" if cells.dtype.kind == "M" else None)
        if name is not None and name not in frame.columns:
            columns.insert(0, (str(name), cells.to_series()))
    return pl.DataFrame([_from_series(cells).alias(name) for name, cells in columns])


def _from_series(cells: Any) -> pl.Series:
    """What has no Arrow type, such as numbers mixed with words, becomes text."""
    if cells.dtype.name.startswith("period"):
        cells = cells.dt.to_timestamp()
    if not getattr(cells.dtype, "categories", cells).dtype.name.startswith("interval"):
        try:
            return pl.Series(pa.array(cells, from_pandas=True))
        except _UNCONVERTIBLE:
            pass
    return pl.Series(
        pa.array(cells.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)
    )
