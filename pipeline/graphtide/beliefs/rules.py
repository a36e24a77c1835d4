"""A layout as the constants and arrays that the belief kernels read."""

from typing import NamedTuple

import numpy as np

from graphtide.beliefs.frames import Framer
from graphtide.beliefs.layout import NONE, BeliefLayout, places
from graphtide.beliefs.patterns import PATTERN_FEATURES

LINKS = 64  # the counterparts that an entity remembers, and so a label's fan-out
RECENT = 8  # the interactions that a query can name as causes
VOTERS = 4  # for each class, the labelled counterparts that it can name beside the links
CHANNELS = 5  # label counts: at three time scales, by contacts, and by counterparts
SPANS = 2  # activity: recent, and all time
FIXED_MARKS = 8
MARKS_A_NUMBER = 4
TRANSFERS = 16  # those that a node remembers in each direction
RECENT_TRANSIENTS = 16_384  # those that still have their details


class Rules(NamedTuple):
    """A layout as arrays. One indexed by seat or type has a last entry for the unknown ones."""

    scales: np.ndarray  # [3] microseconds
    transient: np.ndarray  # [types]
    reach: np.ndarray  # [types]: how many links a reading follows
    group: np.ndarray  # [types, types]: where a reader pools its counterparts of a type, or NONE
    repeats: np.ndarray  # [types, types]: how many blocks, from there on, it has for that type
    lane: np.ndarray  # [seats]: which of its entity's extrinsic states
    place: np.ndarray  # [seats]: which of its type's seats
    owns: np.ndarray  # [seats, attribute columns]: the columns that describe the participant
    numbers: np.ndarray  # the attribute columns with running statistics
    columns: np.ndarray  # [targets + 1]: a target's label columns are its total, then one for each class
    numeric: np.ndarray  # [targets]
    amount: int  # the attribute column of a transfer's amount, or NONE
    amount_units: tuple[float, float]  # its centre and scale
    pairs: int  # the first of a transient entity's tallies are of pairs, and the rest of categories
    tallies: int
    lanes: int
    places: int
    groups: int
    marks: int
    profile: int  # widths, as `readings` lays them out
    shares: int
    patterns: int
    block: int
    features: int

    @classmethod
    def of(cls, layout: BeliefLayout, framer: Framer) -> "Rules":
        types = layout.types
        seats = layout.seats
        reach = np.zeros(len(types) + 1, np.int64)
        group = np.full((len(types) + 1,) * 2, NONE)
        repeats = np.zeros_like(group)
        for _, reader, derived in layout.heads:
            transient = layout.ontology.is_transient(types[reader])
            reach[reader] = layout.transient_links if transient or derived else LINKS
            of_blocks = [types.index(block.type) for block in layout.blocks(types[reader])]
            for other in of_blocks:
                group[reader, other] = of_blocks.index(other)
                repeats[reader, other] = of_blocks.count(other)
        lanes = [*(layout.lanes.index((seat.type, seat.relation)) for seat in seats), NONE]
        lane = places([name for name, _ in layout.lanes])[lanes]
        place = places([seat.type for seat in seats])
        columns = np.cumsum([0, *(1 + max(len(target.classes), 1) for _, target in layout.targets)])
        count = len(framer.numbers)
        place_count = int(place.max()) + 1
        groups = int(repeats.sum(axis=1).max())
        marks = FIXED_MARKS + MARKS_A_NUMBER * count + place_count * (1 + count)
        profile = SPANS * marks + 2
        shares = CHANNELS * int(columns[-1])
        reads = layout.reads
        amount = NONE if reads.amount is None else framer.columns.index(reads.amount)
        patterns = len(PATTERN_FEATURES) * (amount != NONE)
        block = profile + shares + count + patterns
        tallies = reads.pairs + len(reads.categories)
        return cls(
            scales=np.array(layout.scales, np.float64),
            transient=np.array([*map(layout.ontology.is_transient, types), False]),
            reach=reach,
            group=group,
            repeats=repeats,
            lane=lane,
            place=place,
            owns=_owned_columns(layout, framer.columns),
            numbers=np.array(framer.numbers, np.int64),
            columns=columns,
            numeric=np.array([not target.classes for _, target in layout.targets], bool),
            amount=amount,
            amount_units=(0.0, 1.0) if amount == NONE else framer.units[amount],
            pairs=reads.pairs,
            tallies=tallies,
            lanes=max(int(lane.max()) + 1, 1),
            places=place_count,
            groups=groups,
            marks=marks,
            profile=profile,
            shares=shares,
            patterns=patterns,
            block=block,
            features=2 * len(framer.columns) + (1 + groups) * block + tallies * shares,
        )


def _owned_columns(layout: BeliefLayout, columns: list[str]) -> np.ndarray:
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
