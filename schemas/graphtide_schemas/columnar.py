"""Between many Avro bodies and one Arrow batch with the same fields, through pyruhvro. Enums are strings.

It reads each body from its own buffer, so a damaged one cannot shift its neighbours. It checks neither that
text is UTF-8 nor that a body ends where its record does, so both are checked here.
"""

import json
import os
from collections.abc import Iterator
from functools import cache

import pyarrow as pa
import pyruhvro

from graphtide_schemas.formats import BadRecord, Format

# Appended to each body, and read back as one more field only if the record ended exactly there.
_END = b"\x10\x7fend\x01of\x02"
_END_TEXT = pa.scalar(_END[1:].decode())


def read_columns(
    schema: Format, values: list[bytes], skip: int, writer: Format
) -> tuple[pa.RecordBatch, dict[int, str]]:
    """The readable values as rows, and why each other one is not, by its position.

    A value's body starts after `skip` bytes, and `writer` wrote it.
    """
    faults: dict[int, str] = {}
    if writer.canonical == schema.canonical:
        bodies = [value[skip:] + _END for value in values]
    else:
        bodies = list(_resolved(schema, values, skip, writer, faults))
    batches = list(_read_halving(schema, bodies, 0, faults)) or [_read(schema, [])]
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches), faults


def write_columns(schema: Format, records: pa.RecordBatch, header: bytes) -> list[bytes]:
    if len(records) == 0:
        return []
    if _threads_owner() != os.getpid():
        return [header + schema.write(fields) for fields in records.to_pylist()]
    (bodies,) = pyruhvro.serialize_record_batch(records, schema.canonical, 1)
    return [header + body for body in bodies.to_numpy(zero_copy_only=False).tolist()]


@cache
def _threads_owner() -> int:
    """The first process to write. pyruhvro starts threads then, and after a fork waits for them for ever."""
    return os.getpid()


def _resolved(
    schema: Format, values: list[bytes], skip: int, writer: Format, faults: dict[int, str]
) -> Iterator[bytes]:
    """Only fastavro resolves one schema to another. An empty body keeps a failure's place."""
    for position, value in enumerate(values):
        try:
            yield schema.write(schema.read(value[skip:], writer)) + _END
        except BadRecord as error:
            faults[position] = str(error)
            yield b""


def _read_halving(
    schema: Format, bodies: list[bytes], first: int, faults: dict[int, str]
) -> Iterator[pa.RecordBatch]:
    """One bad body fails a whole call, so halve until it stands alone."""
    try:
        yield _read(schema, bodies)
    except ValueError as error:
        if len(bodies) == 1:
            faults.setdefault(first, f"not a valid {schema.name}: {error!s:.200}")
            return
        half = len(bodies) // 2
        yield from _read_halving(schema, bodies[:half], first, faults)
        yield from _read_halving(schema, bodies[half:], first + half, faults)


def _read(schema: Format, bodies: list[bytes]) -> pa.RecordBatch:
    records = pyruhvro.deserialize_array(bodies, _with_end(schema))
    if not records["end"].equals(pa.repeat(_END_TEXT, len(records))):
        raise ValueError("it is cut short or has bytes left over")
    try:
        records.validate(full=True)
    except pa.ArrowInvalid:
        raise ValueError("it holds text that is not UTF-8") from None
    return records


@cache
def _with_end(schema: Format) -> str:
    record = json.loads(schema.canonical)
    record["fields"].append({"name": "end", "type": "string"})
    return json.dumps(record)
