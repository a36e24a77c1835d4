"""The one way into the state: names become rows, times move the clock, and attributes become numbers.

`admit` comes before the walk, which decides whether each event is possible, and `settle` after it.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.compiled.kernels import kernel
from graphtide.features.attributes import Encoded
from graphtide.features.graph import NO_RELATION
from graphtide.features.numbers import read_numbers
from graphtide.state.labels import NO_LABEL, GivenLabels, read_labels, stored_targets
from graphtide.state.overhearing import IS_ANNOUNCED_KIND
from graphtide.state.state import State
from graphtide.tables.arrow import entity_names, flattened, to_numpy
from graphtide.tables.names import ABSENT, digests
from graphtide_schemas.kinds import Kind

_LABEL = int(Kind.LABEL)
_DELETE_NODE = int(Kind.DELETE_NODE)
PAIRS_A_PARTNER = 3  # at most: the two's, theirs in the relation, and anyone's with the target in it


class AdmittedRows(NamedTuple):
    """Every row of a batch, with every participant."""

    kind: np.ndarray
    time: np.ndarray  # on the stream's clock
    believed_time: np.ndarray  # see Placed
    offsets: np.ndarray  # row r's participants are slots[offsets[r] : offsets[r + 1]], the anchor first
    slots: np.ndarray  # rows of `entities`; ABSENT for one that this shard has no use for
    owned: np.ndarray  # this shard owns the anchor
    concerns: np.ndarray  # it owns some participant, or every shard needs the row
    applied: np.ndarray  # False for an impossible event. `settle` fills it in


class Events(NamedTuple):
    """The rows that are not labels, with the participants that join the graph."""

    kind: np.ndarray
    time: np.ndarray
    relation: np.ndarray  # a slot of State.relations, or NO_RELATION where none is kept
    offsets: np.ndarray
    slots: np.ndarray  # rows of `nodes`
    members: np.ndarray  # where each of those is in AdmittedRows.slots
    owned: np.ndarray
    overheard: np.ndarray  # it owns none of them, so it refreshes their mirrors and keeps no pair
    values: np.ndarray  # Encoded.values
    present: np.ndarray  # Encoded.present
    possible: np.ndarray  # the walk fills it in


class Admitted(NamedTuple):
    batch: pa.RecordBatch
    rows: AdmittedRows
    labels: GivenLabels
    # The rest have an entry for each event.
    event_batch: pa.RecordBatch
    events: Events
    attributes: Encoded
    relation_codes: np.ndarray
    timing: np.ndarray  # LATE, FUTURE or 0
    stated_time: np.ndarray


class _Entities(NamedTuple):
    transient: np.ndarray
    known: np.ndarray
    touched: np.ndarray
    unsaved: np.ndarray


def without_labels(batch: pa.RecordBatch) -> pa.RecordBatch:
    is_event = batch["kind"].to_numpy() != Kind.LABEL
    return batch if is_event.all() else batch.filter(is_event)


def admit(state: State, batch: pa.RecordBatch) -> Admitted:
    batch, _ = read_numbers(batch, state.layout.encoding.numbers)
    kinds = batch["kind"].to_numpy().astype(np.int64)
    is_event = kinds != Kind.LABEL
    offsets, participants = flattened(batch["participants"])
    offsets = offsets.astype(np.int64)
    row_of = np.repeat(np.arange(len(kinds)), offsets[1:] - offsets[:-1])
    names = entity_names(participants)
    transient = _is_transient(participants, state.layout.transient)
    in_graph = _joins_graph(kinds, offsets, row_of, transient)

    is_own = np.ones(len(names), bool)
    concerns = np.ones(len(kinds), bool)
    if state.shard.count > 1:
        is_own = digests(names) % state.shard.count == state.shard.index
        concerns = np.logical_or.reduceat(is_own, offsets[:-1]) | ~IS_ANNOUNCED_KIND[kinds]
    # A transient entity's label goes to every shard, and few have met it.
    has_use = (is_own | (concerns & is_event)[row_of]) & state.reader.keeps_transients
    needs_node = in_graph | ~transient
    slots = state.intern(names, transient, needs_node, may_add=needs_node | has_use)

    stated_time = batch["time"].to_numpy()
    time, timing, believed = state.clock.place(stated_time, is_event)
    rows = AdmittedRows(
        kinds, time, believed, offsets, slots, is_own[offsets[:-1]], concerns, np.ones(len(kinds), bool)
    )
    labels = read_labels(state, batch, ~is_event)
    event_batch = batch.filter(is_event) if len(labels.rows) else batch
    attributes = state.layout.encoding.encode(event_batch["attributes"])
    return Admitted(
        batch=batch,
        rows=rows,
        labels=labels,
        event_batch=event_batch,
        events=_events(state, event_batch, rows, in_graph, is_own, attributes),
        attributes=attributes,
        relation_codes=state.layout.relations.of(event_batch["relation"]),
        timing=timing[is_event],
        stated_time=stated_time[is_event],
    )


def _events(
    state: State,
    batch: pa.RecordBatch,
    rows: AdmittedRows,
    in_graph: np.ndarray,
    is_own: np.ndarray,
    attributes: Encoded,
) -> Events:
    is_event = rows.kind != Kind.LABEL
    kinds = rows.kind[is_event]
    offsets = _offsets_among(in_graph, rows.offsets[:-1][is_event])
    members = in_graph.nonzero()[0]
    if (offsets[1:] - offsets[:-1]).max(initial=0) > 2:
        members = members[_canonical_order(offsets, state.entities["digest"][rows.slots[members]])]
    state.pairs.make_room(PAIRS_A_PARTNER * (len(members) - len(kinds)))
    keeps_relation = keeps_relations(state, kinds)
    relation = np.full(len(kinds), NO_RELATION, np.int32)
    if keeps_relation.any():
        relation = state.relations.intern(batch["relation"], keeps_relation) * keeps_relation
    return Events(
        kind=kinds,
        time=rows.time[is_event],
        relation=relation,
        offsets=offsets,
        slots=state.entities["node"][rows.slots[members]],
        members=members,
        owned=rows.owned[is_event],
        overheard=~np.logical_or.reduceat(is_own[in_graph], offsets[:-1]),
        values=attributes.values,
        present=attributes.present,
        possible=np.zeros(len(kinds), bool),
    )


def keeps_relations(state: State, kinds: np.ndarray) -> np.ndarray:
    """An edge is always known by its relation; an interaction only if the layout asks for it."""
    return (kinds != Kind.INTERACTION) | state.layout.by_relation


def lasting_participants(events: pa.RecordBatch, transient: tuple[str, ...]) -> tuple[np.ndarray, pa.Array]:
    """Offsets and names of the participants that join the graph, for a batch without labels."""
    offsets, participants = flattened(events["participants"])
    row_of = np.repeat(np.arange(len(events)), np.diff(offsets))
    kept = _joins_graph(events["kind"].to_numpy(), offsets, row_of, _is_transient(participants, transient))
    return _offsets_among(kept, offsets[:-1]), entity_names(participants).filter(kept)


def _is_transient(participants: pa.StructArray, types: tuple[str, ...]) -> np.ndarray:
    if not types:
        return np.zeros(len(participants), bool)
    return to_numpy(pc.is_in(participants.field("type"), pa.array(types)))


def _joins_graph(
    kinds: np.ndarray, offsets: np.ndarray, row_of: np.ndarray, transient: np.ndarray
) -> np.ndarray:
    """For each participant. An anchor and an edge's ends always do, and a label's entity does not."""
    is_end = (kinds != Kind.INTERACTION)[row_of] & (np.arange(len(row_of)) - offsets[row_of] < 2)
    joins = ~transient | is_end
    joins[offsets[:-1]] = kinds != Kind.LABEL
    return joins


def _offsets_among(kept: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The offsets of the lists that begin at `starts`, counting only the kept elements."""
    before = np.zeros(len(kept) + 1, np.int64)
    kept.cumsum(out=before[1:])
    return np.concatenate([before[starts], before[-1:]])


