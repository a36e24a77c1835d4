"""The nodes near a source, and how many short paths lead to each."""

from typing import Any, NamedTuple

import numpy as np

from graphtide.compiled.kernels import inlined, inner
from graphtide.features.graph import RING, STRANGER, STREAM, Graph
from graphtide.tables.records import version_before

# Paths are weighed four ways: by Adamic-Adar; by how recent each hop is, gently and steeply; and by how close
# together the middle node met the two ends, as it does the recipients of one message.
WEIGHTINGS = 4
# Sequels: whom others met just after or just before the source's latest counterpart, then its next two.
SEQUELS = 4
_WEIGHTING_NAMES = ("rare", "gentle", "steep", "close")
_BY_RARITY, _GENTLY, _STEEPLY, _BY_CLOSENESS = range(WEIGHTINGS)
PATH_FEATURES = (
    *(f"two_hops.{name}" for name in _WEIGHTING_NAMES),
    *(f"three_hops.{name}" for name in _WEIGHTING_NAMES),
    "rank_of_target",
    "rank_of_source",
    *(f"sequel.{of}.{side}" for of in ("latest", "earlier") for side in ("after", "before")),
)
_THREE_HOPS = PATH_FEATURES.index("three_hops.rare")
_RANK_OF_TARGET = PATH_FEATURES.index("rank_of_target")
_RANK_OF_SOURCE = PATH_FEATURES.index("rank_of_source")
FIRST_SEQUEL = PATH_FEATURES.index("sequel.latest.after")
_WITNESSES = (16, 6, 6)  # the others that are asked, for each of those counterparts
_SEQUEL_STEPS = (-2, -1, 1, 2)
RING_END, RECENT_END, END = range(3)
_ENTRIES = 1 + RING * (RING + 2) + sum(_WITNESSES) * len(_SEQUEL_STEPS)
_CELLS = 8192
_STRIDE = 2531
# How far into each counterpart's own ring paths go: less far for the older ones, which count for less.
_REACH = np.minimum(256 // (1 + np.arange(RING)), RING)
_CLOSE = (1 / np.maximum(abs(np.arange(3 * RING) - 2 * RING), 1) ** 1.5).astype(np.float32)
_RARITY = (1 / np.log(2 + np.arange(RING + 1))).astype(np.float32)
_GENTLE = (1 / np.sqrt(1 + np.arange(RING))).astype(np.float32)
_STEEP = (4 / (1 + np.arange(RING)) ** 2).astype(np.float32)


class Paths(NamedTuple):
    """Entry 0 is blank. Then the source's ring, the stream's recent nodes, all two hops away, and sequels."""

    slots: np.ndarray
    weights: np.ndarray  # [entries, WEIGHTINGS + SEQUELS]: of two-hop paths, then as a sequel
    ends: np.ndarray
    cells: np.ndarray  # a hash table of entries, small enough to stay in the processor's cache
    cell_of: np.ndarray

    @classmethod
    def empty(cls) -> "Paths":
        weights = np.zeros((_ENTRIES, WEIGHTINGS + SEQUELS), np.float32)
        cells = np.zeros(_CELLS, np.uint16)
        cell_of = np.zeros(_ENTRIES, np.uint16)
        return cls(np.zeros(_ENTRIES, np.int32), weights, np.ones(3, np.int64), cells, cell_of)


# These run hundreds of times an event, so they index without signs and branch only on a collision.
@inlined
def _cell(paths: Paths, slot: int) -> Any:
    cell = np.uint64(slot & _CELLS - 1)
    while True:
        holder = paths.slots[paths.cells[cell]]
        if min(np.uint32(holder), np.uint32(holder ^ slot)) == 0:
            return cell
        cell = (cell + np.uint64(_STRIDE)) & np.uint64(_CELLS - 1)


@inlined
def entry_of(paths: Paths, slot: int) -> Any:
    return paths.cells[_cell(paths, slot)]


@inlined
def _enter(paths: Paths, slot: int, end: int) -> tuple[Any, int]:
    """A node's entry, which is `end` if it had none, and the end after that."""
    cell = _cell(paths, slot)
    is_new = paths.cells[cell] == 0
    entry = np.uint16(paths.cells[cell] + is_new * end)
    paths.cells[cell] = entry
    paths.cell_of[entry] = cell
    paths.slots[entry] = slot
    return entry, end + is_new


@inlined
def _length(ring: np.ndarray) -> int:
    length = 0
    for rank in range(RING):
        length += ring[rank] != STRANGER
    return length


@inlined
def _place(ring: np.ndarray, slot: int) -> int:
    """A node's rank in a ring, or twice the ring's size."""
    place = np.int32(2 * RING)
    for rank in range(RING):
        place = min(place, np.int32(rank if ring[rank] == slot else 2 * RING))
    return int(place)


@inner
def trace(graph: Graph, paths: Paths, source: int, time: int) -> None:
    """Fill `paths` for `source` as the graph stood before `time`."""
    weights = paths.weights
    end = 1
    for entry in range(paths.ends[END]):
        paths.cells[paths.cell_of[entry]] = 0
        for weighting in range(WEIGHTINGS + SEQUELS):
            weights[entry, weighting] = 0
    ring = graph.ring[source, version_before(graph.nodes, source, time)]
    for part, nodes in enumerate((ring, graph.ring[STREAM, version_before(graph.nodes, STREAM, time)])):
        for rank in range(_length(nodes)):
            _, end = _enter(paths, nodes[rank], end)
        paths.ends[part] = end
    for rank in range(_length(ring)):
        onward = graph.ring[ring[rank], version_before(graph.nodes, ring[rank], time)]
        length = _length(onward)
        place = _place(onward, source)
        for onward_rank in range(min(length, _REACH[rank])):
            found, end = _enter(paths, onward[onward_rank], end)
            weights[found, _BY_RARITY] += _RARITY[length]
            weights[found, _GENTLY] += _GENTLE[rank] * _GENTLE[onward_rank]
            weights[found, _STEEPLY] += _STEEP[rank] * _STEEP[onward_rank]
            weights[found, _BY_CLOSENESS] += _GENTLE[rank] * _CLOSE[np.uint64(2 * RING + onward_rank - place)]
    for rank in range(min(_length(ring), len(_WITNESSES))):
        end = _trace_sequels(graph, paths, source, ring[rank], rank, time, end)
    paths.ends[END] = end


@inlined
def _trace_sequels(graph: Graph, paths: Paths, source: int, met: int, rank: int, time: int, end: int) -> int:
    for witness in graph.ring[met, version_before(graph.nodes, met, time), : _WITNESSES[rank]]:
        if witness in (STRANGER, source):
            continue
        ring = graph.ring[witness, version_before(graph.nodes, witness, time)]
        place = _place(ring, met)
        for step in _SEQUEL_STEPS:
            if 0 <= place + step < RING and ring[place + step] != STRANGER:
                found, end = _enter(paths, ring[place + step], end)
                paths.weights[found, WEIGHTINGS + 2 * (rank > 0) + (step > 0)] += np.float32(4 / step**2)
    return end


@inlined
def read_paths(paths: Paths, source: int, target: int, ring: np.ndarray, out: np.ndarray) -> None:
    """Two- and three-hop paths to `target`, whose ring is given, and each one's place in the other's ring."""
    entry = entry_of(paths, target)
    rare = gentle = steep = close = np.float32(0)
    for rank in range(_length(ring)):
        if ring[rank] != source:
            through = entry_of(paths, ring[rank])
            rare += paths.weights[through, _BY_RARITY]
            gentle += paths.weights[through, _GENTLY] * _GENTLE[rank]
            steep += paths.weights[through, _STEEPLY] * _STEEP[rank]
            close += paths.weights[through, _BY_CLOSENESS] * _GENTLE[rank]
    for weighting in range(WEIGHTINGS):
        out[weighting] = 4 * paths.weights[entry, weighting]
    out[_THREE_HOPS + _BY_RARITY] = rare
    out[_THREE_HOPS + _GENTLY] = 4 * gentle
    out[_THREE_HOPS + _STEEPLY] = 4 * steep
    out[_THREE_HOPS + _BY_CLOSENESS] = 4 * close
    out[_RANK_OF_TARGET] = entry - 1 if 0 < entry < paths.ends[RING_END] else 2 * RING
    out[_RANK_OF_SOURCE] = _place(ring, source)
    for sequel in range(SEQUELS):
        out[FIRST_SEQUEL + sequel] = paths.weights[entry, WEIGHTINGS + sequel]
