"""Questions about the graph as it stands, and their answers."""

from dataclasses import dataclass, field
from enum import StrEnum

from graphtide_schemas.kinds import Entity, Kind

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


@dataclass(frozen=True)
class Query:
    """`entities` names the item: one node, the two ends of an edge, or a what-if event's participants."""

    question: Question
    entities: tuple[Entity, ...] = ()
    kind: Kind | None = None  # None: the kind that the model saw most, among those that fit the item
    relation: str = ""  # for a belief, the target's name
    time: int | None = None  # microseconds; None: just after the latest event
    top: int = 10
    horizon: float | None = None  # seconds
    query_id: str = ""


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
