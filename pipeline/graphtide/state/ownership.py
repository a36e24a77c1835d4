"""Which shard owns an entity."""

from collections.abc import Collection
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SEPARATOR = "\x1f"
_SEPARATOR = pa.scalar(SEPARATOR)


def joined(first: pa.Array, second: pa.Array) -> pa.Array:
    """One string for each pair of strings, such as an entity's type and id."""
    return pc.binary_join_element_wise(first, second, _SEPARATOR)


def digests(names: Collection[str]) -> np.ndarray:
    """A hash of each name that is the same in every process and release."""
    return np.fromiter(map(crc32, map(str.encode, names)), np.int64, len(names))


def owners(types: pa.Array, ids: pa.Array, shards: int) -> np.ndarray:
    return digests(joined(types, ids).to_numpy(zero_copy_only=False)) % shards
