"""How each kind of event changes the graph."""

import numpy as np

from graphtide.compiled.kernels import inlined, inner
from graphtide.features.counters import (
    ALIVE,
    DECLARED,
    DEGREE,
    EDGE_AGE,
    EVENTS,
    LIVE,
    OWN,
    RECEIVED,
    SENT,
    count_edges,
    note_contact,
    note_first_contact,
    take_turn,
)
from graphtide.features.graph import (
    ACTIVE,
    NO_RELATION,
    ORIGIN,
    OWN_MARKS,
    RECEIVED_MARKS,
    RING,
    SENT_MARKS,
    STRANGER,
    STREAM,
    Graph,
)
from graphtide.features.neighbours import AFTER_ALL, link_neighbours
from graphtide.features.popular import challenge
from graphtide.features.update_log import (
    ANCHOR,
    COUNT,
    ELAPSED,
    FORWARD_COUNT,
    NEWCOMERS,
    PAIR,
    PARTNER,
    PAUSE,
    REVERSE_COUNT,
    UPDATES,
    UpdateLog,
    commit_updates,
    plan_update,
    row_of,
    seed_embedding,
)
from graphtide.state.admission import Events
from graphtide.tables.pairs import find_pair, intern_pair
from graphtide.tables.records import (
    EARLIER,
    LATEST,
    NEVER,
    SINCE,
    TOTAL,
    Records,
    advance,
    blank,
    fire,
    note_marks,
)
from graphtide_schemas.kinds import MICROSECONDS, Kind

ADD_NODE, DELETE_NODE, ADD_EDGE, DELETE_EDGE, UPDATE_NODE, UPDATE_EDGE, INTERACTION = map(int, list(Kind)[:7])


@inlined
def is_possible(graph: Graph, events: Events, event: int) -> bool:
    """False for adding what has been added, and for changing or deleting what is absent."""
    kind = events.kind[event]
    first = events.offsets[event]
    node = graph.nodes.history[events.slots[first], LATEST]
    if kind == INTERACTION:
        return True
    if kind == ADD_NODE:
        # Every shard hears of it, but only its owner and those that mirror it have a use for it.
        return not node[DECLARED] and (events.owned[event] or node[ALIVE] > 0)
    if kind in (DELETE_NODE, UPDATE_NODE):
        return node[ALIVE] > 0
    pair = find_pair(graph.pair_index, events.slots[first], events.slots[first + 1], events.relation[event])
    return (graph.pairs.history[pair, LATEST, LIVE] > 0) != (kind == ADD_EDGE)


@inlined
def apply_event(graph: Graph, log: UpdateLog, events: Events, event: int) -> bool:
    """Apply a possible event and plan its embedding updates. Returns whether it brought a new node."""
    kind = events.kind[event]
    time = events.time[event]
    first = events.offsets[event]
    anchor = events.slots[first]
    first_update = log.counts[UPDATES]
    created = False
    touch_node(graph, STREAM, time)
    fire(graph.nodes, STREAM, SENT)
    if not graph.nodes.history[STREAM, LATEST, OWN + TOTAL]:
        fire(graph.nodes, STREAM, OWN)
    for position in range(first, events.offsets[event + 1]):
        slot = events.slots[position]
        touch_node(graph, slot, time)
        to_front(graph.ring[STREAM, LATEST], slot)
        if not graph.nodes.history[slot, LATEST, ALIVE]:
            counter = OWN if kind == ADD_NODE else SENT if position == first else RECEIVED
            _create_node(graph, log, slot, time, counter)
            created = True
    if kind == DELETE_NODE:
        _delete_node(graph, anchor, time)
        return created
    if kind == ADD_NODE:
        graph.nodes.history[anchor, LATEST, DECLARED] = 1
        touch_node(graph, ORIGIN, time)
        _note(graph.nodes, ORIGIN, OWN_MARKS, OWN, events, event)
        _plan_node_update(graph, log, ORIGIN, event, NEWCOMERS, OWN)
    counter = OWN if kind in (ADD_NODE, UPDATE_NODE, DELETE_EDGE) else SENT
    if counter == SENT:
        take_turn(graph.nodes.history[anchor, LATEST])
    if kind in (ADD_NODE, UPDATE_NODE):
        if not created:
            fire(graph.nodes, anchor, OWN)
        _note(graph.nodes, anchor, OWN_MARKS, OWN, events, event)
    else:
        fire(graph.nodes, anchor, counter)
        _note(graph.nodes, anchor, SENT_MARKS, SENT, events, event)
    for position in range(first + 1, events.offsets[event + 1]):
        if events.overheard[event]:
            _overhear(graph, log, events, event, anchor, events.slots[position])
        else:
            _connect(graph, log, events, event, anchor, events.slots[position])
    update = _plan_node_update(graph, log, anchor, event, ANCHOR, counter)
    if events.offsets[event + 1] > first + 1:
        for driver in (FORWARD_COUNT, REVERSE_COUNT):
            log.drivers[update, driver] = log.drivers[update - 1, driver]
    commit_updates(graph, log, first_update)
    return created


