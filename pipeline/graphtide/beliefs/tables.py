"""The arrays that hold belief state, and the constants that the kernels need to read them."""

from typing import NamedTuple

import numpy as np

from graphtide.beliefs.frames import Framer
from graphtide.beliefs.layout import NONE, Layout, places

LINKS = 64  # the counterparts that an entity remembers, and so a label's fan-out
RECENT = 8  # the interactions that a query can name as causes
VOTERS = 4  # for each class, the labelled counterparts that it can name beside the links
CHANNELS = 5  # label counts: at three time scales, by contacts, and by counterparts
SPANS = 2  # activity: recent, and all time
FIXED_MARKS = 8
MARKS_A_NUMBER = 4


class Rules(NamedTuple):
    """A layout as arrays. One indexed by seat or type has a last entry for the unknown ones."""

    scales: np.ndarray  # [3] microseconds
    transient: np.ndarray  # [types]
    reach: np.ndarray  # [types]: how many links a reading follows
    group: np.ndarray  # [types, types]: where a reader pools its counterparts of a type, or NONE
    lane: np.ndarray  # [seats]: which of its entity's extrinsic states
    place: np.ndarray  # [seats]: which of its type's seats
    owns: np.ndarray  # [seats, attribute columns]: the columns that describe the participant
    numbers: np.ndarray  # the attribute columns with running statistics
    columns: np.ndarray  # [targets + 1]: a target's label columns are its total, then one for each class
    numeric: np.ndarray  # [targets]
    lanes: int
    places: int
    groups: int
    marks: int
    profile: int  # widths, as `readings` lays them out
    shares: int
    block: int
    features: int

    @classmethod
    def of(cls, layout: Layout, framer: Framer) -> "Rules":
        types, seats = layout.types, layout.seats
        reach, group = np.zeros(len(types) + 1, np.int64), np.full((len(types) + 1,) * 2, NONE)
        for _, reader, derived in layout.heads:
            transient = layout.ontology.is_transient(types[reader])
            reach[reader] = layout.transient_links if transient or derived else LINKS
            for number, name in enumerate(layout.counterparts(types[reader])):
                group[reader, types.index(name)] = number
        lanes = [*(layout.lanes.index((seat.type, seat.relation)) for seat in seats), NONE]
        lane = places([name for name, _ in layout.lanes])[lanes]
        place = places([seat.type for seat in seats])
        columns = np.cumsum([0, *(1 + max(len(target.classes), 1) for _, target in layout.targets)])
        count, place_count, groups = len(framer.numbers), int(place.max()) + 1, int(group.max()) + 1
        marks = FIXED_MARKS + MARKS_A_NUMBER * count + place_count * (1 + count)
        profile, shares = SPANS * marks + 2, CHANNELS * int(columns[-1])
        block = profile + shares + count
        return cls(
            np.array(layout.scales, np.float64),
            np.array([*map(layout.ontology.is_transient, types), False]),
            *(reach, group, lane, place, _owned_columns(layout, framer.columns)),
            np.array(framer.numbers, np.int64),
            columns,
            np.array([not target.classes for _, target in layout.targets]),
            *(max(int(lane.max()) + 1, 1), place_count, groups, marks, profile, shares, block),
            2 * len(framer.columns) + (1 + groups) * block,
        )


def _owned_columns(layout: Layout, columns: list[str]) -> np.ndarray:
    """A role owns what it lists. A transient one also owns what no role lists."""
    owns = np.zeros((len(layout.seats) + 1, len(columns)), bool)
    for number, seat in enumerate(layout.seats):
        declared = layout.ontology.interactions.get(seat.relation)
        listed = {name: role.attributes for name, role in declared.roles.items()} if declared else {}
        claimed = {attribute for attributes in listed.values() for attribute in attributes}
        transient = layout.ontology.is_transient(seat.type)
        owns[number] = [
            name in listed.get(seat.role, ()) or (transient and name not in claimed) for name in columns
        ]
    return owns


