"""The columns that beliefs add to the state, and the views of them that kernels take."""

import json
from typing import NamedTuple

import numpy as np

from graphtide.beliefs.frames import Framer
from graphtide.beliefs.layout import BeliefLayout
from graphtide.beliefs.patterns import PATTERN_FEATURES
from graphtide.beliefs.rules import (
    CHANNELS,
    LINKS,
    RECENT,
    RECENT_TRANSIENTS,
    SPANS,
    TRANSFERS,
    VOTERS,
    Rules,
)
from graphtide.tables.columns import Column
from graphtide.tables.pairs import PairIndex

GROUP = "beliefs"
PREFIX = f"{GROUP}."


class Entities(NamedTuple):
    """A row for every entity. It is all that an event costs while it awaits a label, so keep it small."""

    node: np.ndarray
    transient: np.ndarray
    digest: np.ndarray
    unsaved: np.ndarray
    type: np.ndarray  # a place in BeliefLayout.types
    detail: np.ndarray  # read it through `details.detail_of`
    labelled: np.ndarray  # for any target
    labels: np.ndarray  # [label columns]
    met: np.ndarray  # when a transient entity appeared
    links: np.ndarray  # a transient entity's counterparts
    link_lives: np.ndarray  # a link lapses when its counterpart's `life` moves on from this
    numbers: np.ndarray  # a transient entity's values of Rules.numbers; 0 if absent
    categories: np.ndarray  # and the codes of its Reads.categories


class Details(NamedTuple):
    """See `details`."""

    entity: np.ndarray
    unsaved: np.ndarray
    updated: np.ndarray  # [lanes + 1]: when each extrinsic state, then the intrinsic one, last changed
    attributes: np.ndarray  # the latest values, then 1 for each that was ever given
    intrinsic: np.ndarray  # [state]
    extrinsic: np.ndarray  # [hops, lanes, state]


class Tallies(NamedTuple):
    """See `tallies`."""

    keys: PairIndex
    unsaved: np.ndarray
    voters: np.ndarray  # how many
    clock: np.ndarray  # its latest voter's time, to which `counts` are decayed
    counts: np.ndarray  # [CHANNELS, label columns]


class Lasting(NamedTuple):
    """What an entity that is not transient has besides, by its node."""

    entity: np.ndarray
    unsaved: np.ndarray
    life: np.ndarray  # how often it has been deleted, so that a deletion voids all links to it at once
    born: np.ndarray
    clock: np.ndarray  # its last interaction, to which `activity` and `counts` are decayed
    activity: np.ndarray  # [SPANS, marks]
    profile: np.ndarray  # `activity` as features
    counts: np.ndarray  # [CHANNELS, label columns]: the labels of those who link to it
    degree: np.ndarray  # how many places of `links` are taken
    links: np.ndarray  # [LINKS]: counterparts, the latest first
    link_lives: np.ndarray
    link_holds: np.ndarray  # what keeps each: see `counts.INTERACTED` and `counts.EDGE`
    link_times: np.ndarray
    link_weights: np.ndarray
    voters: np.ndarray  # [label columns, VOTERS]: entities
    meetings: np.ndarray  # how many so far; the next goes to `meetings % RECENT`
    recent_times: np.ndarray  # [RECENT]
    recent_seats: np.ndarray  # seat + 1
    recent_partners: np.ndarray  # an entity that it met
    recent_marks: np.ndarray  # [RECENT, marks]
    recent_moves: np.ndarray  # [RECENT, width]: what each added to the extrinsic state
    mirrors: np.ndarray  # a bit for each shard, modulo 63, that holds a mirror
    summarised: np.ndarray  # a mirror whose counts come from its owner
    untold: np.ndarray  # changed since the last summary


class Transfers(NamedTuple):
    """By node, for `laundering`. All but `patterns` are [direction, TRANSFERS], the latest first."""

    patterns: np.ndarray  # [PATTERN_FEATURES]
    transfer_parties: np.ndarray  # nodes; 0 ends the list
    transfer_times: np.ndarray
    transfer_amounts: np.ndarray
    transfer_chains: np.ndarray
    transfer_origins: np.ndarray  # the node at which its chain began


class Tables(NamedTuple):
    entities: Entities
    lasting: Lasting
    details: Details
    tallies: Tallies
    transfers: Transfers


class MarksBasis(NamedTuple):
    """What running statistics are measured against."""

    scales: list[float]
    numbers: list[tuple[str, float, float]]  # each one's name, centre and scale
    seats: dict[str, list[str]]  # by entity type

    @classmethod
    def of(cls, layout: BeliefLayout, framer: Framer) -> "MarksBasis":
        seats: dict[str, list[str]] = {}
        for seat in layout.seats:
            seats.setdefault(seat.type, []).append(json.dumps([seat.relation, seat.role]))
        numbers = [(framer.column_names[column], *framer.units[column]) for column in framer.numbers]
        return cls(list(layout.scales), numbers, seats)