@inlined
def _connect(graph: Graph, log: UpdateLog, events: Events, event: int, source: int, target: int) -> None:
    kind = events.kind[event]
    time = events.time[event]
    relation = events.relation[event]
    nodes = graph.nodes
    pairs = graph.pairs
    pair = _touch_pair(graph, source, target, NO_RELATION, time)
    forward = pairs.history[pair, LATEST, EVENTS + TOTAL]
    answered = find_pair(graph.pair_index, target, source, NO_RELATION)
    reverse = pairs.history[answered, LATEST, EVENTS + TOTAL]
    pause = max(time - pairs.times[answered, LATEST], 0) / MICROSECONDS if reverse else NEVER
    elapsed = pairs.history[pair, LATEST, EVENTS + SINCE]
    note_contact(nodes, pairs, source, target, pair)
    count_edges(pairs.history[pair, LATEST], int(kind == ADD_EDGE) - int(kind == DELETE_EDGE))
    if relation != NO_RELATION:
        pair = _touch_pair(graph, source, target, relation, time)
        elapsed = pairs.history[pair, LATEST, EVENTS + SINCE]
        fire(pairs, pair, EVENTS)
    _note(pairs, pair, OWN_MARKS, EVENTS, events, event)
    history = pairs.history[pair, LATEST]
    history[EDGE_AGE] = history[EDGE_AGE] + elapsed if history[LIVE] else 0
    if kind in (ADD_EDGE, DELETE_EDGE):
        _set_live(graph, pair, time, kind == ADD_EDGE)
    _receive(graph, events, event, source, target)

    update = plan_update(log, pairs, pair, event, PAIR)
    log.reads[update, 1] = row_of(log, nodes, source, LATEST, source)
    log.reads[update, 2] = row_of(log, nodes, target, LATEST, target)
    log.drivers[update, ELAPSED] = elapsed if forward else 0
    log.drivers[update, PAUSE] = pause
    log.drivers[update, COUNT] = forward
    for planned in (update, _plan_node_update(graph, log, target, event, PARTNER, RECEIVED)):
        log.drivers[planned, FORWARD_COUNT] = forward
        log.drivers[planned, REVERSE_COUNT] = reverse


@inner
def _overhear(graph: Graph, log: UpdateLog, events: Events, event: int, source: int, target: int) -> None:
    """`_connect` for a pair that other shards keep. The source's ring stands in for its history."""
    have_met = False
    for neighbour in graph.ring[source, LATEST]:
        have_met |= neighbour == target
    if not have_met:
        note_first_contact(graph.nodes, source, target)
    _receive(graph, events, event, source, target)
    update = _plan_node_update(graph, log, target, event, PARTNER, RECEIVED)
    log.drivers[update, FORWARD_COUNT] = log.drivers[update, REVERSE_COUNT] = have_met


@inlined
def _receive(graph: Graph, events: Events, event: int, source: int, target: int) -> None:
    if events.relation[event] != NO_RELATION:
        fire(
            graph.pairs,
            _touch_pair(graph, STREAM, target, events.relation[event], events.time[event]),
            EVENTS,
        )
    fire(graph.nodes, target, OWN if events.kind[event] == DELETE_EDGE else RECEIVED)
    _note(graph.nodes, target, RECEIVED_MARKS, RECEIVED, events, event)
    to_front(graph.ring[source, LATEST], target)
    to_front(graph.ring[target, LATEST], source)
    note_active(graph, target)