class Entities(NamedTuple):
    """A row for every entity, by slot. All zeros is an entity with no past."""

    type: np.ndarray
    home: np.ndarray  # the shard that owns it
    lasting: np.ndarray  # its row in Lasting, or NONE
    touched: np.ndarray  # the number of the last event that named it; 0 once deleted
    updated: np.ndarray  # [lanes + 1]: when each extrinsic state, then the intrinsic one, last changed
    attributes: np.ndarray  # the latest values, then 1 for each that was ever given
    labelled: np.ndarray  # for any target
    labels: np.ndarray  # [label columns]
    met: np.ndarray  # when a transient entity appeared
    links: np.ndarray  # a transient entity's counterparts, as references
    intrinsic: np.ndarray  # [state]
    extrinsic: np.ndarray  # [hops, lanes, state]

    @classmethod
    def empty(cls, layout: Layout, rules: Rules, intrinsic: int, extrinsic: int) -> "Entities":
        return cls(
            type=_empty(np.int16),
            home=_empty(np.int16),
            lasting=_empty(np.int32),
            touched=_empty(np.int64),
            updated=_empty(np.int64, rules.lanes + 1),
            attributes=_empty(np.float32, 2 * rules.owns.shape[1]),
            labelled=_empty(np.bool_),
            labels=_empty(np.float32, rules.columns[-1]),
            met=_empty(np.int64),
            links=_empty(np.int64, layout.transient_links if rules.transient.any() else 0),
            intrinsic=_empty(np.float32, intrinsic),
            extrinsic=_empty(np.float32, layout.hops, rules.lanes, extrinsic),
        )


class Lasting(NamedTuple):
    """What an entity that is not transient has besides.

    A reference to one is its row with its `life` in the high bits, so a deletion voids them all at once.
    """

    slot: np.ndarray
    life: np.ndarray  # from 1
    born: np.ndarray
    clock: np.ndarray  # its last interaction, to which `activity` and `counts` are decayed
    activity: np.ndarray  # [SPANS, marks]
    profile: np.ndarray  # `activity` as features
    counts: np.ndarray  # [CHANNELS, label columns]: the labels of those who link to it
    degree: np.ndarray
    links: np.ndarray  # [LINKS] references, the latest first
    link_times: np.ndarray
    link_weights: np.ndarray
    voters: np.ndarray  # [label columns, VOTERS]: slot + 1
    meetings: np.ndarray  # how many so far; the next goes to `meetings % RECENT`
    recent: np.ndarray  # [RECENT, 3]: time, seat, and a counterpart's slot + 1
    recent_marks: np.ndarray  # [RECENT, marks]
    recent_moves: np.ndarray  # [RECENT, width]: what each added to the extrinsic state
    mirrors: np.ndarray  # a bit for each shard, modulo 63, that holds a mirror
    summarised: np.ndarray  # a mirror whose counts come from its owner
    dirty: np.ndarray  # changed since the last summary

    @classmethod
    def empty(cls, layout: Layout, rules: Rules) -> "Lasting":
        columns = int(rules.columns[-1])
        return cls(
            slot=_empty(np.int32),
            life=_empty(np.int64),
            born=_empty(np.int64),
            clock=_empty(np.int64),
            activity=_empty(np.float64, SPANS, rules.marks),
            profile=_empty(np.float32, rules.profile),
            counts=_empty(np.float64, CHANNELS, columns),
            degree=_empty(np.int32),
            links=_empty(np.int64, LINKS),
            link_times=_empty(np.int64, LINKS),
            link_weights=_empty(np.float32, LINKS),
            voters=_empty(np.int32, columns, VOTERS),
            meetings=_empty(np.int64),
            recent=_empty(np.int64, RECENT, 3),
            recent_marks=_empty(np.float32, RECENT, rules.marks),
            recent_moves=_empty(np.float32, RECENT, layout.width),
            mirrors=_empty(np.int64),
            summarised=_empty(np.bool_),
            dirty=_empty(np.bool_),
        )


def _empty(dtype: type, *shape: int) -> np.ndarray:
    return np.zeros((0, *shape), dtype)
