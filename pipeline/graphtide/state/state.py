"""A shard's whole graph: its arrays, the names behind their slots, and its clock."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from graphtide.compiled.kernels import grown
from graphtide.config.options import Shard
from graphtide.state import history
from graphtide.state.entities import ABSENT, Vocabulary
from graphtide.state.history import Records
from graphtide.state.layout import Layout
from graphtide.state.ownership import SEPARATOR, digests
from graphtide.state.pairs import PairIndex
from graphtide.state.timeline import Timeline

# Node slots that stand for no entity. STRANGER, like pair slot 0, is always blank: it is what an unknown
# entity reads as. ORIGIN has the history of all newcomers, and its DEGREE counts live edges. STREAM has
# the history of all events, and its DEGREE counts live nodes.
STRANGER, ORIGIN, STREAM, FIRST_ENTITY = 0, 1, 2, 3
NO_RELATION = 0
RING = 32
ACTIVE = 4096
EVENTS_SEEN, PARTNERS_SEEN, EVICTED_NODES, EVICTED_PAIRS = range(4)


class Graph(NamedTuple):
    nodes: Records
    pairs: Records
    pair_index: PairIndex
    ring: np.ndarray  # [nodes, 2, RING]: distinct counterparts, latest first, then STRANGER
    digest: np.ndarray  # [nodes]: the name's hash, which picks the owner and seeds the embedding
    type: np.ndarray  # [nodes]: a code of Layout.types
    # Each node's pairs form a chain, so that deleting it costs no more than making them did. A link is
    # 2 * pair + side. Link 0 ends a chain; `next_link` holds link + 1, or 0 for a pair that is in none.
    first_link: np.ndarray  # [nodes]
    next_link: np.ndarray  # [pairs, 2]
    active: np.ndarray  # [ACTIVE]: the latest partners of anyone, a circular buffer
    totals: np.ndarray


NODE_ARRAYS = ("ring", "digest", "type", "first_link")
_STORED_RECORDS = ("times", "history", "marks", "embedding")


class GraphState:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.names = Vocabulary(tuple(SEPARATOR + name for name in ("stranger", "origin", "stream")))
        self.relations = Vocabulary(("",))
        self.timeline = Timeline.start(layout.usual_gap)
        self.graph = Graph(
            nodes=Records.empty(history.NODE_HISTORY, 3, layout.tracked_columns),
            pairs=Records.empty(history.PAIR_HISTORY, 1, layout.tracked_columns),
            pair_index=PairIndex.of(np.zeros((1, 3), np.int32)),
            ring=np.zeros((0, 2, RING), np.int32),
            digest=np.zeros(0, np.uint32),
            type=np.zeros(0, np.int32),
            first_link=np.zeros(0, np.int32),
            next_link=np.zeros((0, 2), np.int32),
            active=np.zeros(ACTIVE, np.int32),
            totals=np.zeros(4, np.int64),
        )
        self.reserve(pairs=0)

    def intern(self, names: np.ndarray) -> np.ndarray:
        """The node slot of each entity name. A new slot is blank until an event brings it to life."""
        first = len(self.names)
        slots = self.names.intern(names)
        if len(self.names) > first:
            self.reserve(pairs=0)
            new = self.names.names[first:]
            self.graph.digest[first : len(self.names)] = digests(new)
            self.graph.type[first : len(self.names)] = self.type_codes(new)
        return slots

    def find(self, names: np.ndarray) -> np.ndarray:
        slots = self.names.find(names)
        slots[slots == ABSENT] = STRANGER
        return slots

    def type_codes(self, names: np.ndarray) -> np.ndarray:
        return self.layout.types.of(np.array([name.partition(SEPARATOR)[0] for name in names], object))

    def reserve(self, pairs: int) -> None:
        """Make room for every named node, and for this many more pairs."""
        graph, node_count = self.graph, len(self.names)
        if node_count > len(graph.ring):
            arrays: dict[str, Any] = {name: grown(getattr(graph, name), node_count) for name in NODE_ARRAYS}
            graph = graph._replace(nodes=graph.nodes.grown(node_count), **arrays)
        index = graph.pair_index.with_room(pairs)
        pair_count = index.size + pairs
        if index is not graph.pair_index or pair_count > len(graph.next_link):
            links = grown(graph.next_link, pair_count)
            graph = graph._replace(pair_index=index, pairs=graph.pairs.grown(pair_count), next_link=links)
        self.graph = graph

    def owned(self, slots: np.ndarray, shard: Shard) -> np.ndarray:
        return self.graph.digest[slots] % shard.count == shard.index

    def alive(self) -> np.ndarray:
        return self.graph.nodes.history[: len(self.names), history.LATEST, history.ALIVE] > 0

    def live_edges(self) -> np.ndarray:
        """Whether a lasting edge holds each pair slot."""
        return self.graph.pairs.history[: self.graph.pair_index.size, history.LATEST, history.LIVE] > 0

    def sizes(self) -> dict[str, int]:
        totals, degrees = (
            self.graph.totals,
            self.graph.nodes.history[:FIRST_ENTITY, history.LATEST, history.DEGREE],
        )
        return {
            "entities": int(degrees[STREAM]),
            "pairs": self.graph.pair_index.size - 1,
            "live_edges": int(degrees[ORIGIN]),
            "bytes": sum(array.nbytes for _, array in self.stored_arrays())
            + self.graph.pair_index.cells.nbytes,
            "evicted_entities": int(totals[EVICTED_NODES]),
            "evicted_pairs": int(totals[EVICTED_PAIRS]),
            "events": int(totals[EVENTS_SEEN]),
        }

    def stored_arrays(self) -> Iterator[tuple[str, np.ndarray]]:
        """Views of the filled part of every array that must outlast the process."""
        graph, node_count, pair_count = self.graph, len(self.names), self.graph.pair_index.size
        for name in _STORED_RECORDS:
            yield f"nodes.{name}", getattr(graph.nodes, name)[:node_count]
            yield f"pairs.{name}", getattr(graph.pairs, name)[:pair_count]
        for name in NODE_ARRAYS:
            yield f"nodes.{name}", getattr(graph, name)[:node_count]
        yield "pairs.keys", graph.pair_index.keys[:pair_count]
        yield "pairs.next_link", graph.next_link[:pair_count]
        yield from (("active", graph.active), ("totals", graph.totals), ("timeline", self.timeline.values))

    def snapshot(self) -> dict[str, np.ndarray]:
        arrays = {name: array.copy() for name, array in self.stored_arrays()}
        return arrays | self.names.snapshot("names") | self.relations.snapshot("relations")

    @classmethod
    def restore(cls, layout: Layout, arrays: dict[str, np.ndarray]) -> "GraphState":
        state = cls(layout)
        state.names.restore("names", arrays)
        state.relations.restore("relations", arrays)
        state.graph = state.graph._replace(pair_index=PairIndex.of(arrays["pairs.keys"]))
        state.reserve(pairs=0)
        for name, array in state.stored_arrays():
            array[...] = arrays[name]
        return state