@inlined
def note_active(graph: Graph, slot: int) -> None:
    graph.active[graph.partners_seen[0] % ACTIVE] = slot
    graph.partners_seen[0] += 1
    challenge(graph, slot)


@inlined
def _plan_node_update(graph: Graph, log: UpdateLog, slot: int, event: int, role: int, counter: int) -> int:
    nodes = graph.nodes
    update = plan_update(log, nodes, slot, event, role)
    if nodes.history[slot, EARLIER, ALIVE] or slot == ORIGIN:
        # An owner's summary can put a mirror ahead of this shard's clock.
        elapsed = max(nodes.times[slot, LATEST] - nodes.times[slot, EARLIER], 0)
        log.drivers[update, ELAPSED] = elapsed / MICROSECONDS
        earlier = nodes.history[slot, EARLIER, counter:]
        if earlier[TOTAL]:
            log.drivers[update, PAUSE] = earlier[SINCE] + elapsed / MICROSECONDS
            log.drivers[update, COUNT] = earlier[TOTAL]
    link_neighbours(graph, log, slot, AFTER_ALL, log.reads[update, 1:])
    return update


@inlined
def _note(records: Records, slot: int, block: int, counter: int, events: Events, event: int) -> None:
    count = records.history[slot, LATEST, counter + TOTAL]
    note_marks(records.marks[slot, LATEST, block], count, events.values[event], events.present[event])


@inlined
def touch_node(graph: Graph, slot: int, time: int) -> None:
    graph.nodes.unsaved[slot] = True
    if graph.nodes.times[slot, LATEST] != time:
        for rank in range(RING):
            graph.ring[slot, EARLIER, rank] = graph.ring[slot, LATEST, rank]
        advance(graph.nodes, slot, time)


@inlined
def _touch_pair(graph: Graph, source: int, target: int, relation: int, time: int) -> int:
    pair = intern_pair(graph.pair_index, source, target, relation)
    advance(graph.pairs, pair, time)
    chain(graph, pair)
    return pair


@inlined
def chain(graph: Graph, pair: int) -> None:
    """Put a pair in the chains of both its ends, unless it is there."""
    for side in range(2):
        if not graph.next_link[pair, side]:
            slot = graph.pair_index.ends[pair, side]
            graph.next_link[pair, side] = graph.first_link[slot] + 1
            graph.first_link[slot] = 2 * pair + side


@inlined
def to_front(ring: np.ndarray, slot: int) -> None:
    carried = np.int32(slot)
    for rank in range(RING):
        carried, ring[rank] = ring[rank], carried
        if carried == slot or not carried:
            break


@inner
def _create_node(graph: Graph, log: UpdateLog, slot: int, time: int, counter: int) -> None:
    touch_node(graph, ORIGIN, time)
    fire(graph.nodes, ORIGIN, counter)
    to_front(graph.ring[ORIGIN, LATEST], slot)
    graph.nodes.history[STREAM, LATEST, DEGREE] += 1
    graph.nodes.history[slot, LATEST, ALIVE] = 1
    fire(graph.nodes, slot, OWN)
    seed_embedding(graph, log, slot)


@inner
def _set_live(graph: Graph, pair: int, time: int, live: bool) -> None:
    graph.pairs.history[pair, LATEST, LIVE] = live
    for end in range(3):
        slot = graph.pair_index.ends[pair, end] if end < 2 else ORIGIN
        touch_node(graph, slot, time)
        # A mirror's degree comes from its owner, who may not yet have counted this edge.
        history = graph.nodes.history[slot, LATEST]
        history[DEGREE] = max(history[DEGREE] + (1 if live else -1), 0)


@inner
def _delete_node(graph: Graph, slot: int, time: int) -> None:
    link = graph.first_link[slot]
    while link:
        pair, side = divmod(link, 2)
        advance(graph.pairs, pair, time)
        if graph.pairs.history[pair, LATEST, LIVE]:
            _set_live(graph, pair, time, False)
        blank(graph.pairs, pair)
        link = graph.next_link[pair, side] - 1
        graph.next_link[pair, side] = 0
    graph.first_link[slot] = 0
    graph.ring[slot, LATEST] = STRANGER
    graph.nodes.history[STREAM, LATEST, DEGREE] -= 1
    blank(graph.nodes, slot)
