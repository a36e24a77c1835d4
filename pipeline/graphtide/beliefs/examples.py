"""Which moments of a training stream are supervised, and by which label.

Labels come late, so supervision uses hindsight: an entity's moment takes its label nearest in time.
What the model reads at that moment is still only what was known then.
"""

from typing import NamedTuple

import numpy as np

from graphtide.beliefs.frames import LOOK, Frame
from graphtide.beliefs.layout import NONE, BeliefLayout, Head
from graphtide.config.event_members import MEETINGS
from graphtide_schemas.kinds import Kind

_MOMENTS_AN_ENTITY = 32
_ENTITIES_A_CLASS = 120_000
_DERIVED_SHARE = 4  # a derived head takes one part in this many
_MOMENTS_A_HEAD = 80_000


class Moments(NamedTuple):
    member: np.ndarray  # its position among all members of the stream, ascending; NONE is the stream's end
    slot: np.ndarray
    unit: np.ndarray  # examples of one unit rest on one entity's labels, so they are held out together
    label: np.ndarray
    weight: np.ndarray  # how many entities it stands for

    def take(self, rows: np.ndarray) -> "Moments":
        return Moments(*(column[rows] for column in self))


class History:
    """Every member of a stream, grouped by entity. A deletion starts a new entity of the same name."""

    def __init__(self, frames: list[Frame], reported: list[np.ndarray]) -> None:
        """`reported` holds, for each target, the classes that labels had given before the stream."""
        self.reported = reported

        def by_member(field: str) -> np.ndarray:
            return np.concatenate([getattr(frame, field)[frame.row] for frame in frames])

        self.kind, self.time, self.target, self.label = map(by_member, ("kind", "time", "target", "label"))
        self.slot = np.concatenate([frame.slot for frame in frames])
        self.type = np.concatenate([frame.type for frame in frames])
        firsts = np.cumsum([0, *(len(frame.kind) for frame in frames[:-1])])
        self.row = np.concatenate([first + frame.row for first, frame in zip(firsts, frames, strict=True)])
        self.order = np.argsort(self.slot, kind="stable")
        deleted = self.kind[self.order] == Kind.DELETE_NODE
        starts = (np.diff(self.slot[self.order], prepend=NONE - 1) > 0) | np.roll(deleted, 1)
        self.entity = np.empty(len(self.slot), np.int64)
        self.entity[self.order] = np.cumsum(starts) - 1
        self.gone = np.zeros(int(starts.sum()), bool)
        self.gone[self.entity[self.order[deleted]]] = True

    def among(self, chosen: np.ndarray) -> np.ndarray:
        """The chosen members, by entity and then in order."""
        return self.order[(chosen & (self.slot != NONE))[self.order]]

    def moments(self, entity_type: int) -> np.ndarray:
        return self.among(
            (self.type == entity_type) & ~np.isin(self.kind, (Kind.LABEL, Kind.DELETE_NODE, LOOK))
        )

    def labels(self, target: int, final: bool) -> np.ndarray:
        """The labels that were not withdrawn; with `final`, nor overwritten."""
        given = self.among(self.target == target)
        followed = np.diff(self.entity[given], append=NONE) == 0
        withdrawal = np.isnan(self.label[given])
        return given[~withdrawal & ~(followed & (final | np.roll(withdrawal, -1)))]

    def nearest(self, labels: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """For each moment, its entity's label that is nearest in time, or NaN."""
        if not len(labels):
            return np.full(len(moments), np.nan, np.float32)
        keys = [self.entity[each] * len(self.slot) + each for each in (labels, moments)]
        after = np.searchsorted(*keys)
        sides = labels[np.clip([after - 1, after], 0, len(labels) - 1)]
        own = self.entity[sides] == self.entity[moments]
        distance = np.where(own, np.abs(self.time[sides] - self.time[moments]), np.inf)
        return np.where(own.any(0), self.label[sides[distance.argmin(0), np.arange(len(moments))]], np.nan)


def examples_for(
    history: History, layout: BeliefLayout, head: Head, timely: bool, random: np.random.Generator
) -> Moments:
    """A transient entity is judged as it happens. If all labels are of entities from before the stream,
    they are read as they end up instead, unless the head is `timely`, which that would spoil."""
    target = layout.targets[head.target][1]
    transient = layout.ontology.is_transient(target.entity)
    labels = history.labels(head.target, final=transient)
    moments = history.moments(layout.types.index(target.entity))
    values = history.nearest(labels, moments)
    reported = np.union1d(history.label[labels], history.reported[head.target])
    if len(target.classes) == 2 and len(reported) == 1 and len(labels):
        values = _silence_as_other_class(history, labels, moments, values)
    moments = moments[~np.isnan(values)]
    values = values[~np.isnan(values)]
    units = history.entity[moments]
    if head.derived:
        moments, values, units = _by_next_meeting(history, head.type, moments, values)
    examples = Moments(moments, history.slot[moments], units, values, np.ones(len(moments)))
    if not head.derived and not (transient and (len(moments) or timely)):
        examples = _with_end_of_stream(history, examples, history.labels(head.target, final=True))
    examples = _thinned(
        examples, bool(target.classes), _ENTITIES_A_CLASS // _DERIVED_SHARE**head.derived, random
    )
    return examples.take(np.argsort(examples.member, kind="stable"))


def _silence_as_other_class(
    history: History, labels: np.ndarray, moments: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Only one of two classes is ever reported, as with chargebacks.

    An entity with no label has the other class, once nine tenths of labels would have come. Not so if most
    entities have a label: the other class is then just rare, and has yet to be seen.
    """
    first_seen = np.full(len(history.gone), np.inf)
    np.minimum.at(first_seen, history.entity[moments], history.time[moments])
    delays = history.time[labels] - first_seen[history.entity[labels]]
    delay = np.quantile(delays[np.isfinite(delays)], 0.9) if np.isfinite(delays).any() else np.inf
    settled = first_seen[history.entity[moments]] + delay <= history.time.max()
    if 2 * np.count_nonzero(np.isnan(values[settled])) <= np.count_nonzero(settled):
        return values
    return np.where(settled, np.where(np.isnan(values), 1 - history.label[labels[0]], values), np.nan)


def _by_next_meeting(
    history: History, entity_type: int, labelled: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gives each moment of a card the label of the card's next payment."""
    label = np.full(history.row[-1] + 1, np.nan, np.float32)
    unit = np.zeros(history.row[-1] + 1, np.int64)
    label[history.row[labelled]] = values
    unit[history.row[labelled]] = history.entity[labelled]
    moments = history.among((history.type == entity_type) & np.isin(history.kind, MEETINGS))
    following = history.row[moments[1:]]
    usable = (np.diff(history.entity[moments]) == 0) & ~np.isnan(label[following])
    return moments[:-1][usable], label[following[usable]], unit[following[usable]]


def _with_end_of_stream(history: History, examples: Moments, labels: np.ndarray) -> Moments:
    """Adds each labelled entity as it ends up, which is what a query reads."""
    labels = labels[~history.gone[history.entity[labels]]]
    ends = np.full(len(labels), NONE), history.slot[labels], history.entity[labels], history.label[labels]
    return Moments(*map(np.concatenate, zip(examples, (*ends, np.ones(len(labels))), strict=True)))


def _thinned(examples: Moments, classes: bool, most: int, random: np.random.Generator) -> Moments:
    """Keeps all of a rare class and a sample of a common one, and weighs them to stand for the whole."""
    kind = examples.label.astype(np.int64) if classes else np.zeros(len(examples.label), np.int64)
    _, first, group = np.unique(examples.unit * (kind.max(initial=0) + 1) + kind, True, True)
    chance = np.minimum(most / np.bincount(kind[first])[kind[first]], 1)
    sampled = random.random(len(first)) < chance
    quota = np.clip(_MOMENTS_A_HEAD // max(sampled.sum(), 1), 1, _MOMENTS_AN_ENTITY)
    # Later moments are likelier to be kept: most of an entity's life is spent with a history.
    sizes = np.bincount(group)
    order = np.argsort(group, kind="stable")
    place = np.arange(len(group)) - (np.cumsum(sizes) - sizes)[group[order]]
    priority = np.empty(len(group))
    priority[order] = random.exponential(size=len(group)) / (1 + place)
    priority[examples.member == NONE] = 0
    kept = np.lexsort((priority, group))[place < quota]
    kept = kept[sampled[group[kept]]]
    # The end of the stream is what queries read, so it counts for as much as half the other moments.
    weight = np.where(examples.member == NONE, np.maximum(np.minimum(sizes, quota) / 2, 1)[group], 1)
    totals = np.bincount(group[kept], weight[kept], len(sizes))
    return examples._replace(weight=weight / (chance * np.maximum(totals, 1))[group]).take(kept)
