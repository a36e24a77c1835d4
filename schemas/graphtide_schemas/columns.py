"""The Arrow batches that pass between stages, so that no stage makes an object for each event."""

from typing import Protocol

import numpy as np
import pyarrow as pa

ENTITY = pa.struct([("type", pa.string()), ("id", pa.string())])
PARTICIPANT = pa.struct([("role", pa.string()), *ENTITY])

# Exactly one of the four values is set.
ATTRIBUTE = pa.struct(
    [
        ("name", pa.string()),
        ("number", pa.float64()),
        ("boolean", pa.bool_()),
        ("text", pa.string()),
        ("vector", pa.list_(pa.float32())),
    ]
)

# Graph events, interactions and labels. Only `stream` and `sequence` are ever null.
EVENTS = pa.schema(
    [
        ("kind", pa.int8()),  # a Kind
        ("time", pa.int64()),  # microseconds since 1970, UTC
        ("event_id", pa.string()),
        ("relation", pa.string()),  # an edge's relation, an interaction's type, a label's target, or ""
        ("participants", pa.list_(PARTICIPANT)),  # the anchor first; an edge has its source, then its target
        ("attributes", pa.list_(ATTRIBUTE)),  # a label has one, named "value", or none to withdraw it
        ("start", pa.bool_()),  # part of the start graph
        ("stream", pa.string()),
        ("sequence", pa.int64()),
    ]
)

PARTNER = pa.struct([*ENTITY, ("probability", pa.float32())])

# Seconds from the event to its anchor's next one of the same kind; `low` to `high` is the 80% interval.
WAIT = pa.struct([(name, pa.float32()) for name in ("expected", "median", "low", "high")])

BELIEF = pa.struct(
    [
        *ENTITY,
        ("target", pa.string()),
        ("label", pa.string()),  # the likeliest class; null for a numeric target
        ("value", pa.float32()),  # that class's probability, or the number
        ("classes", pa.list_(pa.struct([("label", pa.string()), ("probability", pa.float32())]))),
        ("risk", pa.float32()),  # with two classes, the probability of the declared or the rarer one
        ("reasons", pa.list_(pa.string())),  # for a high risk
    ]
)

# One row for each event; labels have none. Lists are empty, and `next_time` null, when not asked for.
PREDICTIONS = pa.schema(
    [
        ("event_id", pa.string()),
        ("time", pa.int64()),
        ("kind", pa.int8()),
        ("relation", pa.string()),
        ("entities", pa.list_(PARTICIPANT)),
        ("intensity", pa.float64()),  # events per second
        ("anomaly", pa.float64()),  # a percentile, from 0 to 1
        ("reasons", pa.list_(pa.string())),
        ("next_partners", pa.list_(PARTNER)),
        ("next_time", WAIT),
        ("beliefs", pa.list_(BELIEF)),
        ("flags", pa.list_(pa.string())),
        ("model_version", pa.string()),
        ("embeddings", pa.list_(pa.list_(pa.float32()))),  # one for each of `entities`
        ("about", pa.int32()),  # the place in `entities` of the one that the anomaly is mostly about
    ]
)


def lists(counts: np.ndarray, items: pa.Array) -> pa.ListArray:
    """A list column whose rows take this many of `items` each, in turn."""
    offsets = np.zeros(len(counts) + 1, np.int32)
    counts.cumsum(out=offsets[1:])
    return pa.ListArray.from_arrays(offsets, items)


class EventSource(Protocol):
    """Rows of EVENTS in time order that can be read in pieces, many times. A RecordBatch is one."""

    def __len__(self) -> int: ...

    def slice(self, offset: int, length: int) -> pa.RecordBatch: ...
