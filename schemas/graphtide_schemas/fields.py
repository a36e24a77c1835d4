"""Between typed records and the dictionaries that mirror their Avro schemas."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from decimal import Decimal
from typing import Any

from graphtide_schemas import formats
from graphtide_schemas.cases import Alert, Case
from graphtide_schemas.columns import ATTRIBUTE
from graphtide_schemas.formats import BadRecord, Format
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.queries import Answer, Query, Question, Ranked, Value, Wait
from graphtide_schemas.records import (
    Belief,
    DeadLetter,
    Event,
    GraphEvent,
    Interaction,
    Label,
    NextTime,
    Participant,
    Partner,
    Prediction,
    as_entity,
    to_datetime,
    to_microseconds,
)

Fields = dict[str, Any]
AttributeRow = tuple[str, float | None, bool | None, str | None, list[float] | None]  # as in ATTRIBUTE
Record = Event | Query | Answer | Prediction | DeadLetter | Alert | Case


_OPERATIONS = {kind: kind.name.lower() for kind in Kind if kind < Kind.INTERACTION}
_NUMBERS = (float, int, Decimal)
MISUSE = (ArithmeticError, AttributeError, KeyError, TypeError, ValueError)


def to_fields(record: Record) -> tuple[Format, Fields]:
    try:
        schema, convert = _WRITERS[type(record)]
        return schema, convert(record)
    except MISUSE as error:
        raise unencodable(record, error) from None


def to_body(record: Record) -> tuple[Format, bytes]:
    schema, fields = to_fields(record)
    try:
        return schema, schema.write(fields)
    except MISUSE as error:
        raise unencodable(record, error) from None


def from_fields(schema: Format, fields: Fields) -> Record:
    try:
        return _READERS[schema.name](fields)
    except OverflowError:
        raise BadRecord("the time is outside the years 1 to 9999") from None


def unencodable(record: Record, error: Exception) -> BadRecord:
    return BadRecord(f"cannot encode {record!r:.300}: {type(error).__name__} {error!s:.300}")


def _entity(entity: Entity | str) -> Fields:
    entity_type, entity_id = as_entity(entity)
    return {"type": entity_type, "id": entity_id}


def _attribute_row(name: str, value: Any) -> AttributeRow:
    if isinstance(value, bool):
        return name, None, value, None, None
    if isinstance(value, _NUMBERS):
        return name, float(value), None, None, None
    if isinstance(value, str):
        return name, None, None, value, None
    if isinstance(value, list | tuple):
        return name, None, None, None, list(value)
    if hasattr(value, "tolist"):  # numpy's scalars and arrays
        return _attribute_row(name, value.tolist())
    raise TypeError(f"attribute {name!r} is not a number, a boolean, a string or a list of numbers")


def attribute_rows(attributes: Mapping[str, Any]) -> list[AttributeRow]:
    return [_attribute_row(name, value) for name, value in attributes.items() if value is not None]


def label_rows(label: Label) -> list[AttributeRow]:
    rows = attribute_rows({"value": label.value})
    if any(number is None and text is None for _, number, _, text, _ in rows):
        raise TypeError("a label's value is a class, as a string, or a number")
    return rows


def operation_name(kind: Kind) -> str:
    if kind not in _OPERATIONS:
        raise ValueError("a graph event's kind is one of Kind.ADD_NODE to Kind.UPDATE_EDGE")
    return _OPERATIONS[kind]


def _attributes(rows: list[AttributeRow]) -> list[Fields]:
    return [dict(zip(ATTRIBUTE.names, row, strict=True)) for row in rows]


def _read_attributes(attributes: list[Fields]) -> dict[str, Value]:
    return {
        attribute["name"]: value
        for attribute in attributes
        for field, value in attribute.items()
        if field != "name" and value is not None
    }


def _event(event: Event) -> Fields:
    time = to_microseconds(event.time)
    return {"time": time, "event_id": event.event_id, "stream": event.stream, "sequence": event.sequence}


def _read_event(fields: Fields) -> Fields:
    origin = {name: fields[name] for name in ("event_id", "stream", "sequence")}
    return {"time": to_datetime(fields["time"]), **origin}


def _graph_event(event: GraphEvent) -> Fields:
    return _event(event) | {
        "kind": operation_name(event.kind),
        "source": _entity(event.source),
        "target": None if event.target is None else _entity(event.target),
        "relation": event.relation,
        "attributes": _attributes(attribute_rows(event.attributes)),
        "start": event.start,
    }


def _read_graph_event(fields: Fields) -> GraphEvent:
    return GraphEvent(
        Kind[fields["kind"].upper()],
        Entity(**fields["source"]),
        fields["target"] and Entity(**fields["target"]),
        fields["relation"],
        _read_attributes(fields["attributes"]),
        fields["start"],
        **_read_event(fields),
    )


def _interaction(event: Interaction) -> Fields:
    return _event(event) | {
        "type": event.type,
        "participants": [{"role": role, "type": type, "id": id} for role, type, id in event.participants],
        "attributes": _attributes(attribute_rows(event.attributes)),
    }


def _read_interaction(fields: Fields) -> Interaction:
    participants = tuple(Participant(**each) for each in fields["participants"])
    attributes = _read_attributes(fields["attributes"])
    return Interaction(fields["type"], participants, attributes, **_read_event(fields))


def _label(label: Label) -> Fields:
    values = next(iter(_attributes(label_rows(label))), {})
    return _event(label) | {"entity": _entity(label.entity), "target": label.target, **values}


def _read_label(fields: Fields) -> Label:
    value = fields["number"] if fields["text"] is None else fields["text"]
    return Label(Entity(**fields["entity"]), fields["target"], value, **_read_event(fields))


def _query(query: Query) -> Fields:
    return vars(query) | {
        "question": Question(query.question).value,
        "entities": [_entity(each) for each in query.entities],
        "kind": None if query.kind is None else Kind(query.kind).name.lower(),
    }


def _read_query(fields: Fields) -> Query:
    typed: Fields = {
        "question": Question(fields["question"]),
        "entities": tuple(Entity(**each) for each in fields["entities"]),
        "kind": fields["kind"] and Kind[fields["kind"].upper()],
    }
    return Query(**fields | typed)


def _ranked(lines: tuple[Ranked, ...]) -> list[Fields]:
    return [vars(line) | {"entities": [_entity(each) for each in line.entities]} for line in lines]


def _read_ranked(lines: list[Fields]) -> tuple[Ranked, ...]:
    return tuple(
        Ranked(line["score"], tuple(Entity(**each) for each in line["entities"]), line["name"])
        for line in lines
    )


def _answer(answer: Answer) -> Fields:
    return vars(answer) | {
        "question": Question(answer.question).value,
        "ranked": _ranked(answer.ranked),
        "wait": answer.wait and asdict(answer.wait),
        "attributes": _attributes(attribute_rows(answer.attributes)),
        "causes": _ranked(answer.causes),
    }


def _read_answer(fields: Fields) -> Answer:
    typed: Fields = {
        "question": Question(fields["question"]),
        "ranked": _read_ranked(fields["ranked"]),
        "wait": fields["wait"] and Wait(**fields["wait"]),
        "attributes": _read_attributes(fields["attributes"]),
        "embedding": tuple(fields["embedding"]),
        "causes": _read_ranked(fields["causes"]),
        "flags": tuple(fields["flags"]),
    }
    return Answer(**fields | typed)


def _belief(belief: Belief) -> Fields:
    classes = [{"label": label, "probability": each} for label, each in belief.classes.items()]
    return belief._asdict() | {"classes": classes, "reasons": list(belief.reasons)}


def _read_belief(fields: Fields) -> Belief:
    typed: Fields = {
        "classes": {each["label"]: each["probability"] for each in fields["classes"]},
        "reasons": tuple(fields["reasons"]),
    }
    return Belief(**fields | typed)


def _prediction(prediction: Prediction) -> Fields:
    return asdict(prediction) | {
        "time": to_microseconds(prediction.time),
        "kind": prediction.kind.name.lower(),
        "entities": [each._asdict() for each in prediction.entities],
        "next_partners": [each._asdict() for each in prediction.next_partners],
        "next_time": prediction.next_time and prediction.next_time._asdict(),
        "beliefs": [_belief(each) for each in prediction.beliefs],
    }


def read_prediction(fields: Fields) -> Prediction:
    typed: Fields = {
        "time": to_datetime(fields["time"]),
        "kind": Kind[fields["kind"].upper()],
        "entities": tuple(Participant(**each) for each in fields["entities"]),
        "reasons": tuple(fields["reasons"]),
        "next_partners": tuple(Partner(**each) for each in fields["next_partners"]),
        "next_time": fields["next_time"] and NextTime(**fields["next_time"]),
        "beliefs": tuple(map(_read_belief, fields["beliefs"])),
        "flags": tuple(fields["flags"]),
        "embeddings": tuple(map(tuple, fields["embeddings"])),
    }
    return Prediction(**fields | typed)


def _alert(alert: Alert) -> Fields:
    return {name: getattr(alert, name) for name in Alert.__dataclass_fields__} | {
        "time": to_microseconds(alert.time),
        "kind": alert.kind.name.lower(),
        "entities": [each._asdict() for each in alert.entities],
        "attributes": _attributes(attribute_rows(alert.attributes)),
        "about": _entity(alert.about),
    }


def read_alert(fields: Fields) -> Alert:
    typed: Fields = {
        "time": to_datetime(fields["time"]),
        "kind": Kind[fields["kind"].upper()],
        "entities": tuple(Participant(**each) for each in fields["entities"]),
        "attributes": _read_attributes(fields["attributes"]),
        "about": Entity(**fields["about"]),
        "reasons": tuple(fields["reasons"]),
        "flags": tuple(fields["flags"]),
    }
    return Alert(**fields | typed)


def _case(case: Case) -> Fields:
    return {name: getattr(case, name) for name in Case.__dataclass_fields__} | {
        "entity": _entity(case.entity),
        "first": to_microseconds(case.first),
        "last": to_microseconds(case.last),
        "strongest": _alert(case.strongest),
        "alerts": [_alert(each) for each in case.alerts],
    }


def _read_case(fields: Fields) -> Case:
    typed: Fields = {
        "entity": Entity(**fields["entity"]),
        "first": to_datetime(fields["first"]),
        "last": to_datetime(fields["last"]),
        "strongest": read_alert(fields["strongest"]),
        "alerts": tuple(map(read_alert, fields["alerts"])),
    }
    return Case(**fields | typed)


_CONVERSIONS: list[tuple[type, Format, Callable[[Any], Fields], Callable[[Fields], Record]]] = [
    (GraphEvent, formats.GRAPH_EVENT, _graph_event, _read_graph_event),
    (Interaction, formats.INTERACTION, _interaction, _read_interaction),
    (Label, formats.LABEL, _label, _read_label),
    (Query, formats.QUERY, _query, _read_query),
    (Answer, formats.ANSWER, _answer, _read_answer),
    (Prediction, formats.PREDICTION, _prediction, read_prediction),
    (DeadLetter, formats.DEAD_LETTER, asdict, lambda fields: DeadLetter(**fields)),
    (Alert, formats.ALERT, _alert, read_alert),
    (Case, formats.CASE, _case, _read_case),
]
_WRITERS = {record: (schema, write) for record, schema, write, _ in _CONVERSIONS}
_READERS = {schema.name: read for _, schema, _, read in _CONVERSIONS}
