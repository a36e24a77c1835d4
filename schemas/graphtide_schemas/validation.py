"""What makes an event or a query acceptable. The limits sit far above real use."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtide_schemas.kinds import Kind
from graphtide_schemas.queries import Query

MAX_RECORD_BYTES = 1_000_000
MAX_PARTICIPANTS = 10_000
MAX_ATTRIBUTES = 2_000
MAX_ID_BYTES = 4_096
MAX_NAME_BYTES = 1_024
MAX_TEXT_BYTES = 65_536
MAX_VECTOR_LENGTH = 16_384
MAX_NUMBER = 1e38  # fits a 32-bit float
MAX_TOP = 10_000
EARLIEST_TIME = -62_135_596_800_000_000  # the start of the year 1
LATEST_TIME = 253_402_300_799_999_999  # the end of the year 9999

# The fewest and the most participants, by kind.
_FEWEST = np.array([1, 1, 2, 2, 1, 2, 1, 1])
_MOST = np.array([1, 1, 2, 2, 1, 2, MAX_PARTICIPANTS, 1])
_VALUES = ("number", "boolean", "text", "vector")

# Which items are faulty, and why.
Fault = tuple[np.ndarray, str]


class Sifted(NamedTuple):
    """What became of a list of records."""

    events: pa.RecordBatch  # the valid ones, in the order given
    positions: np.ndarray  # of each row, in the list
    refused: list[tuple[int, str]]  # the position of each bad one, and the reason

    def without(self, invalid: list[tuple[int, str]]) -> "Sifted":
        """Refuse some more, given by row and reason."""
        if not invalid:
            return self
        refused = self.refused + [(int(self.positions[row]), reason) for row, reason in invalid]
        kept = np.delete(np.arange(len(self.events)), [row for row, _ in invalid])
        return Sifted(self.events.take(kept), self.positions[kept], sorted(refused))


def refusals(events: pa.RecordBatch) -> list[tuple[int, str]]:
    """The invalid rows of a batch of EVENTS, in order, each with the first thing found wrong with it."""
    reasons: dict[int, str] = {}
    for faulty, reason in _row_faults(events):
        for row in faulty.nonzero()[0].tolist():
            reasons.setdefault(row, reason)
    for column, find_faults in (("participants", _participant_faults), ("attributes", _attribute_faults)):
        lists = events[column]
        items = lists.flatten()
        for faulty, reason in find_faults(items, lists) if len(items) else ():
            if faulty.any():
                _blame_rows(lists, faulty.nonzero()[0], reason, reasons)
    return sorted(reasons.items())


def size_refusal(value: bytes | None) -> str | None:
    if value is None:
        return "the value is null"
    if len(value) > MAX_RECORD_BYTES:
        return f"the record has {len(value):,} bytes, and the limit is {MAX_RECORD_BYTES:,}"
    return None


def query_refusal(query: Query) -> str | None:
    """What is wrong with a query, if anything."""
    if not 0 < len(query.query_id.encode()) <= MAX_NAME_BYTES:
        return f"query_id must have 1 to {MAX_NAME_BYTES:,} bytes"
    if not 1 <= query.top <= MAX_TOP:
        return f"top must be from 1 to {MAX_TOP:,}"
    if query.horizon is not None and not 0 < query.horizon < math.inf:
        return "the horizon must be a positive number of seconds"
    if query.time is not None and not EARLIEST_TIME <= query.time <= LATEST_TIME:
        return "the time is outside the years 1 to 9999"
    if len(query.entities) > MAX_PARTICIPANTS:
        return f"there are more than {MAX_PARTICIPANTS:,} entities"
    types, ids = (pa.array([each[part] for each in query.entities], pa.string()) for part in (0, 1))
    return next(
        (f"an entity {reason}" for faulty, reason in _entity_faults(types, ids) if faulty.any()), None
    )


def _blame_rows(lists: pa.ListArray, items: np.ndarray, reason: str, reasons: dict[int, str]) -> None:
    offsets = lists.offsets.to_numpy()
    rows, first = np.unique(np.searchsorted(offsets, items + offsets[0], "right") - 1, return_index=True)
    values = lists.flatten()
    for row, item in zip(rows.tolist(), items[first].tolist(), strict=True):
        # An attribute is known by its name, and a participant by its role.
        noun = "attribute" if values.type[0].name == "name" else "participant"
        reasons.setdefault(row, f"{noun} {values[item][0].as_py()!r:.60} {reason}")


def _row_faults(events: pa.RecordBatch) -> Iterator[Fault]:
    for name, column in zip(events.schema.names, events.columns, strict=True):
        if column.null_count and name not in ("stream", "sequence"):
            yield _is_null(column), f"{name} is missing"
    time, kind = _numbers(events["time"]), _numbers(events["kind"])
    yield (time < EARLIEST_TIME) | (time > LATEST_TIME), "the time is outside the years 1 to 9999"
    yield (kind < 0) | (kind > Kind.LABEL), "the kind is unknown"
    for name, limit in (("event_id", MAX_ID_BYTES), ("relation", MAX_NAME_BYTES), ("stream", MAX_NAME_BYTES)):
        yield _lengths(events[name]) > limit, f"{name} is longer than {limit:,} bytes"
    has_stream, has_sequence = _lengths(events["stream"]) > 0, ~_is_null(events["sequence"])
    is_complete = (has_stream == has_sequence) & (has_stream != _is_null(events["stream"]))
    yield ~is_complete, "an origin needs both a stream and a sequence"
    yield _numbers(events["sequence"]) < 0, "the sequence is negative"
    count = _lengths(events["participants"])
    yield count > MAX_PARTICIPANTS, f"there are more than {MAX_PARTICIPANTS:,} participants"
    yield count == 0, "there are no participants"
    yield count < _FEWEST.take(kind, mode="clip"), "an edge event needs a target"
    yield count > _MOST.take(kind, mode="clip"), "a node event or label names one entity, an edge event two"
    yield (
        _lengths(events["attributes"]) > MAX_ATTRIBUTES,
        f"there are more than {MAX_ATTRIBUTES:,} attributes",
    )
    if (is_label := kind == Kind.LABEL).any():
        yield from _label_faults(events, is_label)


def _label_faults(events: pa.RecordBatch, is_label: np.ndarray) -> Iterator[Fault]:
    yield is_label & (_lengths(events["relation"]) == 0), "the label names no target"
    count, values = _lengths(events["attributes"]), events["attributes"].flatten()
    unfit = _is_null(values.field("number")) & (_lengths(values.field("text")) == 0)
    has_unfit = np.bincount(np.repeat(np.arange(len(count)), count), unfit, len(count)) > 0
    yield is_label & ((count > 1) | has_unfit), "a label's value is one class or one number"


def _participant_faults(participants: pa.StructArray, _: pa.ListArray) -> Iterator[Fault]:
    role = participants.field("role")
    yield _is_null(role), "has no role"
    yield _lengths(role) > MAX_NAME_BYTES, f"has a role longer than {MAX_NAME_BYTES:,} bytes"
    yield from _entity_faults(participants.field("type"), participants.field("id"))


def _entity_faults(types: pa.StringArray, ids: pa.StringArray) -> Iterator[Fault]:
    for name, column, limit in (("id", ids, MAX_ID_BYTES), ("type", types, MAX_NAME_BYTES)):
        lengths = _lengths(column)
        yield lengths == 0, f"has an empty {name}"
        yield lengths > limit, f"has more than {limit:,} bytes in its {name}"
    # An entity's key is its type, 0x1f and its id. The bytes are scanned first, which is far quicker.
    if (np.frombuffer(types.buffers()[2] or b"", np.uint8) < 0x20).any():
        has_control = pc.match_substring_regex(types, r"[\x00-\x1f]")
        yield _numbers(has_control), "has a control character in its type"


def _attribute_faults(attributes: pa.StructArray, lists: pa.ListArray) -> Iterator[Fault]:
    names = attributes.field("name")
    yield _lengths(names) == 0, "has an empty name"
    yield _lengths(names) > MAX_NAME_BYTES, f"has a name longer than {MAX_NAME_BYTES:,} bytes"
    missing = sum(_is_null(attributes.field(name)).view(np.int8) for name in _VALUES)
    yield np.asarray(missing) != len(_VALUES) - 1, "must have exactly one value"
    yield ~(np.abs(_numbers(attributes.field("number"))) <= MAX_NUMBER), "is NaN, infinite or beyond 1e38"
    yield _lengths(attributes.field("text")) > MAX_TEXT_BYTES, f"is longer than {MAX_TEXT_BYTES:,} bytes"
    vectors = attributes.field("vector")
    if vectors.null_count < len(vectors):
        lengths = _lengths(vectors)
        yield lengths > MAX_VECTOR_LENGTH, f"has more than {MAX_VECTOR_LENGTH:,} numbers"
        unfit = ~np.isfinite(vectors.flatten().to_numpy(zero_copy_only=False))
        has_unfit = np.zeros(len(vectors), bool)
        has_unfit[np.searchsorted(lengths.cumsum(), unfit.nonzero()[0], "right")] = True
        yield has_unfit, "holds a NaN or infinite number"
    if (count := _lengths(lists)).max() > 1:
        yield _repeats(names, count), "is given twice"


def _repeats(names: pa.StringArray, count: np.ndarray) -> np.ndarray:
    codes = _numbers(names.dictionary_encode().indices)
    keys = np.repeat(np.arange(len(count), dtype=np.int64) << 32, count) | codes
    order = keys.argsort(kind="stable")
    repeated = np.zeros(len(keys), bool)
    repeated[order[1:]] = np.diff(keys[order]) == 0
    return repeated


def _is_null(column: pa.Array) -> np.ndarray:
    if column.null_count in (0, len(column)):
        return np.full(len(column), column.null_count > 0)
    return column.is_null().to_numpy(zero_copy_only=False)


def _numbers(column: pa.Array) -> np.ndarray:
    """Nulls count as zero."""
    if column.null_count:
        column = column.fill_null(pa.scalar(0).cast(column.type))
    return column.to_numpy(zero_copy_only=False)


def _lengths(column: pa.StringArray | pa.ListArray) -> np.ndarray:
    """Bytes of a string or items of a list, read off the offsets; 0 for a null."""
    if len(column) == 0:
        return np.zeros(0, np.int32)
    offsets = np.frombuffer(column.buffers()[1], np.int32, len(column) + 1, 4 * column.offset)
    lengths = offsets[1:] - offsets[:-1]
    return np.where(_is_null(column), 0, lengths) if column.null_count else lengths
