"""Typed records, for programs that handle one at a time. Queries and answers are in `queries`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from time import time as now
from typing import NamedTuple, Self

from graphtide_schemas.kinds import DEFAULT_TYPE, SOURCE, TARGET, Entity, Kind
from graphtide_schemas.queries import Value
from graphtide_schemas.times import Time as Time
from graphtide_schemas.times import to_datetime as to_datetime
from graphtide_schemas.times import to_microseconds as to_microseconds


def as_entity(entity: Entity | str) -> tuple[str, str]:
    """A bare id names an entity of the default type."""
    return entity if isinstance(entity, tuple) else (DEFAULT_TYPE, entity)


class Participant(NamedTuple):
    role: str
    type: str
    id: str


def _participant(role: str, entity: Entity | str) -> Participant:
    # Faster than the constructor, which counts at 100,000 records a second.
    return tuple.__new__(Participant, (role, *as_entity(entity)))


@dataclass(slots=True, kw_only=True)
class Event:
    """What graph events, interactions and labels share. A publisher fills in `stream` and `sequence`."""

    time: Time = field(default_factory=now)
    event_id: str | None = None
    stream: str | None = None
    sequence: int | None = None


@dataclass(slots=True)
class GraphEvent(Event):
    """A lasting change to the node `source`, or to the edge from it to `target`."""

    kind: Kind
    source: Entity | str
    target: Entity | str | None = None
    relation: str = ""
    attributes: Mapping[str, Value | None] = field(default_factory=dict)
    start: bool = False


@dataclass(slots=True)
class Interaction(Event):
    """A momentary event among any number of participants."""

    type: str
    participants: Sequence[Participant]
    attributes: Mapping[str, Value | None] = field(default_factory=dict)

    @classmethod
    def between(
        cls,
        source: Entity | str,
        target: Entity | str,
        type: str = "",
        attributes: Mapping[str, Value | None] | None = None,
        *,
        time: Time | None = None,
        event_id: str | None = None,
    ) -> Self:
        """The two-party interaction that a `source,target,time` row stands for."""
        participants = (_participant(SOURCE, source), _participant(TARGET, target))
        time = now() if time is None else time
        return cls(type, participants, attributes or {}, time=time, event_id=event_id)


@dataclass(slots=True)
class Label(Event):
    """An entity's class or number for a target, known from `time` on. None withdraws an earlier label."""

    entity: Entity | str
    target: str
    value: str | float | None


class Partner(NamedTuple):
    type: str
    id: str
    probability: float


class NextTime(NamedTuple):
    """Seconds to the anchor's next event of the same kind; `low` to `high` is the 80% interval."""

    expected: float
    median: float
    low: float
    high: float


class Belief(NamedTuple):
    type: str
    id: str
    target: str
    label: str | None  # the likeliest class; None for a numeric target
    value: float  # that class's probability, or the number
    classes: dict[str, float]
    risk: float | None = None  # with two classes, the probability of the declared or the rarer one
    reasons: tuple[str, ...] = ()  # for a high risk


@dataclass(slots=True)
class Prediction:
    event_id: str
    time: datetime
    kind: Kind
    relation: str
    entities: tuple[Participant, ...]
    intensity: float  # events per second
    anomaly: float  # a percentile, from 0 to 1
    model_version: str
    reasons: tuple[str, ...] = ()
    next_partners: tuple[Partner, ...] = ()
    next_time: NextTime | None = None
    beliefs: tuple[Belief, ...] = ()
    flags: tuple[str, ...] = ()
    embeddings: tuple[tuple[float, ...], ...] = ()
    about: int = 0  # the place in `entities` of the one that the anomaly is mostly about


@dataclass(frozen=True)
class DeadLetter:
    """A refused record, where it was read, and why."""

    topic: str
    partition: int
    offset: int
    reason: str
    key: bytes | None = None
    value: bytes | None = None
    omitted_bytes: int = 0

    @property
    def place(self) -> str:
        return f"{self.topic}/{self.partition}@{self.offset}"

    def cut_to(self, limit: int) -> "DeadLetter":
        """Keep at most `limit` bytes of key and value together, so that it fits its topic."""
        key = self.key and self.key[:limit]
        value = self.value and self.value[: limit - len(key or b"")]
        omitted = max(0, len(self.key or b"") + len(self.value or b"") - limit)
        return replace(self, key=key, value=value, omitted_bytes=self.omitted_bytes + omitted)
