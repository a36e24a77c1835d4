"""64-bit hashes of Arrow values. Snapshots and event ids hold them, so they must never change."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from graphtide.compiled.kernels import kernel

_WORD_BYTES = 8


def hashes(values: pa.Array) -> np.ndarray:
    """One uint64 for each value, and 0 for a null.

    It follows the value alone, whatever its width or layout in memory. A list of structs is taken as a set.
    """
    if values.null_count == len(values):
        return np.zeros(len(values), np.uint64)
    found = _hashes(values)
    if values.null_count:
        found *= values.is_valid().to_numpy(zero_copy_only=False)
    return found


def combined(columns: Iterable[np.ndarray]) -> np.ndarray:
    """One hash for each row of these columns of hashes. A further column of nulls changes none."""
    first, *others = columns
    total = np.zeros(len(first), np.uint64)
    for place, column in enumerate([first, *others]):
        _add_column(total, column, place)
    return total


def event_hashes(events: pa.RecordBatch) -> np.ndarray:
    """Of what happened, when and to whom, for each row of EVENTS. Attributes and ids play no part."""
    return combined(hashes(events[name]) for name in ("kind", "time", "relation", "participants"))


def _hashes(values: pa.Array) -> np.ndarray:
    if pa.types.is_struct(values.type):
        return combined(map(hashes, values.flatten()))
    found = np.empty(len(values), np.uint64)
    if pa.types.is_string(values.type):
        text = np.frombuffer(memoryview(values.buffers()[2]).toreadonly(), np.uint8)
        _hash_texts(found, _offsets(values), text)
    elif pa.types.is_list(values.type):
        offsets = _offsets(values)
        items = hashes(values.values.slice(offsets[0], offsets[-1] - offsets[0]))
        _hash_lists(found, offsets, items, not pa.types.is_struct(values.type.value_type))
    else:
        if values.null_count:
            values = values.fill_null(pa.scalar(0).cast(values.type))
        wide = np.float64 if pa.types.is_floating(values.type) else np.int64
        _hash_numbers(found, values.to_numpy(zero_copy_only=False).astype(wide).view(np.uint64))
    return found


def _offsets(values: pa.Array) -> np.ndarray:
    buffer = memoryview(values.buffers()[1]).toreadonly()  # numba compiles a second time for writable arrays
    return np.frombuffer(buffer, np.int32, len(values) + 1, 4 * values.offset)


@kernel
def scramble(bits: Any) -> Any:
    """MurmurHash3's finaliser, from uint64 to uint64, shifted so that 0 does not give 0."""
    bits += np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(33))) * np.uint64(0xFF51AFD7ED558CCD)
    bits = (bits ^ (bits >> np.uint64(33))) * np.uint64(0xC4CEB9FE1A85EC53)
    return bits ^ (bits >> np.uint64(33))


@kernel
def _hash_numbers(found: Any, words: Any) -> None:
    for row in range(len(found)):
        found[row] = scramble(words[row])


@kernel
def _hash_texts(found: Any, offsets: Any, text: Any) -> None:
    for row in range(len(found)):
        end = offsets[row + 1]
        state = scramble(~np.uint64(end - offsets[row]))
        for start in range(offsets[row], end, _WORD_BYTES):
            word = np.uint64(0)
            for place in range(start, min(start + _WORD_BYTES, end)):
                word = (word << np.uint64(8)) | np.uint64(text[place])
            state = scramble(state ^ word)
        found[row] = state


@kernel
def _hash_lists(found: Any, offsets: Any, items: Any, ordered: bool) -> None:
    for row in range(len(found)):
        state = np.uint64(1)
        for item in range(offsets[row] - offsets[0], offsets[row + 1] - offsets[0]):
            state = scramble(state ^ items[item]) if ordered else state + scramble(items[item])
        found[row] = state


@kernel
def _add_column(total: Any, column: Any, place: int) -> None:
    salt = scramble(np.uint64(place))
    for row in range(len(total)):
        if column[row]:
            total[row] += scramble(column[row] ^ salt)
