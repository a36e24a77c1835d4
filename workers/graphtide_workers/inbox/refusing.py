"""The dead letter of a row that was decoded, and then made a router or a shard fail."""

import pyarrow as pa

from graphtide_schemas.codec import encode_events
from graphtide_schemas.records import DeadLetter
from graphtide_workers.inbox.lanes import Partition
from graphtide_workers.inbox.messages import QUERY_LANE, events_of
from graphtide_workers.runtime.isolation import isolate


def dead_letter(row: pa.RecordBatch, partition: Partition, reason: str) -> DeadLetter:
    """Its value is the record encoded again, or missing if that fails as well."""
    lane = row["lane"][0].as_py()
    values = row["query"].to_pylist()
    if lane != QUERY_LANE:
        isolate(lambda *_: values.extend(encode_events(events_of(row))), 0, 1)
    return DeadLetter(*partition, row["offset"][0].as_py(), reason, None, values[-1])
