"""Between Kafka values and records: one typed record at a time, or a whole batch as columns."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtide_schemas.cases import Alert
from graphtide_schemas.columnar import read_columns, write_columns
from graphtide_schemas.columns import EVENTS, PREDICTIONS
from graphtide_schemas.event_columns import (
    Part,
    from_events,
    in_order,
    kinds_named,
    to_events,
    with_kind_names,
)
from graphtide_schemas.event_ids import Fetched, with_event_ids
from graphtide_schemas.event_rows import EventRows
from graphtide_schemas.fields import Record, from_fields, read_alert, to_body
from graphtide_schemas.formats import (
    ALERT,
    ANSWER,
    GRAPH_EVENT,
    INTERACTION,
    LABEL,
    PREDICTION,
    SINGLE_OBJECT,
    BadRecord,
    Format,
    Framing,
    header_of,
    reader_for,
)
from graphtide_schemas.queries import Query
from graphtide_schemas.records import Event
from graphtide_schemas.validation import (
    EARLIEST_TIME,
    LATEST_TIME,
    MAX_RECORD_BYTES,
    Sifted,
    query_refusal,
    refusals,
    size_refusal,
)

Values = Sequence[bytes | None]

_KEY_SEPARATOR = pa.scalar("\x1f")
_MOST_SEVERITY = 100


def encode(record: Record, framing: Framing = SINGLE_OBJECT) -> bytes:
    schema, body = to_body(record)
    return framing.header(schema) + body


def decode(value: bytes | None, framing: Framing = SINGLE_OBJECT) -> Record:
    if value is None:
        raise BadRecord(size_refusal(value))
    header = header_of(value)
    writer = framing.writer(header)
    schema = reader_for(writer)
    return from_fields(schema, schema.read(value[len(header) :], writer))


def decode_query(value: bytes | None, framing: Framing = SINGLE_OBJECT) -> Query:
    """A valid query, or BadRecord with the reason to refuse it."""
    if reason := size_refusal(value):
        raise BadRecord(reason)
    query = decode(value, framing)
    if not isinstance(query, Query):
        raise BadRecord(f"expected a Query, not {type(query).__name__}")
    if reason := query_refusal(query):
        raise BadRecord(reason)
    return query


def decode_events(values: Values, fetched: Fetched | None = None, framing: Framing = SINGLE_OBJECT) -> Sifted:
    """Graph events, interactions and labels as valid EVENTS with ids. A bad value affects no other."""
    refused: dict[int, str] = {}
    parts = _read_parts(values, (GRAPH_EVENT, INTERACTION, LABEL), framing, refused, MAX_RECORD_BYTES)
    events, places = in_order(((to_events(schema, batch), rows) for schema, (batch, rows) in parts), EVENTS)
    if fetched is not None:
        fetched = fetched._replace(offsets=np.asarray(fetched.offsets)[places])
    events = with_event_ids(events, fetched)
    return Sifted(events, places, sorted(refused.items())).without(refusals(events))


def decode_predictions(values: Values, framing: Framing = SINGLE_OBJECT) -> Sifted:
    """Values from the predictions topic as PREDICTIONS. The answers among them are passed over."""
    refused: dict[int, str] = {}
    parts = [
        (_as_predictions(batch), rows)
        for schema, (batch, rows) in _read_parts(values, (PREDICTION, ANSWER), framing, refused)
        if schema is PREDICTION
    ]
    return Sifted(*in_order(parts, PREDICTIONS), sorted(refused.items()))


def decode_alerts(
    values: Values, framing: Framing = SINGLE_OBJECT
) -> tuple[dict[int, Alert], dict[int, str]]:
    """By position: the alerts, and why each other value is none."""
    alerts: dict[int, Alert] = {}
    refused: dict[int, str] = {}
    for _, (batch, rows) in _read_parts(values, (ALERT,), framing, refused):
        for row, fields in zip(rows.tolist(), batch.drop_columns("end").to_pylist(), strict=True):
            if EARLIEST_TIME <= fields["time"] <= LATEST_TIME and abs(fields["severity"]) <= _MOST_SEVERITY:
                alerts[row] = read_alert(fields)
            else:
                refused[row] = "its time or severity is out of range"
    return alerts, refused


def encode_events(events: pa.RecordBatch, framing: Framing = SINGLE_OBJECT) -> list[bytes]:
    """A value for each row of EVENTS."""
    values = np.empty(len(events), object)
    for schema, (records, rows) in from_events(events):
        values[rows] = np.array(write_columns(schema, records, framing.header(schema)), object)
    return values.tolist()


def encode_predictions(predictions: pa.RecordBatch, framing: Framing = SINGLE_OBJECT) -> list[bytes]:
    """A value for each row of PREDICTIONS."""
    return write_columns(PREDICTION, with_kind_names(predictions), framing.header(PREDICTION))


def prediction_keys(predictions: pa.RecordBatch) -> list[bytes]:
    """The Kafka key of each row of PREDICTIONS: its anchor's type, the byte 0x1f, and its id."""
    entities = predictions["entities"]
    _, types, ids = entities.values.take(entities.offsets[:-1]).flatten()
    keys = pc.binary_join_element_wise(types, ids, _KEY_SEPARATOR)
    return keys.view(pa.binary()).to_numpy(zero_copy_only=False).tolist()


def to_batch(records: Iterable[Event]) -> pa.RecordBatch:
    """Typed records as EVENTS. Raises BadRecord if one is invalid."""
    rows = EventRows()
    for record in records:
        rows.append(record)
    events, _, refused = rows.finish()
    if refused:
        raise BadRecord("record {}: {}".format(*refused[0]))
    return with_event_ids(events)


def _as_predictions(records: pa.RecordBatch) -> pa.RecordBatch:
    columns = [kinds_named(records[name]) if name == "kind" else records[name] for name in PREDICTIONS.names]
    return pa.RecordBatch.from_arrays(columns, schema=PREDICTIONS)


def _read_parts(
    values: Values,
    expected: tuple[Format, ...],
    framing: Framing,
    refused: dict[int, str],
    limit: int = 2**31,
) -> Iterator[tuple[Format, Part]]:
    """A batch for each header among the values. Adds the unreadable ones to `refused`."""
    groups: dict[bytes, list[int]] = defaultdict(list)
    for position, value in enumerate(values):
        if value is None or len(value) > limit:
            refused[position] = str(size_refusal(value))
        else:
            groups[header_of(value)].append(position)
    for header, positions in groups.items():
        try:
            writer = framing.writer(header)
            schema = reader_for(writer)
            if schema not in expected:
                raise BadRecord(f"a {schema.name} does not belong on this topic")
        except BadRecord as error:
            refused.update(dict.fromkeys(positions, str(error)))
            continue
        alike = [values[position] or b"" for position in positions]
        records, faults = read_columns(schema, alike, len(header), writer)
        refused.update((positions[index], reason) for index, reason in faults.items())
        yield schema, (records, np.delete(positions, list(faults)) if faults else np.array(positions))
