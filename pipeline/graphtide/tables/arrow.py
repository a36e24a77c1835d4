"""Between Arrow's columns and NumPy's arrays."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtide_schemas.columns import ENTITY
from graphtide_schemas.kinds import Entity

SEPARATOR = "\x1f"
_SEPARATOR = pa.scalar(SEPARATOR)


def to_numpy(column: pa.Array) -> np.ndarray:
    return column.to_numpy(zero_copy_only=False)


def flattened(lists: pa.ListArray) -> tuple[np.ndarray, pa.Array]:
    """A list column as offsets from zero, and values."""
    offsets = lists.offsets.to_numpy()
    return offsets - offsets[0], lists.values.slice(offsets[0], offsets[-1] - offsets[0])


def joined(first: pa.Array, second: pa.Array) -> pa.Array:
    """One string for each pair of strings, such as an entity's type and id."""
    return pc.binary_join_element_wise(first, second, _SEPARATOR)


def entity_names(entities: pa.StructArray) -> pa.Array:
    """The name by which the state knows each of a column of entities or participants."""
    return joined(entities.field("type"), entities.field("id"))


def entity_column(names: pa.Array) -> pa.StructArray:
    """The inverse of `entity_names`."""
    parts = pc.split_pattern(names.cast(pa.string()), SEPARATOR, max_splits=1).flatten()
    even = np.arange(0, len(parts), 2)
    return pa.StructArray.from_arrays([parts.take(even), parts.take(even + 1)], fields=list(ENTITY))


def name_of(entity: Entity) -> str:
    return SEPARATOR.join(entity)


def entity_of(name: str) -> Entity:
    return Entity(*name.split(SEPARATOR, 1))