def entity_columns(layout: BeliefLayout, framer: Framer, rules: Rules) -> list[Column]:
    has_transients = bool(rules.transient.any())
    links = layout.transient_links * has_transients
    numbers = framer.numbers * has_transients
    names = tuple(framer.column_names[column] for column in numbers)
    units = tuple(framer.units[column] for column in numbers)
    return [
        Column(PREFIX + "type", "int16", basis=json.dumps(layout.types)),
        Column(PREFIX + "labelled", "bool"),
        Column(PREFIX + "labels", "float32", (_label_columns(layout),)),
        Column(PREFIX + "met", "int64", is_time=True),
        Column(PREFIX + "links", "int32", (links,), refers_to="nodes"),
        Column(PREFIX + "link_lives", "uint16", (links,)),
        Column(PREFIX + "numbers", "float32", (names,), units=units),
        Column(PREFIX + "categories", "int32", (layout.reads.categories,)),
    ]


def detail_columns(
    layout: BeliefLayout, framer: Framer, rules: Rules, widths: tuple[int, int]
) -> list[Column]:
    """`widths` are those of the intrinsic and the extrinsic aggregators' states."""
    names = framer.column_names
    attributes = (*names, *(f"{name} given" for name in names))
    units = (*framer.units, *[(0.0, 1.0)] * len(names))
    intrinsic, extrinsic = widths
    states = (layout.hops, rules.lanes, extrinsic)
    learned = layout.lineage
    return [
        Column(PREFIX + "updated", "int64", (rules.lanes + 1,), merge="copy", is_time=True, lineage=learned),
        Column(PREFIX + "attributes", "float32", (attributes,), merge="copy", units=units),
        Column(PREFIX + "intrinsic", "float32", (intrinsic,), merge="copy", lineage=learned),
        Column(PREFIX + "extrinsic", "float32", states, merge="copy", lineage=learned),
    ]


def tally_columns(layout: BeliefLayout) -> list[Column]:
    basis = json.dumps([layout.scales, layout.reads.pairs, layout.reads.categories])
    return [
        Column(PREFIX + "clock", "int64", is_time=True),
        Column(PREFIX + "counts", "float64", (CHANNELS, _label_columns(layout)), basis=basis),
    ]


def node_columns(layout: BeliefLayout, framer: Framer, rules: Rules) -> list[Column]:
    labels = _label_columns(layout)
    marks = json.dumps(MarksBasis.of(layout, framer))
    scales = json.dumps(layout.scales)
    learned = layout.lineage
    transfers = (2, TRANSFERS if rules.patterns else 0)
    return [
        Column(PREFIX + "life", "uint16"),
        Column(PREFIX + "born", "int64", merge="copy", is_time=True),
        Column(PREFIX + "clock", "int64", merge="copy", is_time=True),
        Column(PREFIX + "activity", "float64", (SPANS, rules.marks), merge="copy", basis=marks),
        Column(PREFIX + "profile", "float32", (rules.profile,), merge="copy", basis=marks),
        Column(PREFIX + "counts", "float64", (CHANNELS, labels), merge="copy", basis=scales),
        Column(PREFIX + "degree", "int32"),
        Column(PREFIX + "links", "int32", (LINKS,), refers_to="nodes"),
        Column(PREFIX + "link_lives", "uint16", (LINKS,)),
        Column(PREFIX + "link_holds", "int16", (LINKS,)),
        Column(PREFIX + "link_times", "int64", (LINKS,), is_time=True),
        Column(PREFIX + "link_weights", "float32", (LINKS,)),
        Column(PREFIX + "voters", "int32", (labels, VOTERS), refers_to="entities"),
        Column(PREFIX + "meetings", "int64"),
        Column(PREFIX + "recent_times", "int64", (RECENT,), is_time=True),
        Column(PREFIX + "recent_seats", "int16", (RECENT,), lineage=learned),
        Column(PREFIX + "recent_partners", "int32", (RECENT,), refers_to="entities"),
        Column(PREFIX + "recent_marks", "float32", (RECENT, rules.marks), basis=marks),
        Column(PREFIX + "recent_moves", "float32", (RECENT, layout.width), lineage=learned),
        Column(PREFIX + "patterns", "float32", (PATTERN_FEATURES[: rules.patterns],), merge="copy"),
        Column(PREFIX + "transfer_parties", "int32", transfers, refers_to="nodes"),
        Column(PREFIX + "transfer_times", "int64", transfers, is_time=True),
        Column(PREFIX + "transfer_amounts", "float32", transfers),
        Column(PREFIX + "transfer_chains", "float32", transfers),
        Column(PREFIX + "transfer_origins", "int32", transfers, refers_to="nodes"),
        Column(PREFIX + "mirrors", "int64"),
        Column(PREFIX + "summarised", "bool"),
        Column(PREFIX + "untold", "bool", is_stored=False),
    ]


# How many of the state's rows they have followed. They fall behind under a model without targets.
FOLLOWED = Column(PREFIX + "rows", "int64")
STREAM_COLUMNS = (
    FOLLOWED,
    Column(PREFIX + "turn_rows", "int32", (RECENT_TRANSIENTS,), refers_to="details"),
    Column(PREFIX + "turns", "int64"),
)


def _label_columns(layout: BeliefLayout) -> tuple[str, ...]:
    """For each target: whether it is given, then each class, or its number."""
    return tuple(
        column
        for name, target in layout.targets
        for column in (name, *(json.dumps([name, each]) for each in target.classes or [None]))
    )