def _canonical_order(offsets: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """Each event's anchor, then its other participants by hash, so that their given order changes nothing."""
    rank = digests.astype(np.int64) + 1
    rank[offsets[:-1]] = 0
    event = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    return np.argsort((event << 33) + rank, kind="stable")


def settle(state: State, admitted: Admitted) -> None:
    """Notes in the entity table what the rows did, now that the walk has found which were possible."""
    rows = admitted.rows
    state.pairs.note_new_rows()
    rows.applied[rows.kind != Kind.LABEL] = admitted.events.possible
    # An entity that is not in the graph may still have a label, which its deletion must not leave behind.
    rows.applied[rows.kind == Kind.DELETE_NODE] = True
    arrays = state.entities.arrays
    texts, numbers = (arrays["label_text"], arrays["label_number"]) if stored_targets(state) else _NO_TARGETS
    unmatched = _settle(state.entities.view(_Entities), texts, numbers, rows, admitted.labels)
    state.count("unmatched_labels", unmatched)
    state.count("rows", len(rows.kind))
    state.count("events", len(admitted.events.kind))


_NO_TARGETS = (np.zeros((0, 0), np.uint32), np.zeros((0, 0), np.float32))


@kernel
def _settle(
    entities: _Entities, texts: np.ndarray, numbers: np.ndarray, rows: AdmittedRows, labels: GivenLabels
) -> int:
    """Returns how many labels were of transient entities that this shard owns and does not know."""
    unmatched = 0
    label = -1
    for row, kind in enumerate(rows.kind):
        label += kind == _LABEL
        for slot in rows.slots[rows.offsets[row] : rows.offsets[row + 1]]:
            if slot == ABSENT or not rows.applied[row]:
                continue
            if kind == _LABEL:
                unmatched += rows.owned[row] and entities.transient[slot] and not entities.known[slot]
                if labels.target[label] != ABSENT:
                    texts[slot, labels.target[label]] = labels.text[label]
                    numbers[slot, labels.target[label]] = labels.number[label]
            elif kind == _DELETE_NODE:
                for target in range(texts.shape[1]):
                    texts[slot, target] = NO_LABEL
                    numbers[slot, target] = 0
            entities.known[slot] = kind != _DELETE_NODE
            entities.touched[slot] = rows.time[row] | 1  # so that it is never 0
            entities.unsaved[slot] = True
    return unmatched
