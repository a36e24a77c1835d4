"""A shard's one state, which the event model and the belief model both read.

| Table    | A row for                                       | Its columns are declared in            |
|----------|-------------------------------------------------|----------------------------------------|
| entities | each name                                       | this file, `labels`, `beliefs.columns` |
| nodes    | each entity that lasts, and so has a history    | `features.graph`, `beliefs.columns`    |
| details  | each lasting entity, and the latest transients  | `beliefs.columns`                      |
| tallies  | each pair or category whose events have labels  | `beliefs.columns`                      |
| pairs    | each source, target and relation that have met  | `features.graph`                       |
| stream   | nothing: its one row holds the clock and totals | this file, `clock`, `features.graph`   |

`recent_events`, `recent_alerts` and `verdicts` have a row for an event, and are declared in `alerts.columns`.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphtide.config.options import Capacity, Shard
from graphtide.features import graph
from graphtide.features.counters import ALIVE, DEGREE, LIVE, NODE, PAIR
from graphtide.features.graph import FIRST_ENTITY, ORIGIN, STRANGER, STREAM, Graph
from graphtide.features.layout import Layout
from graphtide.state import clock
from graphtide.state.clock import Clock
from graphtide.tables.arrow import SEPARATOR, entity_column, entity_of
from graphtide.tables.columns import Column, Table
from graphtide.tables.names import ABSENT, Names, Vocabulary, digests
from graphtide.tables.pairs import ENDS, PairTable
from graphtide.tables.records import LATEST, Records
from graphtide.tables.replica import Replica
from graphtide_schemas.kinds import Entity

TOTALS = (
    "rows",  # labels included
    "events",
    "until_check",  # participants that may still come before the cap is looked at
    "evicted_entities",
    "evicted_transients",
    "evicted_pairs",
    "ignored_labels",  # that fit no target and class of the model of the time
    "unmatched_labels",  # of a transient entity that had not come, or had expired
)
_ENTITY_COLUMNS = (
    Column("digest", "uint32"),  # the name's hash, which picks its owner
    Column("node", "int32", refers_to="nodes"),
    Column("detail", "int32", refers_to="details"),
    Column("transient", "bool"),  # as the ontology said when it first came
    Column("known", "bool"),  # something has named it, and it has not been deleted since
    Column("touched", "int64", is_time=True),  # when it was last named
)
EVENT_COLUMN = Column("event", "uint64")  # the hash of its id
_ENTITY = Column("entity", "int32", refers_to="entities")
_TALLY_COLUMNS = (ENDS, Column("relation", "int32"), Column("voters", "int32"))
_STREAM_COLUMNS = (Column("totals", "int64", (TOTALS,)), *clock.COLUMNS, *graph.STREAM_COLUMNS)
_RESERVED_NAMES = tuple(SEPARATOR + name for name in ("stranger", "origin", "stream"))

Changes = dict[str, tuple[Column, np.ndarray]]


class Reader(NamedTuple):
    """What the state needs to know of the model that reads it."""

    layout: Layout
    lineage: str = ""  # of its embeddings
    targets: tuple[tuple[str, str], ...] = ()  # each one's name and entity type
    keeps_transients: bool = False


class State:
    def __init__(self, reader: Reader, capacity: Capacity = Capacity(), shard: Shard = Shard()) -> None:
        self.capacity = capacity
        self.shard = shard
        self.names = Vocabulary(_RESERVED_NAMES)  # a name's slot is its row in `entities`
        self.relations = Vocabulary(("",))
        self.entities = Table([], FIRST_ENTITY)
        self.nodes = Table([], FIRST_ENTITY)
        self.details = Table([_ENTITY], 1)
        self.pairs = PairTable([])
        self.tallies = PairTable(_TALLY_COLUMNS)
        self.stream = Table([], 1)
        self.recent_events = Table([EVENT_COLUMN])
        self.recent_alerts = Table([EVENT_COLUMN])
        self.verdicts = Table([EVENT_COLUMN])
        self.epoch = 0  # rises whenever rows are renumbered or columns change
        self.replica: Replica | None = None  # the one copy that follows the `unsaved` marks, in this epoch
        self.is_borrowed = False
        self.take_over(reader)
        self.entities["node"][:] = self.nodes["entity"][:] = np.arange(FIRST_ENTITY)
        self.clock.values[:] = Clock.start(reader.layout.usual_gap).values
        self.pairs.reindex()
        self.tallies.reindex()

    def take_over(self, reader: Reader) -> None:
        """Facts carry over by name. What another lineage of weights learned starts again."""
        self.reader = reader
        self.declare(self.stream, _STREAM_COLUMNS)
        self.declare(self.entities, _ENTITY_COLUMNS)
        self.declare(self.pairs, graph.pair_columns(reader.layout, reader.lineage))
        changes = self.declare(self.nodes, [_ENTITY, *graph.node_columns(reader.layout, reader.lineage)])
        if "type" in changes:
            types = self.types_of(self.nodes["entity"][FIRST_ENTITY:])
            self.nodes["type"][FIRST_ENTITY:] = self.layout.types.of(types)

    def declare(self, table: Table, columns: Iterable[Column]) -> Changes:
        if changes := table.declare(columns):
            self.begin_epoch()
        return changes

    def begin_epoch(self) -> None:
        self.epoch += 1
        self.replica = None

    @property
    def layout(self) -> Layout:
        return self.reader.layout

    @property
    def tables(self) -> dict[str, Table]:
        return {
            "entities": self.entities,
            "nodes": self.nodes,
            "details": self.details,
            "pairs": self.pairs,
            "tallies": self.tallies,
            "stream": self.stream,
            "recent_events": self.recent_events,
            "recent_alerts": self.recent_alerts,
            "verdicts": self.verdicts,
        }

    @property
    def clock(self) -> Clock:
        return Clock(self.stream.arrays["clock"][0], self.stream.arrays["latest_times"][0])

    def total(self, name: str) -> int:
        return int(self.stream.arrays["totals"][0, TOTALS.index(name)])

    def count(self, name: str, more: int | np.integer) -> None:
        self.stream.arrays["totals"][0, TOTALS.index(name)] += more

    @property
    def graph(self) -> Graph:
        """What kernels take. It lasts until a table grows."""
        nodes = self.nodes.arrays
        return Graph(
            nodes=self.nodes.view(Records, counters=len(NODE.counters)),
            pairs=self.pairs.view(Records, counters=len(PAIR.counters)),
            pair_index=self.pairs.index,
            ring=nodes["ring"],
            entity=nodes["entity"],
            digest=self.entities.arrays["digest"],
            type=nodes["type"],
            first_link=nodes["first_link"],
            next_link=self.pairs.arrays["next_link"],
            active=self.stream.arrays["active"][0],
            partners_seen=self.stream.arrays["partners_seen"],
            popular=self.stream.arrays["popular"][0],
            attends_to_deleted=self.layout.attends_to_deleted,
        )

    def add_details(self, slots: np.ndarray) -> None:
        """Gives each of these entities a blank row of `details`."""
        rows = self.details.append(len(slots))
        self.details["entity"][rows] = slots
        self.entities["detail"][slots] = rows

    def intern(
        self,
        names: pa.Array,
        transient: np.ndarray,
        needs_node: np.ndarray,
        may_add: np.ndarray | None = None,
    ) -> np.ndarray:
        """Each name's row in `entities`, or ABSENT. A new row is blank until something brings it to life."""
        first = len(self.names)
        slots = self.names.intern(names, may_add)
        if len(self.names) > first:
            self.entities.append(len(self.names) - first)
            new = slots >= first
            self.entities["digest"][first:] = digests(self.names.column[first:])
            self.entities["transient"][slots[new]] = transient[new]
        lacking = slots[needs_node & (slots != ABSENT) & (self.entities.arrays["node"][slots] == STRANGER)]
        if len(lacking):
            self._add_nodes(lacking[np.sort(np.unique(lacking, return_index=True)[1])])
        return slots

    def _add_nodes(self, slots: np.ndarray) -> None:
        nodes = self.nodes.append(len(slots))
        self.entities["node"][slots] = nodes
        self.entities["unsaved"][slots] = True
        self.nodes["entity"][nodes] = slots
        self.nodes["type"][nodes] = self.layout.types.of(self.types_of(slots))

    def find(self, names: Names) -> np.ndarray:
        """Each name's row in `nodes`, or STRANGER."""
        return self.entities["node"][self.names.find(names).clip(STRANGER)]

    def node_names(self, nodes: np.ndarray) -> pa.Array:
        return self.names.column.take(self.nodes["entity"][nodes])

    def entity_at(self, node: int) -> Entity:
        return entity_of(self.names[self.nodes["entity"][node]])

    def types_of(self, slots: np.ndarray) -> pa.Array:
        return entity_column(self.names.column.take(slots)).field("type")

    def owners(self, nodes: np.ndarray) -> np.ndarray:
        return self.entities["digest"][self.nodes["entity"][nodes]] % self.shard.count

    def owned(self, nodes: np.ndarray) -> np.ndarray:
        return self.owners(nodes) == self.shard.index

    def alive(self) -> np.ndarray:
        return self.nodes["history"][:, LATEST, ALIVE] > 0

    def live_edges(self) -> np.ndarray:
        """Whether a lasting edge holds each pair."""
        return self.pairs["history"][:, LATEST, LIVE] > 0

    def sizes(self) -> dict[str, int]:
        degrees = self.nodes["history"][:FIRST_ENTITY, LATEST, DEGREE]
        held = sum(table.nbytes for table in self.tables.values())
        return {
            "entities": int(degrees[STREAM]),
            "transients": self.entities.size - self.nodes.size,
            "pairs": self.pairs.size - 1,
            "live_edges": int(degrees[ORIGIN]),
            "bytes": held + self.names.nbytes,
            **{name: self.total(name) for name in TOTALS if name not in ("rows", "until_check")},
            **self.clock.counts(),
        }
