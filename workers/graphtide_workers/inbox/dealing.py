"""Which shards get a row."""

import numpy as np
import pyarrow as pa

from graphtide.state.overhearing import announced
from graphtide.state.ownership import owners
from graphtide.store.deployments import Emitted
from graphtide_schemas.codec import decode_query
from graphtide_schemas.kinds import Kind
from graphtide_schemas.queries import Query
from graphtide_workers.inbox.due import merge_times
from graphtide_workers.inbox.lanes import for_every_lane
from graphtide_workers.inbox.messages import QUERY_LANE

# Only a shard knows whom it mirrors, so what changes a node itself goes to them all.
_FOR_EVERY_MIRROR = [Kind.ADD_NODE, Kind.UPDATE_NODE, Kind.DELETE_NODE, Kind.LABEL]


def deal(rows: pa.RecordBatch, shards: int) -> list[pa.RecordBatch]:
    """Each shard's rows: all that touch an entity which it owns, and those that every shard hears of."""
    if shards == 1 or not len(rows):
        return [rows] * shards
    wanted = np.zeros((shards, len(rows)), bool)
    participants = rows["participants"]
    members = participants.flatten()
    owned_by = owners(members.field("type"), members.field("id"), shards)
    wanted[owned_by, participants.value_parent_indices().to_numpy()] = True
    # By the majority's time, or one event from the future would end the announcements of its block.
    timed = pa.record_batch({"kind": rows["kind"], "time": merge_times(rows)})
    wanted[:, np.isin(rows["kind"], _FOR_EVERY_MIRROR) | announced(timed)] = True
    for row in np.flatnonzero(rows["lane"].to_numpy() == QUERY_LANE):
        wanted[_answering(decode_query(rows["query"][row].as_py()), shards), row] = True
    return [rows.filter(mask) for mask in wanted]


def is_graph_wide(query: Query) -> bool:
    return not query.entities


def anchor_owners(events: pa.RecordBatch, shards: int) -> np.ndarray:
    participants = events["participants"]
    anchors = participants.values.take(participants.offsets[:-1])
    return owners(anchors.field("type"), anchors.field("id"), shards)


def already_predicted(rows: pa.RecordBatch, router: int, earlier: list[Emitted]) -> np.ndarray:
    """The events whose prediction an earlier generation committed."""
    predicted = np.zeros(len(rows), bool)
    for emitted in earlier:
        lanes, offsets = rows["lane"].to_numpy(), rows["offset"].to_numpy()
        reached = np.array([for_every_lane(shard.get(router, [])) for shard in emitted.predicted])
        suspects = np.flatnonzero(offsets < reached.max(axis=0)[lanes])
        if len(suspects):
            shard = anchor_owners(emitted.ontology.anchor_first(rows.take(suspects)), len(reached))
            predicted[suspects] |= offsets[suspects] < reached[shard, lanes[suspects]]
    return predicted


def _answering(query: Query, shards: int) -> np.ndarray:
    if is_graph_wide(query):
        return np.arange(shards)
    entity = query.entities[0]
    return owners(pa.array([entity.type]), pa.array([entity.id]), shards)
