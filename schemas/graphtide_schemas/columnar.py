"""Between Avro bodies and Arrow batches with the same fields. An enum is its index."""

import json
from functools import cache
from typing import Any

import pyarrow as pa

from graphtide_schemas.formats import BadRecord, Format

_PRIMITIVES = {
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
}


@cache
def arrow_schema(schema: Format) -> pa.Schema:
    return pa.schema(_arrow_type(json.loads(schema.canonical), dict(_PRIMITIVES)))


def _arrow_type(node: Any, named: dict[str, pa.DataType]) -> pa.DataType:
    if isinstance(node, str):
        return named[node]
    if isinstance(node, list):
        return _arrow_type(node[1], named)
    if node["type"] == "array":
        return pa.list_(_arrow_type(node["items"], named))
    if node["type"] == "enum":
        return pa.int32()
    named[node["name"]] = pa.struct([(f["name"], _arrow_type(f["type"], named)) for f in node["fields"]])
    return named[node["name"]]


@cache
def _indexed(schema: Format) -> Format:
    return Format(
        json.dumps(json.loads(schema.canonical, object_hook=lambda n: "int" if "symbols" in n else n))
    )


def read_columns(schema: Format, bodies: list[bytes]) -> tuple[pa.RecordBatch, dict[int, str]]:
    """The readable bodies as rows, and why each other one is not, by its position."""
    rows, faults = [], {}
    plain = _indexed(schema)
    for position, body in enumerate(bodies):
        try:
            rows.append(plain.read(body, plain))
        except BadRecord as error:
            faults[position] = str(error)
    return pa.RecordBatch.from_pylist(rows, arrow_schema(schema)), faults


def write_columns(schema: Format, records: pa.RecordBatch, header: bytes) -> list[bytes]:
    plain = _indexed(schema)
    return [header + plain.write(row) for row in records.to_pylist()]
