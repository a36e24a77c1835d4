"""Predictions as JSON Lines, the same from a file and from Kafka."""

import polars as pl
import pyarrow as pa

from graphtide_schemas.event_columns import with_kind_names


def prediction_lines(predictions: pa.RecordBatch) -> str:
    """A line for each row of PREDICTIONS, with the kind by name and the time in ISO 8601, UTC."""
    frame = pl.DataFrame(with_kind_names(predictions)).with_columns(
        pl.col("time").cast(pl.Datetime("us")).dt.to_string("%Y-%m-%dT%H:%M:%S%.6fZ"),
    )
    return frame.write_ndjson()
