"""An event's id is its producer's own, else made from its origin, else from its place in Kafka."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

_EMPTY, _COLON = pa.scalar(""), pa.scalar(":")


class Fetched(NamedTuple):
    """Where in Kafka some records were read."""

    topic: str
    partition: int
    offsets: Sequence[int]


def with_event_ids(events: pa.RecordBatch, fetched: Fetched | None = None) -> pa.RecordBatch:
    """Fill in the empty ids of a batch of EVENTS: `stream:sequence`, else `topic/partition@offset`."""
    ids = origin_ids(events)
    if ids.null_count and fetched is not None:
        offsets = pa.array(fetched.offsets, pa.int64()).cast(pa.string())
        places = pc.binary_join_element_wise(f"{fetched.topic}/{fetched.partition}@", offsets, _EMPTY)
        ids = pc.coalesce(ids, places)
    own = events["event_id"]
    ids = pc.coalesce(pc.if_else(pc.equal(own, _EMPTY), ids, own), ids, _EMPTY)
    return events.set_column(events.schema.get_field_index("event_id"), "event_id", ids)


def origin_ids(events: pa.RecordBatch) -> pa.StringArray:
    """Null where an event has no origin."""
    return pc.binary_join_element_wise(events["stream"], events["sequence"].cast(pa.string()), _COLON)
