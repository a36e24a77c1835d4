"""Names to dense array slots and back."""

from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.compiled.kernels import grown
from graphtide.state.ownership import SEPARATOR, joined
from graphtide_schemas.columns import ENTITY
from graphtide_schemas.kinds import Entity

ABSENT = -1


class Vocabulary:
    """Numbers strings in order of first appearance."""

    def __init__(self, names: tuple[str, ...] = ()) -> None:
        self._fill(np.array(names, object))

    def _fill(self, names: np.ndarray) -> None:
        self._names = names
        self._slots = dict(zip(names.tolist(), range(len(names)), strict=True))

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def names(self) -> np.ndarray:
        return self._names[: len(self)]

    def find(self, names: np.ndarray) -> np.ndarray:
        """The slot of each name, or ABSENT."""
        return np.fromiter(map(self._slots.get, names.tolist(), repeat(ABSENT)), np.int32, len(names))

    def intern(self, names: np.ndarray) -> np.ndarray:
        """The slot of each name; new names take the next free ones."""
        slots = self.find(names)
        new = (slots == ABSENT).nonzero()[0]
        if len(new):
            known, fresh = self._slots, list(dict.fromkeys(names[new].tolist()))
            first, end = len(known), len(known) + len(fresh)
            self._names = grown(self._names, end)
            self._names[first:end] = fresh
            known.update(zip(fresh, range(first, end), strict=True))
            slots[new] = self.find(names[new])
        return slots

    def keep(self, kept: np.ndarray) -> np.ndarray:
        """Drop the slots not marked in `kept`; returns each old slot's new number, or ABSENT."""
        self._fill(self.names[kept])
        return np.where(kept, np.cumsum(kept) - 1, ABSENT).astype(np.int32)

    def snapshot(self, prefix: str) -> dict[str, np.ndarray]:
        return pack_names(prefix, self.names)

    def restore(self, prefix: str, arrays: dict[str, np.ndarray]) -> None:
        self._fill(unpack_names(prefix, arrays))


def pack_names(prefix: str, names: np.ndarray) -> dict[str, np.ndarray]:
    text = pa.array(names, pa.large_string())
    offsets = np.frombuffer(text.buffers()[1], np.int64, len(text) + 1)
    return {f"{prefix}.offsets": offsets, f"{prefix}.text": np.frombuffer(text.buffers()[2], np.uint8)}


def unpack_names(prefix: str, arrays: dict[str, np.ndarray]) -> np.ndarray:
    offsets, text = arrays[f"{prefix}.offsets"], arrays[f"{prefix}.text"]
    names = pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(text))
    names.validate(full=True)
    return strings(names)


def strings(column: pa.Array) -> np.ndarray:
    return column.to_numpy(zero_copy_only=False)


def entity_names(entities: pa.StructArray) -> np.ndarray:
    """The vocabulary's name for each of a column of entities or participants."""
    return strings(joined(entities.field("type"), entities.field("id")))


def entity_column(names: np.ndarray) -> pa.StructArray:
    """The inverse of `entity_names`."""
    parts = pc.split_pattern(pa.array(names, pa.string()), SEPARATOR, max_splits=1).flatten()
    even = np.arange(0, len(parts), 2)
    return pa.StructArray.from_arrays([parts.take(even), parts.take(even + 1)], fields=list(ENTITY))


def entity_of(name: str) -> Entity:
    return Entity(*name.split(SEPARATOR, 1))


def flattened(lists: pa.ListArray) -> tuple[np.ndarray, pa.Array]:
    """A list column as offsets from zero and values."""
    offsets = lists.offsets.to_numpy()
    return offsets - offsets[0], lists.values.slice(offsets[0], offsets[-1] - offsets[0])
