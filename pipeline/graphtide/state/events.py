"""A batch of events as the numbers that the kernels read."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.config.options import Shard
from graphtide.state.attributes import Encoded
from graphtide.state.entities import entity_names, flattened, strings
from graphtide.state.state import GraphState
from graphtide_schemas.kinds import Kind


class Events(NamedTuple):
    kind: np.ndarray
    time: np.ndarray  # on the stream's clock
    relation: np.ndarray  # a slot of GraphState.relations, or NO_RELATION where none is kept
    offsets: np.ndarray  # event e's participants are slots[offsets[e] : offsets[e + 1]], the anchor first
    slots: np.ndarray
    owned: np.ndarray  # this shard owns the anchor
    overheard: np.ndarray  # it owns no participant, so it refreshes their mirrors and keeps no pair
    values: np.ndarray  # Encoded.values
    present: np.ndarray  # Encoded.present


class Admitted(NamedTuple):
    """Events whose entities have slots and whose times have moved the clock, ready to be walked."""

    events: Events
    attributes: Encoded
    relation_codes: np.ndarray
    timing: np.ndarray  # LATE, FUTURE or 0
    stated_time: np.ndarray


def without_labels(batch: pa.RecordBatch) -> pa.RecordBatch:
    is_event = batch["kind"].to_numpy() != Kind.LABEL
    return batch if is_event.all() else batch.filter(is_event)


def lasting_participants(batch: pa.RecordBatch, transient: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Offsets and names of the participants that join the graph. An anchor and an edge's ends always do."""
    offsets, participants = flattened(batch["participants"])
    names = entity_names(participants)
    if transient:
        kept = ~strings(pc.is_in(participants.field("type"), pa.array(transient)))
        kept |= np.repeat(batch["kind"].to_numpy() != Kind.INTERACTION, np.diff(offsets))
        kept[offsets[:-1]] = True
        offsets, names = np.concatenate([[0], np.cumsum(kept)])[offsets], names[kept]
    return offsets.astype(np.int64), names


def kept_relations(state: GraphState, kinds: np.ndarray, relations: np.ndarray) -> np.ndarray:
    """An edge is always known by its relation; an interaction only if the layout asks for it."""
    return relations if state.layout.by_relation else np.where(kinds == Kind.INTERACTION, "", relations)


def admit(state: GraphState, batch: pa.RecordBatch, shard: Shard) -> Admitted:
    layout, kinds = state.layout, batch["kind"].to_numpy().astype(np.int64)
    offsets, names = lasting_participants(batch, layout.transient)
    slots = state.intern(names)
    sizes = offsets[1:] - offsets[:-1]
    if sizes.max(initial=0) > 2:
        slots = slots[canonical_order(offsets, state.graph.digest[slots])]
    state.reserve(pairs=3 * (len(slots) - len(kinds)))
    stated_time, relations = batch["time"].to_numpy(), strings(batch["relation"])
    time, timing = state.timeline.place(stated_time)
    attributes = layout.encoding.encode(batch["attributes"])
    relation = state.relations.intern(kept_relations(state, kinds, relations))
    owned = state.owned(slots, shard)
    overheard = ~np.logical_or.reduceat(owned, offsets[:-1])
    events = Events(
        kinds,
        time,
        relation,
        offsets,
        slots,
        owned[offsets[:-1]],
        overheard,
        attributes.values,
        attributes.present,
    )
    return Admitted(events, attributes, layout.relations.of(relations), timing, stated_time)


def canonical_order(offsets: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """Each event's anchor, then its other participants by hash, so that their given order changes nothing."""
    rank = digests.astype(np.int64) + 1
    rank[offsets[:-1]] = 0
    return np.argsort((np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)) << 33) + rank, kind="stable")
