"""Plain statistics of the numbers that the model has no column for, for a later one to start from."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphtide.beliefs.columns import PREFIX
from graphtide.beliefs.frames import Frame
from graphtide.beliefs.layout import NONE
from graphtide.compiled.kernels import kernel
from graphtide.config.event_members import MEETINGS
from graphtide.state.labels import text_codes
from graphtide.state.state import State
from graphtide.tables.arrow import flattened, to_numpy
from graphtide.tables.columns import Column
from graphtide_schemas.kinds import Kind

_KEPT = 8  # the first such names to come
_PARTS = ("count", "sum", "squares")
_COUNT, _SUM, _SQUARES = range(len(_PARTS))
_DELETE_NODE = int(Kind.DELETE_NODE)
_IS_MEETING = np.isin(list(Kind), MEETINGS)

NAMES = Column(PREFIX + "spare_names", "uint32", (_KEPT,))  # of the stream: `text_codes`, or 0
SUMS = Column(PREFIX + "spare_sums", "float64", (_KEPT, _PARTS))  # of each node, over its interactions


class _Numbers(NamedTuple):
    """Row r of a frame has those from offsets[r] to offsets[r + 1]."""

    offsets: np.ndarray
    names: np.ndarray
    values: np.ndarray


_NO_NUMBERS = (np.zeros(0, np.uint32), np.zeros(0))


def note_spare_numbers(state: State, frame: Frame, batch: pa.RecordBatch, known: tuple[str, ...]) -> None:
    """`known` are the numbers that the model has columns for."""
    if frame.has_unknown.any():
        offsets, flat = flattened(batch["attributes"])
        names = text_codes(flat.field("name"))
        spare = to_numpy(flat.field("number").is_valid()) & ~np.isin(names, text_codes(known))
        before = np.append(0, np.cumsum(spare))
        numbers = _Numbers(before[offsets], names[spare], to_numpy(flat.field("number"))[spare])
    elif (frame.kind == Kind.DELETE_NODE).any():
        numbers = _Numbers(np.zeros(len(frame.offsets), np.int64), *_NO_NUMBERS)
    else:
        return
    nodes = state.entities["node"][frame.slot] * (frame.slot != NONE)
    _add(frame.kind, frame.offsets, nodes, numbers, state.stream[NAMES.name][0], state.nodes[SUMS.name])
    state.nodes["unsaved"][nodes] = True


def spare_moments(state: State, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes that have had this number, with its mean and its mean square for each."""
    places = np.flatnonzero(state.stream[NAMES.name][0] == text_codes([name])[0])
    sums = state.nodes[SUMS.name][:, places].sum(axis=1)
    nodes = np.flatnonzero(sums[:, _COUNT])
    return nodes, sums[nodes, _SUM] / sums[nodes, _COUNT], sums[nodes, _SQUARES] / sums[nodes, _COUNT]


@kernel
def _add(
    kinds: np.ndarray,
    offsets: np.ndarray,
    nodes: np.ndarray,
    numbers: _Numbers,
    names: np.ndarray,
    sums: np.ndarray,
) -> None:
    for row, kind in enumerate(kinds):
        if kind == _DELETE_NODE:
            sums[nodes[offsets[row]]] = 0
        if kind < 0 or not _IS_MEETING[kind]:
            continue
        for number in range(numbers.offsets[row], numbers.offsets[row + 1]):
            place = 0
            while place < _KEPT and names[place] and names[place] != numbers.names[number]:
                place += 1
            if place == _KEPT:
                continue
            names[place] = numbers.names[number]
            for node in nodes[offsets[row] : offsets[row + 1]]:
                if node:
                    sums[node, place, _COUNT] += 1
                    sums[node, place, _SUM] += numbers.values[number]
                    sums[node, place, _SQUARES] += numbers.values[number] ** 2
