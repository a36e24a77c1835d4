"""A plain account of what a shard hears."""

import numpy as np

from graphtide.state.overhearing import IS_ANNOUNCED_KIND
from graphtide.state.ownership import owners


def overheard(rows, shard):
    """Which rows reached this shard only by being announced."""
    if shard.count == 1:
        return np.zeros(len(rows), bool)
    participants = rows["participants"]
    members = participants.flatten()
    is_own = owners(members.field("type"), members.field("id"), shard.count) == shard.index
    concerned = np.bincount(participants.value_parent_indices().to_numpy()[is_own], minlength=len(rows)) > 0
    return np.isin(rows["kind"], np.flatnonzero(IS_ANNOUNCED_KIND)) & ~concerned
