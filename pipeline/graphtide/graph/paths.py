"""The nodes near a source, and how many short paths lead to each."""

import math
from typing import NamedTuple

import numpy as np

from graphtide.graph.arrays import inlined, inner
from graphtide.graph.history import version_before
from graphtide.graph.state import RING, STRANGER, STREAM, Graph

# Paths are weighed three ways: by Adamic-Adar, and by how recent each hop is, gently and steeply.
WEIGHTINGS = 3
PATH_FEATURES = 2 * WEIGHTINGS + 2
RING_END, RECENT_END, END = range(3)
_ENTRIES = 1 + RING * (RING + 2)
_CELLS = 4096
_GENTLE = (1 / np.sqrt(1 + np.arange(RING))).astype(np.float32)
_STEEP = (4 / (1 + np.arange(RING)) ** 2).astype(np.float32)


class Paths(NamedTuple):
    """Entry 0 is blank. Then come the source's ring, the stream's recent nodes, and all two hops away."""

    slots: np.ndarray
    weights: np.ndarray  # [entries, WEIGHTINGS], of two-hop paths
    ends: np.ndarray
    cells: np.ndarray  # a hash table of entries, small enough to stay in the processor's cache
    cell_of: np.ndarray

    @classmethod
    def empty(cls) -> "Paths":
        weights = np.zeros((_ENTRIES, WEIGHTINGS), np.float32)
        cells, cell_of = np.zeros(_CELLS, np.uint16), np.zeros(_ENTRIES, np.uint16)
        return cls(np.zeros(_ENTRIES, np.int32), weights, np.ones(3, np.int64), cells, cell_of)


@inlined
def _cell(paths: Paths, slot: int) -> int:
    cell = np.uint32(np.uint32(slot) * np.uint32(0x9E3779B1)) >> np.uint32(20)
    while paths.cells[cell] and paths.slots[paths.cells[cell]] != slot:
        cell = (cell + np.uint32(1)) & np.uint32(_CELLS - 1)
    return int(cell)


@inlined
def entry_of(paths: Paths, slot: int) -> int:
    return paths.cells[_cell(paths, slot)]


@inlined
def _enter(paths: Paths, slot: int) -> int:
    cell = _cell(paths, slot)
    if not paths.cells[cell]:
        entry = paths.ends[END]
        paths.ends[END] += 1
        paths.cells[cell], paths.cell_of[entry], paths.slots[entry] = entry, cell, slot
        paths.weights[entry, 0] = paths.weights[entry, 1] = paths.weights[entry, 2] = 0
    return paths.cells[cell]


@inlined
def _length(ring: np.ndarray) -> int:
    length = 0
    for rank in range(RING):
        length += ring[rank] != STRANGER
    return length


@inner
def trace(graph: Graph, paths: Paths, source: int, time: int) -> None:
    """Fill `paths` for `source` as the graph stood before `time`."""
    for entry in range(1, paths.ends[END]):
        paths.cells[paths.cell_of[entry]] = 0
    paths.ends[END] = 1
    ring = graph.ring[source, version_before(graph.nodes, source, time)]
    for end, nodes in enumerate((ring, graph.ring[STREAM, version_before(graph.nodes, STREAM, time)])):
        for rank in range(_length(nodes)):
            _enter(paths, nodes[rank])
        paths.ends[end] = paths.ends[END]
    for rank in range(_length(ring)):
        onward = graph.ring[ring[rank], version_before(graph.nodes, ring[rank], time)]
        length = _length(onward)
        rarity = np.float32(1 / math.log(2 + length))
        for onward_rank in range(length):
            entry = _enter(paths, onward[onward_rank])
            paths.weights[entry, 0] += rarity
            paths.weights[entry, 1] += _GENTLE[rank] * _GENTLE[onward_rank]
            paths.weights[entry, 2] += _STEEP[rank] * _STEEP[onward_rank]


@inlined
def read_paths(paths: Paths, source: int, target: int, ring: np.ndarray, out: np.ndarray) -> None:
    """Two- and three-hop paths to `target`, whose ring is given, and each one's place in the other's ring."""
    entry = entry_of(paths, target)
    rare = gentle = steep = np.float32(0)
    place = RING
    for rank in range(_length(ring)):
        if ring[rank] == source:
            place = rank
        else:
            through = entry_of(paths, ring[rank])
            rare += paths.weights[through, 0]
            gentle += paths.weights[through, 1] * _GENTLE[rank]
            steep += paths.weights[through, 2] * _STEEP[rank]
    for weighting in range(WEIGHTINGS):
        out[weighting] = 4 * paths.weights[entry, weighting]
    out[3], out[4], out[5] = rare, 4 * gentle, 4 * steep
    out[6], out[7] = entry - 1 if 0 < entry < paths.ends[RING_END] else RING, place
