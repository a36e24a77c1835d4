"""Events that every shard hears of, though it owns none of their participants.

Summaries take a moment of real time to arrive. While a slow stream catches up, that moment spans days of
events, and shards would not know who is active now. So the first few events in each second of event time go
to all shards, in order with their own. They move mirrors' counters and neighbours, and leave no pair.
"""

import numpy as np
import pyarrow as pa

from graphtide_schemas.kinds import MICROSECONDS, Kind

ANNOUNCED_PER_SECOND = 16
_KINDS = (Kind.INTERACTION, Kind.ADD_EDGE)
IS_ANNOUNCED_KIND = np.isin(list(Kind), _KINDS)


def announced(rows: pa.RecordBatch) -> np.ndarray:
    """Which of a block's rows go to every shard. A row without a kind does not."""
    links = np.flatnonzero(np.isin(rows["kind"].fill_null(-1), _KINDS))
    seconds = np.maximum.accumulate(rows["time"].take(links).to_numpy() // MICROSECONDS)
    chosen = np.zeros(len(rows), bool)
    chosen[links] = np.arange(len(links)) - np.searchsorted(seconds, seconds) < ANNOUNCED_PER_SECOND
    return chosen
