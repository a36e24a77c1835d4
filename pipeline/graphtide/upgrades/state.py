"""Snapshots and summaries of formats 1 and 2, which kept the graph and the beliefs apart.

They do not say what their columns mean, so they are read under the model that they were written under.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.beliefs.columns import FOLLOWED, GROUP, PREFIX
from graphtide.beliefs.layout import BeliefLayout
from graphtide.features.graph import FIRST_ENTITY
from graphtide.state import clock, mirrors
from graphtide.state.labels import stored_targets, text_codes
from graphtide.state.state import State
from graphtide.tables.arrow import to_numpy
from graphtide.tables.columns import VERSIONS, Arrays, Column
from graphtide.tables.names import read_names
from graphtide.tables.records import LATEST
from graphtide.upgrades.names import NODE_HISTORY, PAIR_HISTORY

_ROW_BITS = 0xFFFFFFFF  # of a link, whose high bits were its counterpart's life
_OF_ENTITIES = ("type", "labelled", "labels", "met")
_OF_DETAILS = ("updated", "attributes", "intrinsic", "extrinsic")
_OF_NODES = (
    *("life", "born", "clock", "activity", "profile", "counts", "degree", "link_times", "link_weights"),
    *("meetings", "recent_marks", "recent_moves", "mirrors", "summarised"),
)


def load_old_snapshot(state: State, arrays: Arrays, beliefs: BeliefLayout | None) -> None:
    """Fills an empty state that the snapshot's model has taken over."""
    _load_graph(state, arrays)
    if beliefs:
        _load_beliefs(state, arrays, beliefs)
    state.begin_epoch()


def _history(column: Column, fields: tuple[str, ...], values: np.ndarray) -> np.ndarray:
    return column.carry(replace(column, axes=(VERSIONS, fields)), values)


def _load_graph(state: State, arrays: Arrays) -> None:
    format_ = int(arrays["format"][0])
    names = read_names("names", arrays)[FIRST_ENTITY:]
    state.intern(names, np.zeros(len(names), bool), np.ones(len(names), bool))
    state.relations.intern(read_names("relations", arrays))
    state.pairs.append(len(arrays["pairs.keys"]) - 1)
    state.pairs["ends"][:] = arrays["pairs.keys"][:, :2]
    state.pairs["relation"][:] = arrays["pairs.keys"][:, 2]
    for name, fields, own in (
        ("nodes", NODE_HISTORY[format_], ("ring", "first_link")),
        ("pairs", PAIR_HISTORY[format_], ("next_link",)),
    ):
        table = state.tables[name]
        table["history"][:] = _history(table.columns["history"], fields, arrays[f"{name}.history"])
        for column in ("times", "marks", "embedding", *own):
            table[column][:] = arrays[f"{name}.{column}"]
    state.pairs.reindex()

    times = state.nodes["times"][FIRST_ENTITY:, LATEST]
    state.entities["known"][:] = state.alive()
    state.entities["touched"][FIRST_ENTITY:] = np.where(times, times | 1, 0)
    types = state.types_of(np.arange(state.entities.size))
    state.entities["transient"][:] = to_numpy(pc.is_in(types, pa.array(state.layout.transient, pa.string())))

    events, partners_seen, evicted_entities, evicted_pairs = arrays["totals"].tolist()
    state.stream["active"][:] = arrays["active"]
    state.stream["partners_seen"][:] = partners_seen
    state.count("events", events)
    state.count("evicted_entities", evicted_entities)
    state.count("evicted_pairs", evicted_pairs)
    now, skew, usual_gap, support = arrays["timeline"][:4].tolist()
    carried = {"now": now, "skew": skew, "usual_gap": usual_gap, "pause_from": now}
    for field, value in (carried | dict.fromkeys(("support", "pause_support", "steps"), support)).items():
        state.clock.values[clock.FIELDS.index(field)] = value


def _load_beliefs(state: State, arrays: Arrays, layout: BeliefLayout) -> None:
    def old(name: str) -> np.ndarray:
        return arrays[f"beliefs.{name}"]

    transient = old("entities.lasting") < 0
    slots = state.intern(read_names("beliefs.names", arrays), transient, ~transient)
    rows = state.entities["node"][slots[old("lasting.slot")]]
    entities = state.entities
    nodes = state.nodes
    for table, places, name, columns in (
        (entities, slots, "entities", _OF_ENTITIES),
        (nodes, rows, "lasting", _OF_NODES),
    ):
        for column in columns:
            table[PREFIX + column][places] = old(f"{name}.{column}")
        links = old(f"{name}.links")
        table[PREFIX + "links"][places] = np.append(rows, 0)[np.where(links, links & _ROW_BITS, -1)]
        table[PREFIX + "link_lives"][places] = links >> 32
    state.add_details(slots)
    for column in _OF_DETAILS:
        state.details[PREFIX + column][entities["detail"][slots]] = old(f"entities.{column}")
    from_one = np.append(0, slots)
    times, seats, partners = np.moveaxis(old("lasting.recent"), -1, 0)
    nodes[PREFIX + "voters"][rows] = from_one[old("lasting.voters")]
    nodes[PREFIX + "recent_times"][rows] = times
    nodes[PREFIX + "recent_seats"][rows] = seats + 1
    nodes[PREFIX + "recent_partners"][rows] = from_one[partners]

    shift = state.clock.skew - int(old("timeline")[1])  # beliefs had a clock of their own
    for table in (entities, nodes, state.details):
        for each in table.stored():
            if each.is_time and each.name.startswith(PREFIX) and shift:
                table[each.name][table[each.name] != 0] += shift
    only_here = slots[(old("entities.touched") > 0) & ~entities["known"][slots]]
    met = entities[PREFIX + "met"][only_here]
    entities["known"][only_here] = True
    entities["touched"][only_here] = np.where(met, met, state.clock.now) | 1

    _, rows_seen, _, ignored_labels = old("counters").tolist()
    state.count("rows", rows_seen)
    state.count("ignored_labels", ignored_labels)
    state.stream[FOLLOWED.name][:] = rows_seen
    _restate_labels(state, layout)


def _restate_labels(state: State, layout: BeliefLayout) -> None:
    """As they would have been given."""
    entities = state.entities
    first = 0
    for name, target in layout.targets:
        width = max(len(target.classes), 1)
        slots = np.flatnonzero(entities[PREFIX + "labels"][:, first])
        values = entities[PREFIX + "labels"][slots, first + 1 : first + 1 + width]
        first += 1 + width
        place = stored_targets(state).index(name)
        if target.classes:
            entities["label_text"][slots, place] = text_codes(target.classes)[values.argmax(axis=1)]
            entities["label_number"][slots, place] = np.nan
        else:
            entities["label_text"][slots, place] = text_codes(pa.array(values[:, 0]).cast(pa.string()))
            entities["label_number"][slots, place] = values[:, 0]


def upgraded_summaries(state: State, part: str, arrays: Arrays) -> Arrays:
    """A column that this shard's model has in another shape is left out."""
    format_ = int(arrays["format"][0])
    if format_ >= mirrors.FORMAT:
        return arrays
    upgraded = dict(arrays)
    if part != GROUP:
        upgraded["fields"] = mirrors.pack_fields(NODE_HISTORY[format_])
    for table, column in mirrors.mirrored(state, GROUP if part == GROUP else ""):
        values = upgraded.get(column.name.removeprefix(PREFIX))
        if values is not None and values.shape[1:] == column.shape[column.is_versioned :]:
            upgraded[mirrors.key_of(table, column)] = values
    return upgraded
