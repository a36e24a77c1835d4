"""An event takes labels by its id as a transient entity, which takes part in it."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtide_schemas.columns import PARTICIPANT, lists
from graphtide_schemas.kinds import Kind
from graphtide_schemas.verdicts import EVENT_TYPE

MEETINGS = (Kind.INTERACTION, Kind.ADD_EDGE, Kind.UPDATE_EDGE)


def with_event_members(batch: pa.RecordBatch, transient: Collection[str]) -> pa.RecordBatch:
    """Adds that entity as the last participant of each interaction and edge that has an id, and lacks it.

    It adds none unless the type is among the `transient` ones.
    """
    if EVENT_TYPE not in transient:
        return batch
    participants = batch["participants"]
    members = participants.flatten()
    row = pc.list_parent_indices(participants).to_numpy()
    lacks = np.isin(batch["kind"].to_numpy(), MEETINGS)
    lacks &= batch["event_id"].is_valid().to_numpy(zero_copy_only=False)
    lacks[row[pc.equal(members.field("type"), EVENT_TYPE).to_numpy(zero_copy_only=False)]] = False
    added = np.flatnonzero(lacks)
    if not len(added):
        return batch
    names = pa.repeat(EVENT_TYPE, len(added))
    events = pa.StructArray.from_arrays(
        [names, names, batch["event_id"].take(added)], fields=list(PARTICIPANT)
    )
    row = np.append(row, added)
    members = pa.concat_arrays([members, events]).take(np.argsort(row, kind="stable"))
    column = lists(np.bincount(row, minlength=len(batch)), members)
    return batch.set_column(batch.schema.get_field_index("participants"), "participants", column)
