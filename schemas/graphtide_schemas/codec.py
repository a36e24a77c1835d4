"""Between Kafka values and records: one typed record at a time, or a whole batch as columns."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphtide_schemas.columnar import read_columns, write_columns
from graphtide_schemas.event_columns import Part, from_events, in_order, to_events
from graphtide_schemas.event_ids import Fetched, with_event_ids
from graphtide_schemas.fields import Record, from_fields, to_fields
from graphtide_schemas.formats import (
    GRAPH_EVENT,
    INTERACTION,
    LABEL,
    PREDICTION,
    SINGLE_OBJECT,
    BadRecord,
    Framing,
    header_of,
    reader_for,
)
from graphtide_schemas.queries import Query
from graphtide_schemas.records import Event
from graphtide_schemas.validation import MAX_RECORD_BYTES, query_refusal, refusals


class Decoded(NamedTuple):
    events: pa.RecordBatch  # EVENTS: the valid values, in the order given
    positions: np.ndarray  # of each row, among the values
    refused: list[tuple[int, str]]  # the position of every other value, and the reason


def encode(record: Record, framing: Framing = SINGLE_OBJECT) -> bytes:
    try:
        schema, fields = to_fields(record)
        body = schema.write(fields)
    except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
        raise BadRecord(f"cannot encode {record!r:.300}: {error!s:.300}") from None
    return framing.header(schema) + body


def decode(value: bytes | None, framing: Framing = SINGLE_OBJECT) -> Record:
    if value is None:
        raise BadRecord("the value is null")
    header = header_of(value)
    writer = framing.writer(header)
    schema = reader_for(writer)
    try:
        return from_fields(schema, schema.read(value[len(header) :], writer))
    except OverflowError:
        raise BadRecord("the time is outside the years 1 to 9999") from None


def decode_query(value: bytes | None, framing: Framing = SINGLE_OBJECT) -> Query:
    """A valid query, or BadRecord with the reason to refuse it."""
    if reason := _size_refusal(value):
        raise BadRecord(reason)
    query = decode(value, framing)
    if not isinstance(query, Query):
        raise BadRecord(f"expected a Query, not {type(query).__name__}")
    if reason := query_refusal(query):
        raise BadRecord(reason)
    return query


def decode_events(
    values: Sequence[bytes | None], fetched: Fetched | None = None, framing: Framing = SINGLE_OBJECT
) -> Decoded:
    """Decode and validate graph events, interactions and labels. A bad value affects no other."""
    refused: dict[int, str] = {}
    parts = []
    for header, positions in _by_header(values, refused).items():
        bodies = [values[position][len(header) :] for position in positions]  # type: ignore[index]
        try:
            parts.append(_decode_alike(header, bodies, positions, framing, refused))
        except BadRecord as error:
            refused.update(dict.fromkeys(positions, str(error)))
    events, places = in_order(parts)
    if fetched is not None:
        fetched = fetched._replace(offsets=np.asarray(fetched.offsets)[places])
    events = with_event_ids(events, fetched)
    if invalid := refusals(events):
        refused.update((int(places[row]), reason) for row, reason in invalid)
        valid = np.delete(np.arange(len(events)), [row for row, _ in invalid])
        events, places = events.take(valid), places[valid]
    return Decoded(events, places, sorted(refused.items()))


def encode_events(events: pa.RecordBatch, framing: Framing = SINGLE_OBJECT) -> list[bytes]:
    """A value for each row of EVENTS."""
    values = np.empty(len(events), object)
    for schema, (records, rows) in from_events(events):
        values[rows] = write_columns(schema, records, framing.header(schema))
    return values.tolist()


def encode_predictions(predictions: pa.RecordBatch, framing: Framing = SINGLE_OBJECT) -> list[bytes]:
    """A value for each row of PREDICTIONS."""
    return write_columns(PREDICTION, predictions, framing.header(PREDICTION))


def to_batch(records: Iterable[Event]) -> pa.RecordBatch:
    """Typed records as EVENTS. Raises BadRecord if one is invalid."""
    events, _, refused = decode_events([encode(record) for record in records])
    if refused:
        raise BadRecord("record {}: {}".format(*refused[0]))
    return events


def _size_refusal(value: bytes | None) -> str | None:
    if value is None:
        return "the value is null"
    if len(value) > MAX_RECORD_BYTES:
        return f"the record has {len(value):,} bytes, and the limit is {MAX_RECORD_BYTES:,}"
    return None


def _by_header(values: Sequence[bytes | None], refused: dict[int, str]) -> dict[bytes, list[int]]:
    positions = defaultdict(list)
    for position, value in enumerate(values):
        if reason := _size_refusal(value):
            refused[position] = reason
        elif value is not None:
            positions[header_of(value)].append(position)
    return positions


def _decode_alike(
    header: bytes, bodies: list[bytes], positions: list[int], framing: Framing, refused: dict[int, str]
) -> Part:
    writer = framing.writer(header)
    schema = reader_for(writer)
    if schema not in (GRAPH_EVENT, INTERACTION, LABEL):
        raise BadRecord(f"expected a graph event, an interaction or a label, not {schema.name}")
    records, faults = read_columns(schema, bodies)
    refused.update((positions[index], reason) for index, reason in faults.items())
    return to_events(schema, records), np.delete(np.array(positions), list(faults))
