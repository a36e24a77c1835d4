"""Between EVENTS and batches whose columns mirror the three input schemas."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtide_schemas.columns import ATTRIBUTE, ENTITY, EVENTS, PARTICIPANT, lists
from graphtide_schemas.event_ids import NO_ID
from graphtide_schemas.formats import GRAPH_EVENT, INTERACTION, LABEL, Format
from graphtide_schemas.kinds import NODE, SOURCE, TARGET, Kind

_KIND_NAMES = pa.array([kind.name.lower() for kind in Kind])
_ROLES = pa.array([SOURCE, TARGET, NODE])
_SHARED = ("time", "event_id", "stream", "sequence")

# A batch, and the place of each of its rows in some larger whole.
Part = tuple[pa.RecordBatch, np.ndarray]


def to_events(schema: Format, records: pa.RecordBatch) -> pa.RecordBatch:
    columns = {name: records[name] for name in _SHARED} | _TO_EVENTS[schema](records)
    columns["event_id"] = records["event_id"].fill_null(NO_ID)
    return pa.RecordBatch.from_arrays([columns[name] for name in EVENTS.names], schema=EVENTS)


def carriers(events: pa.RecordBatch) -> np.ndarray:
    """0 for each graph event, 1 for an interaction and 2 for a label."""
    return np.maximum(events["kind"].to_numpy() - Kind.UPDATE_EDGE, 0)


def from_events(events: pa.RecordBatch) -> Iterator[tuple[Format, Part]]:
    """Split valid events by the schema that carries them."""
    carrier = carriers(events)
    for index, (schema, convert) in enumerate(_FROM_EVENTS.items()):
        if len(rows := (carrier == index).nonzero()[0]):
            part = events if len(rows) == len(events) else events.take(rows)
            columns = {name: part[name] for name in _SHARED} | convert(part)
            yield schema, (pa.RecordBatch.from_pydict(columns), rows)


def with_kind_names(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.set_column(batch.schema.get_field_index("kind"), "kind", _KIND_NAMES.take(batch["kind"]))


def kinds_named(names: pa.StringArray) -> pa.Int8Array:
    return pc.index_in(names, _KIND_NAMES).cast(pa.int8())


def in_order(parts: Iterable[Part], schema: pa.Schema) -> Part:
    """Join batches, with the rows in the order of their places."""
    parts = list(parts) or [(pa.RecordBatch.from_pylist([], schema), np.zeros(0, np.int64))]
    if len(parts) == 1:
        return parts[0]
    places = np.concatenate([places for _, places in parts])
    order = places.argsort()
    return pa.concat_batches([batch for batch, _ in parts]).take(order), places[order]


def _participants(roles: np.ndarray, entities: pa.StructArray) -> pa.StructArray:
    return pa.StructArray.from_arrays([_ROLES.take(roles), *entities.flatten()], fields=list(PARTICIPANT))


def _entities(participants: pa.ListArray, index: int) -> pa.StructArray:
    """Each row's participant at `index`, or null."""
    offsets = participants.offsets.to_numpy()
    absent = offsets[:-1] + index >= offsets[1:]
    _, *columns = participants.values.take(pa.array(offsets[:-1] + index, mask=absent)).flatten()
    return pa.StructArray.from_arrays(columns, fields=list(ENTITY), mask=pa.array(absent))


def _without_missing(attributes: pa.ListArray) -> pa.ListArray:
    items = attributes.flatten()
    _, *values = items.flatten()
    if any(value.null_count == 0 for value in values):
        return attributes
    present = np.logical_or.reduce([value.is_valid().to_numpy(zero_copy_only=False) for value in values])
    rows = pc.list_parent_indices(attributes).to_numpy()
    return lists(np.bincount(rows[present], minlength=len(attributes)), items.filter(present))


def _constant(value: object, dtype: type, count: int) -> pa.Array:
    return pa.array(np.full(count, value, dtype))


def _read_graph_events(records: pa.RecordBatch) -> dict[str, pa.Array]:
    count = len(records)
    is_edge = records["target"].is_valid().to_numpy(zero_copy_only=False)
    rows, ends = np.column_stack([np.ones(count, bool), is_edge]).nonzero()
    entities = pa.concat_arrays([records[end].cast(ENTITY) for end in ("source", "target")]).take(
        rows + count * ends
    )
    return {
        "kind": kinds_named(records["kind"]),
        "relation": records["relation"],
        "participants": lists(1 + is_edge, _participants(np.where(is_edge[rows], ends, 2), entities)),
        "attributes": _without_missing(records["attributes"]),
        "start": records["start"],
    }


def _write_graph_events(events: pa.RecordBatch) -> dict[str, pa.Array]:
    return {
        "source": _entities(events["participants"], 0),
        "target": _entities(events["participants"], 1),
        "kind": _KIND_NAMES.take(events["kind"]),
        **{name: events[name] for name in ("relation", "attributes", "start")},
    }


def _read_interactions(records: pa.RecordBatch) -> dict[str, pa.Array]:
    return {
        "kind": _constant(Kind.INTERACTION, np.int8, len(records)),
        "relation": records["type"],
        "participants": records["participants"],
        "attributes": _without_missing(records["attributes"]),
        "start": _constant(False, bool, len(records)),
    }


def _write_interactions(events: pa.RecordBatch) -> dict[str, pa.Array]:
    return {"type": events["relation"], **{name: events[name] for name in ("participants", "attributes")}}


def _read_labels(records: pa.RecordBatch) -> dict[str, pa.Array]:
    count = len(records)
    ones = np.ones(count, np.int32)
    given = {"name": pa.repeat("value", count), "number": records["number"], "text": records["text"]}
    columns = [given.get(field.name, pa.nulls(count, field.type)) for field in ATTRIBUTE]
    values = pa.StructArray.from_arrays(columns, fields=list(ATTRIBUTE))
    return {
        "kind": _constant(Kind.LABEL, np.int8, count),
        "relation": records["target"],
        "participants": lists(ones, _participants(2 * ones, records["entity"])),
        "attributes": _without_missing(lists(ones, values)),
        "start": _constant(False, bool, count),
    }


def _write_labels(events: pa.RecordBatch) -> dict[str, pa.Array]:
    offsets = events["attributes"].offsets.to_numpy()
    values = events["attributes"].values.take(pa.array(offsets[:-1], mask=offsets[:-1] == offsets[1:]))
    return {
        "entity": _entities(events["participants"], 0),
        "target": events["relation"],
        **{name: pc.struct_field(values, name) for name in ("text", "number")},
    }


_Conversions = dict[Format, Callable[[pa.RecordBatch], dict[str, pa.Array]]]
_TO_EVENTS: _Conversions = {
    GRAPH_EVENT: _read_graph_events,
    INTERACTION: _read_interactions,
    LABEL: _read_labels,
}
# In the order of their kinds.
_FROM_EVENTS: _Conversions = {
    GRAPH_EVENT: _write_graph_events,
    INTERACTION: _write_interactions,
    LABEL: _write_labels,
}
