"""Reads back the JSON Lines that `graphtide score` and `graphtide subscribe` write."""

from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.json

from graphtide_schemas.columns import PREDICTIONS
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.event_columns import kinds_named

_BLOCK_BYTES = 16 << 20  # a line must fit
_AS_WRITTEN = {"time": pa.timestamp("us", "UTC"), "kind": pa.string()}
_SCHEMA = pa.schema([(field.name, _AS_WRITTEN.get(field.name, field.type)) for field in PREDICTIONS])
_NEEDED = ("event_id", "time", "kind", "relation", "entities", "anomaly", "reasons", "beliefs", "flags")


def read_predictions(file: BinaryIO, name: str) -> Iterator[pa.RecordBatch]:
    """As batches of PREDICTIONS."""
    reading = pyarrow.json.ReadOptions(block_size=_BLOCK_BYTES)
    parsing = pyarrow.json.ParseOptions(explicit_schema=_SCHEMA, unexpected_field_behavior="ignore")
    try:
        for lines in pyarrow.json.open_json(file, reading, parsing):
            yield _as_predictions(lines)
    except pa.ArrowInvalid as error:
        raise GraphtideError(
            f"{name} does not hold predictions as JSON Lines: {error!s:.200}\n"
            "Make them with: graphtide score EVENTS --model MODEL --out scores.jsonl"
        ) from None


def _as_predictions(lines: pa.RecordBatch) -> pa.RecordBatch:
    columns = {name: lines[name] for name in PREDICTIONS.names}
    columns |= {"time": lines["time"].cast(pa.int64()), "kind": kinds_named(lines["kind"])}
    columns["about"] = lines["about"].fill_null(0)
    for name in _NEEDED:
        if columns[name].null_count:
            raise pa.ArrowInvalid(f"a line has no valid {name}")
    parties = lines["entities"]
    about = columns["about"].to_numpy()
    has_subject = (about >= 0) & (about < parties.value_lengths().to_numpy())
    if not has_subject.all() or any(each.null_count for each in parties.flatten().flatten()):
        raise pa.ArrowInvalid("a line has no valid entities")
    return pa.record_batch(columns, PREDICTIONS)
