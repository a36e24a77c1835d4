"""Which shard owns an entity."""

import numpy as np
import pyarrow as pa

from graphtide.tables.arrow import joined
from graphtide.tables.names import digests

__all__ = ["digests", "owners"]


def owners(types: pa.Array, ids: pa.Array, shards: int) -> np.ndarray:
    return digests(joined(types, ids)) % shards
