"""The embedding updates that a batch calls for, and what each depends on (the paper's section 4.3).

A walk over the events computes no embedding. It writes down, for each update, the rows of a table that
it reads: row 0 is blank, row i is the result of update i - 1, and negative rows, counted from the table's
end, were copied from the state. The cell then fills the table in one pass, and `store` writes it back.
"""

from typing import NamedTuple

import numpy as np

from graphtide.compiled.kernels import inlined, inner, kernel, uniform
from graphtide.features.graph import Graph
from graphtide.tables.records import EARLIER, EMBEDDING, LATEST, STATE, Records

NEIGHBOURS = 6
BLANK = 0
ANCHOR, PARTNER, PAIR, NEWCOMERS, ROLES = range(5)
# A node's PAUSE and COUNT are of its earlier events in this role. A pair's PAUSE is since the reverse's last.
ELAPSED, FORWARD_COUNT, REVERSE_COUNT, PAUSE, COUNT, DRIVERS = range(6)
UPDATES = 0
LOADED = 1
_NOISE = 0.5


class UpdateLog(NamedTuple):
    reads: np.ndarray  # [updates, 1 + NEIGHBOURS]: the item's own row, then its neighbours' up to a BLANK
    event: np.ndarray  # [updates]
    role: np.ndarray  # [updates]
    slot: np.ndarray  # [updates]: of a pair if the role is PAIR, else of a node
    drivers: np.ndarray  # [updates, DRIVERS]
    loaded: np.ndarray  # [loads, STATE], filled from the end
    owners: np.ndarray  # [loads]: whose embedding each is: a node slot, or ~slot of a pair
    counts: np.ndarray

    @classmethod
    def with_room(cls, participants: int, links: int) -> "UpdateLog":
        """For events with this many participants in all, and for readings with this many links."""
        updates = 2 * participants
        loads = updates * (NEIGHBOURS + 2) + links
        return cls(
            np.empty((updates, 1 + NEIGHBOURS), np.int32),
            np.empty(updates, np.int32),
            np.empty(updates, np.int32),
            np.empty(updates, np.int32),
            np.empty((updates, DRIVERS), np.float32),
            np.empty((loads, STATE), np.float32),
            np.empty(loads, np.int32),
            np.zeros(2, np.int64),
        )

    def trimmed(self) -> "UpdateLog":
        updates = self.counts[UPDATES]
        first = len(self.loaded) - self.counts[LOADED]
        assert first >= 0, "the walk copied more embeddings than the log had room for"
        planned = (array[:updates] for array in (self.reads, self.event, self.role, self.slot, self.drivers))
        return UpdateLog._make([*planned, self.loaded[first:], self.owners[first:], self.counts])


@inlined
def row_of(log: UpdateLog, records: Records, slot: int, version: int, owner: int) -> int:
    """The table row with a record's embedding, copied from the state on first use."""
    if records.row[slot, version] == BLANK:
        log.counts[LOADED] += 1
        row = -log.counts[LOADED]
        for column in range(STATE):
            log.loaded[row, column] = records.embedding[slot, version, column]
        log.owners[row] = owner
        records.row[slot, version] = row
    return records.row[slot, version]


@inner
def seed_embedding(graph: Graph, log: UpdateLog, slot: int) -> None:
    """Section 3.4's starting noise, drawn from the node's name so that replays and mirrors agree."""
    graph.nodes.row[slot, LATEST] = BLANK
    row = row_of(log, graph.nodes, slot, LATEST, slot)
    for column in range(EMBEDDING):
        log.loaded[row, column] = _NOISE * (
            2 * uniform((np.int64(graph.digest[graph.entity[slot]]) << 8) + column) - 1
        )


@inlined
def plan_update(log: UpdateLog, records: Records, slot: int, event: int, role: int) -> int:
    """Add an update of an advanced record; returns its index, for the caller to add neighbours."""
    update = log.counts[UPDATES]
    log.counts[UPDATES] += 1
    log.reads[update] = BLANK
    log.reads[update, 0] = row_of(log, records, slot, LATEST, ~slot if role == PAIR else slot)
    log.event[update] = event
    log.role[update] = role
    log.slot[update] = slot
    log.drivers[update] = 0
    return update


@inlined
def commit_updates(graph: Graph, log: UpdateLog, first: int) -> None:
    """Point items at their new rows. Until now, all of one event's updates have read the state before it."""
    for update in range(first, log.counts[UPDATES]):
        rows = graph.pairs.row if log.role[update] == PAIR else graph.nodes.row
        rows[log.slot[update], LATEST] = update + 1


@inlined
def _store(records: Records, slot: int, table: np.ndarray) -> None:
    for version in (LATEST, EARLIER):
        row = records.row[slot, version]
        if row != BLANK:
            for column in range(STATE):
                records.embedding[slot, version, column] = table[row, column]
            records.row[slot, version] = BLANK


def abandon(graph: Graph, log: UpdateLog) -> None:
    """Ends a walk, given its trimmed log, and leaves the state's embeddings as they were."""
    graph.nodes.row[log.owners[log.owners >= 0]] = BLANK
    graph.pairs.row[~log.owners[log.owners < 0]] = BLANK


@kernel
def store(nodes: Records, pairs: Records, owners: np.ndarray, table: np.ndarray) -> None:
    """End a walk: write the filled table back to the state."""
    for owner in owners:
        if owner >= 0:
            _store(nodes, owner, table)
        else:
            _store(pairs, ~owner, table)
