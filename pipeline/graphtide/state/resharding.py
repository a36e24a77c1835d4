"""From some shards' states to another number's: join what their owners know, then cut out each new part."""

from collections.abc import Sequence

import numpy as np

from graphtide.config.options import Shard
from graphtide.features.counters import ALIVE, DEGREE, LIVE
from graphtide.features.graph import FIRST_ENTITY, ORIGIN, STRANGER, STREAM
from graphtide.state import labels
from graphtide.state.compaction import compact, relink
from graphtide.state.eviction import KEPT_SHARE, Farewell
from graphtide.state.state import State
from graphtide.tables.columns import Table
from graphtide.tables.pairs import intern_pairs
from graphtide.tables.records import EARLIER, LATEST
from graphtide_schemas.errors import GraphtideError

_ROWS_AT_ONCE = 65_536
_OWN_BUSINESS = ("node", "entity", "ends", "relation")  # the whole has set these for itself


def join(whole: State, parts: Sequence[State]) -> None:
    """Fills an empty state with each entity and pair as its owner has it, or else as some mirror does.

    Tallies stay empty, for beliefs to count again.
    """
    for part in parts:
        labels.add_targets(whole, list(labels.stored_targets(part)))
        for name, table in part.tables.items():
            whole.declare(
                whole.tables[name], [c for c in table.stored() if c.name not in whole.tables[name].columns]
            )
    leader = max(parts, key=lambda part: part.clock.now - part.clock.skew)
    numbers = [_enter(whole, part) for part in parts]
    for of_owners in (False, True):
        for part, renumbered in zip(parts, numbers, strict=True):
            shift = leader.clock.skew - part.clock.skew
            for name, (held, owned) in _held_and_owned(part, part is leader).items():
                rows = np.flatnonzero(held & (owned == of_owners))
                _copy_rows(part.tables[name], whole.tables[name], rows, renumbered[name], renumbered, shift)
    _count_into_degree(whole, STREAM, whole.nodes, ALIVE)
    _count_into_degree(whole, ORIGIN, whole.pairs, LIVE)
    relink(whole)
    whole.begin_epoch()


def _count_into_degree(whole: State, node: int, table: Table, field: int) -> None:
    """Each shard knew only its share of the live nodes and edges, as they are and before the latest time."""
    values = table["history"][:, :, field]
    is_recent = table["times"][:, LATEST] >= whole.nodes["times"][node, LATEST]
    degrees = whole.nodes["history"][node, :, DEGREE]
    degrees[LATEST] = np.count_nonzero(values[:, LATEST])
    degrees[EARLIER] = np.count_nonzero(np.where(is_recent, values[:, EARLIER], values[:, LATEST]))


def _enter(whole: State, part: State) -> dict[str, np.ndarray]:
    """Gives the whole a row for each of a part's. Returns their numbers there, by table."""
    has_node = part.entities["node"] != STRANGER
    entities = whole.intern(part.names.column, part.entities["transient"], has_node)
    nodes = whole.entities["node"][entities[part.nodes["entity"]]]
    relations = whole.relations.intern(part.relations.column)
    pairs = np.empty(part.pairs.size, np.int64)
    whole.pairs.make_room(len(pairs))
    intern_pairs(whole.pairs.index, nodes[part.pairs["ends"]], relations[part.pairs["relation"]], pairs)
    whole.pairs.note_new_rows()
    details = np.append(0, whole.details.append(part.details.size - 1))
    whole.details["entity"][details] = entities[part.details["entity"]]
    return {
        "entities": entities,
        "nodes": nodes,
        "relations": relations,
        "pairs": pairs,
        "details": details,
        "stream": np.array([0]),
    }


def _held_and_owned(part: State, leads: bool) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """By table, the rows that hold anything, and those on which this part has the last word."""
    owned = part.entities["digest"] % part.shard.count == part.shard.index
    owned[:FIRST_ENTITY] = leads
    held = part.entities["touched"] != 0
    held[:FIRST_ENTITY] = leads
    entity = part.nodes["entity"]
    sources, targets = part.pairs["ends"].T
    deciding = np.where(sources == STREAM, targets, sources)
    return {
        "entities": (held, owned),
        "nodes": (held[entity], owned[entity]),
        "pairs": (np.ones(part.pairs.size, bool), owned[entity[deciding]]),
        "details": (np.arange(part.details.size) > 0, owned[part.details["entity"]]),
        "stream": (np.array([leads]), np.array([leads])),
    }


def _copy_rows(
    source: Table,
    target: Table,
    rows: np.ndarray,
    places: np.ndarray,
    numbers: dict[str, np.ndarray],
    shift: int,
) -> None:
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        chosen = rows[first : first + _ROWS_AT_ONCE]
        for column in source.stored():
            if column.name in _OWN_BUSINESS:
                continue
            values = target.columns[column.name].carry(column, source[column.name][chosen])
            if column.refers_to:
                values = numbers[column.refers_to][values]
            if column.is_time:
                values = np.where(values == 0, 0, values + shift)
            target[column.name][places[chosen]] = values


def cut(state: State, farewell: Farewell) -> None:
    """Leaves of a whole state its shard's own entities and pairs, and as many mirrors as its caps allow."""
    capacity = state.capacity
    shard = state.shard
    entities = state.entities
    lasts = entities["node"] != STRANGER
    owned = entities["known"] & (entities["digest"] % shard.count == shard.index)
    entity_of_end = state.nodes["entity"][state.pairs["ends"]]
    kept_pairs = owned[entity_of_end].any(axis=1)

    near = np.zeros(entities.size, bool)
    near[entity_of_end[kept_pairs]] = True
    for column in entities.stored():
        if column.refers_to == "nodes":
            met = state.nodes["entity"][entities[column.name].reshape(entities.size, -1)]
            near |= owned[met].any(axis=1)
    needed = owned | (near & ~lasts)
    needed[entity_of_end[kept_pairs & state.live_edges()]] = True
    _check_fit("entities", needed & lasts, capacity.entities, shard)
    _check_fit("transients", needed & ~lasts, capacity.transients, shard)
    _check_fit("pairs", kept_pairs, capacity.pairs, shard)

    # Other mirrors fill the room that is left: first the counterparts of its own, then the latest active.
    # Deleted nodes come last, and stay only because they hold places in rings.
    others = np.flatnonzero((entities["touched"] != 0) & lasts & ~needed)
    best_first = others[
        np.lexsort((entities["touched"][others], near[others], entities["known"][others]))[::-1]
    ]
    room = max(int(KEPT_SHARE * capacity.entities) - np.count_nonzero(needed & lasts), 0)
    needed[best_first[:room]] = True
    needed[:FIRST_ENTITY] = True
    farewell(np.flatnonzero(~needed))
    compact(state, needed, kept_pairs)
    state.count("until_check", -state.total("until_check"))


def _check_fit(sort: str, rows: np.ndarray, cap: int, shard: Shard) -> None:
    if np.count_nonzero(rows) > cap:
        raise GraphtideError(
            f"shard {shard.index} of {shard.count} would need {np.count_nonzero(rows):,} {sort}, "
            f"over the cap of {cap:,}: raise capacity.{sort}, or choose more shards"
        )
