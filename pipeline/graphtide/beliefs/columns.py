"""The columns that beliefs add to the state, and the views of them that kernels take."""

import json
from typing import NamedTuple

import numpy as np

from graphtide.beliefs.frames import Framer
from graphtide.beliefs.layout import BeliefLayout
from graphtide.beliefs.rules import CHANNELS, LINKS, RECENT, SPANS, VOTERS, Rules
from graphtide.tables.columns import Column

GROUP = "beliefs"
PREFIX = f"{GROUP}."


class Entities(NamedTuple):
    """A row for every entity."""

    node: np.ndarray
    transient: np.ndarray
    digest: np.ndarray
    unsaved: np.ndarray
    type: np.ndarray  # a place in BeliefLayout.types
    updated: np.ndarray  # [lanes + 1]: when each extrinsic state, then the intrinsic one, last changed
    attributes: np.ndarray  # the latest values, then 1 for each that was ever given
    labelled: np.ndarray  # for any target
    labels: np.ndarray  # [label columns]
    met: np.ndarray  # when a transient entity appeared
    links: np.ndarray  # a transient entity's counterparts
    link_lives: np.ndarray  # a link lapses when its counterpart's `life` moves on from this
    intrinsic: np.ndarray  # [state]
    extrinsic: np.ndarray  # [hops, lanes, state]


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


def entity_columns(
    layout: BeliefLayout, framer: Framer, rules: Rules, widths: tuple[int, int]
) -> list[Column]:
    """`widths` are those of the intrinsic and the extrinsic aggregators' states."""
    names = framer.column_names
    attributes = (*names, *(f"{name} given" for name in names))
    units = (*framer.units, *[(0.0, 1.0)] * len(names))
    links = layout.transient_links if rules.transient.any() else 0
    intrinsic, extrinsic = widths
    learned = layout.lineage
    return [
        Column(PREFIX + "type", "int16", basis=json.dumps(layout.types)),
        Column(PREFIX + "updated", "int64", (rules.lanes + 1,), merge="copy", is_time=True, lineage=learned),
        Column(PREFIX + "attributes", "float32", (attributes,), merge="copy", units=units),
        Column(PREFIX + "labelled", "bool"),
        Column(PREFIX + "labels", "float32", (_label_columns(layout),)),
        Column(PREFIX + "met", "int64", is_time=True),
        Column(PREFIX + "links", "int32", (links,), refers_to="nodes"),
        Column(PREFIX + "link_lives", "int32", (links,)),
        Column(PREFIX + "intrinsic", "float32", (intrinsic,), merge="copy", lineage=learned),
        Column(
            PREFIX + "extrinsic",
            "float32",
            (layout.hops, rules.lanes, extrinsic),
            merge="copy",
            lineage=learned,
        ),
    ]


def node_columns(layout: BeliefLayout, framer: Framer, rules: Rules) -> list[Column]:
    labels = _label_columns(layout)
    marks = json.dumps(MarksBasis.of(layout, framer))
    scales = json.dumps(layout.scales)
    learned = layout.lineage
    return [
        Column(PREFIX + "life", "int32"),
        Column(PREFIX + "born", "int64", merge="copy", is_time=True),
        Column(PREFIX + "clock", "int64", merge="copy", is_time=True),
        Column(PREFIX + "activity", "float64", (SPANS, rules.marks), merge="copy", basis=marks),
        Column(PREFIX + "profile", "float32", (rules.profile,), merge="copy", basis=marks),
        Column(PREFIX + "counts", "float64", (CHANNELS, labels), merge="copy", basis=scales),
        Column(PREFIX + "degree", "int32"),
        Column(PREFIX + "links", "int32", (LINKS,), refers_to="nodes"),
        Column(PREFIX + "link_lives", "int32", (LINKS,)),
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
        Column(PREFIX + "mirrors", "int64"),
        Column(PREFIX + "summarised", "bool"),
        Column(PREFIX + "untold", "bool", is_stored=False),
    ]


# How many of the state's rows they have followed. They fall behind under a model without targets.
FOLLOWED = Column(PREFIX + "rows", "int64")


def _label_columns(layout: BeliefLayout) -> tuple[str, ...]:
    """For each target: whether it is given, then each class, or its number."""
    return tuple(
        column
        for name, target in layout.targets
        for column in (name, *(json.dumps([name, each]) for each in target.classes or [None]))
    )
