"""Named arrays as compressed chunks of bounded size. The heavy calls release the interpreter's lock."""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

CHUNK_BYTES = 4 << 20
_CODEC = pa.Codec("lz4")

Arrays = dict[str, np.ndarray]
ArraySpecs = list[tuple[str, str, tuple[int, ...]]]  # name, dtype, shape


def nested(**parts: Arrays) -> Arrays:
    return {f"{part}/{name}": array for part, arrays in parts.items() for name, array in arrays.items()}


def part_of(arrays: Arrays, part: str) -> Arrays:
    prefix = f"{part}/"
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def layout_of(arrays: Arrays) -> ArraySpecs:
    return [(name, array.dtype.str, array.shape) for name, array in arrays.items()]


def to_chunks(arrays: Arrays) -> Iterator[bytes]:
    for piece in _pieces(arrays):
        yield _CODEC.compress(piece, asbytes=True)


def from_chunks(layout: ArraySpecs, chunks: Iterable[bytes], checksums: list[int]) -> Arrays:
    """Raises ValueError if a chunk is missing or damaged."""
    arrays = {name: np.empty(shape, dtype) for name, dtype, shape in layout}
    for piece, chunk, expected in zip(_pieces(arrays), chunks, checksums, strict=True):
        if checksum(chunk) != expected:
            raise ValueError("a chunk fails its checksum")
        piece[:] = np.frombuffer(_CODEC.decompress(chunk, len(piece)), np.uint8)
    return arrays


def checksum(chunk: Any) -> int:
    return zlib.crc32(chunk)


def _pieces(arrays: Arrays) -> Iterator[np.ndarray]:
    for array in arrays.values():
        raw = np.ravel(array).view(np.uint8)
        for start in range(0, len(raw), CHUNK_BYTES):
            yield raw[start : start + CHUNK_BYTES]
