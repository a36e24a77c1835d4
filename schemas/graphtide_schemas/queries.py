"""Questions about the graph as it stands, and their answers."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from numbers import Integral

from graphtide_schemas.formats import BadRecord
from graphtide_schemas.kinds import DEFAULT_TYPE, Entity, Kind
from graphtide_schemas.times import to_microseconds

Value = float | bool | str | list[float]


class Question(StrEnum):
    NEXT_PARTNERS = "next_partners"
    NEXT_TIME = "next_time"
    NEXT_ATTRIBUTES = "next_attributes"
    NEXT_KIND = "next_kind"
    LIKELIEST_ITEMS = "likeliest_items"
    NEXT_NODE = "next_node"
    INTENSITY = "intensity"
    EMBEDDING = "embedding"
    BELIEF = "belief"
    NEIGHBOURS = "neighbours"
    RISKIEST = "riskiest"
    SIMILAR = "similar"


@dataclass(frozen=True)
class Query:
    """`entities` names the item: one node, the two ends of an edge, or a what-if event's participants.

    For `next_partners` and `similar` it may instead name many sources, each of which gets its own lines.
    """

    question: Question
    entities: tuple[Entity, ...] = ()
    kind: Kind | None = None  # None: the kind that the model saw most, among those that fit the item
    relation: str = ""  # for a belief, the target's name
    time: int | None = None  # microseconds; None: just after the latest event
    top: int = 10
    horizon: float | None = None  # seconds
    query_id: str = ""
    entity_type: str = ""  # of those that `riskiest`, `next_partners` or `similar` ranks
    new_only: bool = False  # `next_partners` leaves out those whom the source has chosen before

    def __init__(
        self,
        question: Question,
        entities: Iterable[Entity | str] = (),
        kind: Kind | None = None,
        relation: str = "",
        time: datetime | int | None = None,
        top: int = 10,
        horizon: float | None = None,
        query_id: str = "",
        entity_type: str = "",
        new_only: bool = False,
    ) -> None:
        """A bare id names an entity of the default type, and `time` may be a datetime with a zone."""
        if isinstance(time, datetime):
            time = to_microseconds(time)
        elif time is not None and not isinstance(time, Integral):
            raise BadRecord(f"a query's time is a datetime or whole microseconds since 1970, not {time!r}")
        listed = [entities] if isinstance(entities, str | Entity) else entities
        vars(self).update(
            question=question,
            entities=tuple(Entity(DEFAULT_TYPE, each) if isinstance(each, str) else each for each in listed),
            kind=kind,
            relation=relation,
            time=None if time is None else int(time),
            top=top,
            horizon=horizon,
            query_id=query_id,
            entity_type=entity_type,
            new_only=new_only,
        )


@dataclass(frozen=True)
class Ranked:
    """One line of an answer: a partner, node or edge, or by `name` an event kind, a class or a cause."""

    score: float
    entities: tuple[Entity, ...] = ()
    name: str = ""


@dataclass(frozen=True)
class Wait:
    """Seconds to an event, given that it comes; `probability` is that it comes within the horizon."""

    expected: float
    median: float
    low: float
    high: float
    probability: float


@dataclass(frozen=True)
class Answer:
    query_id: str
    question: Question
    model_version: str
    ranked: tuple[Ranked, ...] = ()
    wait: Wait | None = None
    attributes: dict[str, Value] = field(default_factory=dict)
    value: float | None = None  # an intensity in events per second, or a belief
    embedding: tuple[float, ...] = ()
    causes: tuple[Ranked, ...] = ()  # what moved a belief most
    flags: tuple[str, ...] = ()
    error: str | None = None  # why the query has no answer
