"""The JSON that the API takes and gives. Its fields are those of the Avro records."""

import time
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StrictBool, StrictInt, ValidationError

from graphtide.config.ontology import describe
from graphtide_schemas import queries, records
from graphtide_schemas.fields import to_fields
from graphtide_schemas.formats import BadRecord
from graphtide_schemas.kinds import DEFAULT_TYPE, Kind
from graphtide_schemas.kinds import Entity as EntityName
from graphtide_schemas.many_sources import MAX_SOURCES, has_many_sources
from graphtide_schemas.queries import Query as QueryRecord

MOST_QUERIES = 100

KindName = Literal[
    "add_node", "delete_node", "add_edge", "delete_edge", "update_node", "update_edge", "interaction"
]
Time = Annotated[
    StrictInt | Annotated[AwareDatetime, Field(strict=True)] | None,
    Field(description="ISO 8601 with a zone, or whole microseconds since 1970."),
]
Value = StrictBool | Annotated[float, Field(strict=True)] | str | list[float] | None


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Entity(Body):
    type: str = DEFAULT_TYPE
    id: str

    def name(self) -> EntityName:
        return EntityName(self.type, self.id)


class Participant(Entity):
    role: str


class Attribute(Body):
    """With one of its four values."""

    name: str
    number: float | None = None
    boolean: bool | None = None
    text: str | None = None
    vector: list[float] | None = None

    def value(self) -> Any:
        given = [each for each in (self.number, self.boolean, self.text, self.vector) if each is not None]
        if len(given) > 1:
            raise BadRecord(f"attribute {self.name!r:.60} must have exactly one value")
        return next(iter(given), None)


class Event(Body):
    """An interaction has `participants`. A graph event has a `kind` and a `source`."""

    type: str = Field("", description="Of an interaction.")
    participants: list[Participant] = []
    kind: KindName = "interaction"
    source: Entity | None = None
    target: Entity | None = None
    relation: str = Field("", description="Of an edge.")
    start: bool = False
    attributes: dict[str, Value] | list[Attribute] = {}
    time: Time = None
    event_id: str | None = None
    stream: str | None = None
    sequence: int | None = None

    def record(self) -> records.Event:
        given = self.attributes
        attributes = given if isinstance(given, dict) else {each.name: each.value() for each in given}
        shared: dict[str, Any] = self.model_dump(include={"event_id", "stream", "sequence"})
        if isinstance(self.time, int):
            shared["time"] = _datetime(self.time)
        else:
            shared["time"] = self.time or time.time()
        if self.kind == "interaction":
            if self.source or self.target or self.relation:
                raise BadRecord("an interaction has a type and participants; a graph event needs its kind")
            parties = [records.Participant(each.role, each.type, each.id) for each in self.participants]
            return records.Interaction(self.type, parties, attributes, **shared)
        if self.source is None or self.participants or self.type:
            raise BadRecord("a graph event has a source, and no type or participants")
        target = self.target.name() if self.target else None
        kind = Kind[self.kind.upper()]
        return records.GraphEvent(
            kind, self.source.name(), target, self.relation, attributes, self.start, **shared
        )


class Query(Body):
    question: queries.Question
    entities: list[Entity] = []
    kind: KindName | None = None
    relation: str = Field("", description="For a belief, the target's name.")
    time: Time = None
    top: int = 10
    horizon: float | None = Field(None, description="In seconds.")
    query_id: str = ""
    entity_type: str = Field("", description="Of those that `riskiest`, `next_partners` or `similar` ranks.")
    new_only: bool = Field(False, description="`next_partners` leaves out those chosen before.")

    def record(self) -> queries.Query:
        typed: dict[str, Any] = {
            "entities": [each.name() for each in self.entities],
            "kind": Kind[self.kind.upper()] if self.kind else None,
        }
        return queries.Query(**dict(self) | typed)


class Queries(Body):
    queries: list[Query] = Field(min_length=1, max_length=MOST_QUERIES)

    def records(self) -> list[QueryRecord]:
        listed = [each.record() for each in self.queries]
        if sum(len(each.entities) for each in listed if has_many_sources(each)) > MAX_SOURCES:
            raise BadRecord(f"a call takes up to {MAX_SOURCES:,} sources in all")
        return listed


Parsed = TypeVar("Parsed", bound=BaseModel)


def parse(shape: type[Parsed], body: bytes) -> Parsed:
    try:
        return shape.model_validate_json(body)
    except ValidationError as error:
        raise BadRecord(describe(error)[:1000]) from None


def as_json(record: records.Prediction | queries.Answer) -> dict[str, Any]:
    """A prediction's time is in ISO 8601, as `graphtide subscribe` prints it."""
    _, fields = to_fields(record)
    if isinstance(record, records.Prediction):
        fields["time"] = record.time.isoformat(timespec="microseconds").replace("+00:00", "Z")
    return fields


def _datetime(microseconds: int) -> Any:
    try:
        return records.to_datetime(microseconds)
    except OverflowError:
        raise BadRecord("the time is outside the years 1 to 9999") from None
