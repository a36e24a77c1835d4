"""Predictions as JSON Lines, the same from a file and from Kafka."""

import polars as pl
import pyarrow as pa

from graphtide_schemas.kinds import Kind

_KIND_NAMES = [kind.name.lower() for kind in Kind]


def prediction_lines(predictions: pa.RecordBatch) -> str:
    """A line for each row of PREDICTIONS, with the kind by name and the time in ISO 8601, UTC."""
    frame = pl.DataFrame(predictions).with_columns(
        pl.col("time").cast(pl.Datetime("us")).dt.to_string("%Y-%m-%dT%H:%M:%S%.6fZ"),
        pl.col("kind").replace_strict(range(len(Kind)), _KIND_NAMES, return_dtype=pl.String),
    )
    return frame.write_ndjson()
