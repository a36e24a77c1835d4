"""Names to dense slots and back. They stay in Arrow's form throughout, so no name becomes a Python object."""

import secrets
from collections.abc import Collection
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from graphtide.compiled.kernels import grown, inlined, kernel, mix
from graphtide.tables.arrow import to_numpy

ABSENT = -1
Names: TypeAlias = pa.Array | Collection[str]

_SLOT_BITS = 0xFFFFFFFF
_MOST_LOAD = 3 / 4
_SEED = secrets.randbits(62)  # so that no producer can choose names that collide. No result depends on it


def _crc_table() -> np.ndarray:
    table = np.arange(256, dtype=np.int64)
    for _ in range(8):
        table = table >> 1 ^ (table & 1) * 0xEDB88320
    return table


_CRC_TABLE = _crc_table()


class _Texts(NamedTuple):
    """Text i is text[offsets[i] : offsets[i + 1]], in UTF-8."""

    offsets: np.ndarray
    text: np.ndarray

    @classmethod
    def of(cls, names: Names) -> "_Texts":
        array = names if isinstance(names, pa.Array) else pa.array(names, pa.string())
        _, offsets, text = array.buffers()
        width = np.int64 if pa.types.is_large_string(array.type) else np.int32
        starts = np.frombuffer(offsets, width)[array.offset : array.offset + len(array) + 1]
        # One type for every caller, so that each kernel is compiled once.
        letters = np.frombuffer(text or b"", np.uint8)
        letters.flags.writeable = False
        return cls(starts.astype(np.int64), letters)


def digests(names: Names) -> np.ndarray:
    """The CRC-32 of each name, which is the same in every process and release."""
    found = np.empty(len(names), np.int64)
    if len(names):
        _digest(_Texts.of(names), found)
    return found


class Vocabulary:
    """Numbers names in order of first appearance."""

    def __init__(self, names: Names = ()) -> None:
        self._fill(names)

    def _fill(self, names: Names) -> None:
        self._count = 0
        self._known = _Texts(np.zeros(1, np.int64), np.zeros(0, np.uint8))
        self._cells = np.zeros(16, np.int64)  # a hash's high bits over slot + 1; 0 is empty
        self.intern(names)

    def __len__(self) -> int:
        return self._count

    @property
    def nbytes(self) -> int:
        return int(self._known.offsets[self._count]) + 8 * self._count + self._cells.nbytes

    @property
    def column(self) -> pa.Array:
        """Every name, by slot. It shares memory that later names leave alone."""
        return unpack_names("", self.packed(""))

    @property
    def names(self) -> np.ndarray:
        """Every name as a Python string, which is slow for many."""
        return to_numpy(self.column)

    def __getitem__(self, slot: int | np.integer) -> str:
        offsets, text = self._known
        return text[offsets[slot] : offsets[slot + 1]].tobytes().decode()

    def find(self, names: Names) -> np.ndarray:
        """The slot of each name, or ABSENT."""
        return self.intern(names, np.zeros(len(names), bool))

    def intern(self, names: Names, may_add: np.ndarray | None = None) -> np.ndarray:
        """The slot of each name. A new one takes the next free slot if `may_add` allows, or is ABSENT."""
        slots = np.empty(len(names), np.int32)
        if not len(names):
            return slots
        given = _Texts.of(names)
        may_add = np.ones(len(names), bool) if may_add is None else may_add
        if count := int(np.count_nonzero(may_add)):
            self._reserve(count, given.offsets[-1] - given.offsets[0])
        self._count = _intern(self._known, self._cells, self._count, _SEED, given, may_add, slots)
        return slots

    def _reserve(self, names: int, letters: int) -> None:
        offsets, text = self._known
        needed = self._count + names
        self._known = _Texts(grown(offsets, needed + 1), grown(text, offsets[self._count] + letters))
        if needed > _MOST_LOAD * len(self._cells):
            self._cells = np.zeros(1 << int(needed / _MOST_LOAD).bit_length(), np.int64)
            _enter_all(self._known, self._cells, self._count, _SEED)

    def keep(self, kept: np.ndarray) -> None:
        """Drops every trace of the slots not marked in `kept`. The rest close up."""
        self._fill(self.column.filter(kept))

    def truncate(self, count: int) -> None:
        """Forgets the names from slot `count` on."""
        _remove_latest(self._known, self._cells, count, self._count, _SEED)
        self._count = count

    def packed(self, prefix: str) -> dict[str, np.ndarray]:
        """Views of the names as plain arrays."""
        offsets, text = self._known
        return {
            f"{prefix}.offsets": offsets[: self._count + 1],
            f"{prefix}.text": text[: offsets[self._count]],
        }


