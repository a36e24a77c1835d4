"""An event's id is its producer's own, else made from its origin, else from its place in Kafka."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

NO_ID = pa.scalar("")
_COLON, _AT = pa.scalar(":"), pa.scalar("@")


class Fetched(NamedTuple):
    """Where in Kafka some records were read."""

    topic: str
    partition: int
    offsets: Sequence[int] | np.ndarray


def origin_ids(events: pa.RecordBatch) -> pa.Array:
    """`stream:sequence` for each row of EVENTS, or null."""
    return pc.binary_join_element_wise(events["stream"], events["sequence"].cast(pa.string()), _COLON)


def with_event_ids(events: pa.RecordBatch, fetched: Fetched | None = None) -> pa.RecordBatch:
    """Fill in the empty ids of a batch of EVENTS: `stream:sequence`, else `topic/partition@offset`."""
    own = events["event_id"]
    ids = origin_ids(events)
    if ids.null_count and fetched is not None:
        offsets = pa.array(fetched.offsets, pa.int64()).cast(pa.string())
        partition = pa.scalar(f"{fetched.topic}/{fetched.partition}", pa.string())
        ids = pc.coalesce(ids, pc.binary_join_element_wise(partition, offsets, _AT))
    ids = pc.if_else(pc.equal(own, NO_ID), ids.fill_null(NO_ID), own)
    return events.set_column(events.schema.get_field_index("event_id"), "event_id", ids)