def pack_names(prefix: str, names: pa.Array) -> dict[str, np.ndarray]:
    offsets, text = _Texts.of(names)
    return {f"{prefix}.offsets": offsets - offsets[0], f"{prefix}.text": text[offsets[0] : offsets[-1]]}


def unpack_names(prefix: str, arrays: dict[str, np.ndarray]) -> pa.Array:
    offsets = arrays[f"{prefix}.offsets"]
    text = arrays[f"{prefix}.text"]
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(text))


def read_names(prefix: str, arrays: dict[str, np.ndarray]) -> pa.Array:
    """`unpack_names` for arrays that were stored. Kernels check no bounds, so this does."""
    names = unpack_names(prefix, arrays)
    names.validate(full=True)
    return names


@kernel
def _digest(names: _Texts, found: np.ndarray) -> None:
    for index in range(len(found)):
        remainder = 0xFFFFFFFF
        for letter in names.text[names.offsets[index] : names.offsets[index + 1]]:
            remainder = _CRC_TABLE[(remainder ^ letter) & 0xFF] ^ remainder >> 8
        found[index] = remainder ^ 0xFFFFFFFF


@inlined
def _locate(known: _Texts, cells: np.ndarray, seed: int, name: np.ndarray) -> tuple[Any, Any]:
    """The cell that holds `name`, or the empty one where it belongs, and the high bits of its hash."""
    digest = seed
    for letter in name:
        digest = (digest ^ letter) * 0x2545F4914F6CDD1D
        digest ^= digest >> 29
    digest = mix(digest)
    cell = digest & len(cells) - 1
    while cells[cell]:
        if cells[cell] >> 32 == digest >> 32 and _is_named(known, (cells[cell] & _SLOT_BITS) - 1, name):
            break
        cell = cell + 1 & len(cells) - 1
    return cell, digest >> 32 << 32


@inlined
def _is_named(known: _Texts, slot: int, name: np.ndarray) -> bool:
    first = known.offsets[slot]
    same = known.offsets[slot + 1] - first == len(name)
    for position in range(len(name) if same else 0):
        same &= known.text[first + position] == name[position]
    return same


@kernel
def _intern(
    known: _Texts,
    cells: np.ndarray,
    count: int,
    seed: int,
    given: _Texts,
    may_add: np.ndarray,
    slots: np.ndarray,
) -> int:
    """Fills `slots`, and returns how many names are then known. The caller has made room."""
    for index in range(len(slots)):
        name = given.text[given.offsets[index] : given.offsets[index + 1]]
        cell, tag = _locate(known, cells, seed, name)
        if not cells[cell] and may_add[index]:
            first = known.offsets[count]
            for position in range(len(name)):
                known.text[first + position] = name[position]
            count += 1
            known.offsets[count] = first + len(name)
            cells[cell] = tag | count
        slots[index] = (cells[cell] & _SLOT_BITS) + ABSENT
    return count


@kernel
def _enter_all(known: _Texts, cells: np.ndarray, count: int, seed: int) -> None:
    for slot in range(count):
        cell, tag = _locate(known, cells, seed, known.text[known.offsets[slot] : known.offsets[slot + 1]])
        cells[cell] = tag | slot + 1


@kernel
def _remove_latest(known: _Texts, cells: np.ndarray, first: int, end: int, seed: int) -> None:
    """The latest goes first, so that no search for an earlier name has ever passed over the emptied cell."""
    for slot in range(end - 1, first - 1, -1):
        cell, _ = _locate(known, cells, seed, known.text[known.offsets[slot] : known.offsets[slot + 1]])
        cells[cell] = 0
