"""The Avro schemas, and the headers that tell which of them wrote a record."""

import io
import json
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from typing import Any

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from graphtide_schemas.errors import GraphtideError

SCHEMA_FOLDER = files("graphtide_schemas") / "avro"
SINGLE_OBJECT_MARKER = b"\xc3\x01"
REGISTRY_MARKER = b"\x00"


class BadRecord(GraphtideError):
    """The fault of one record, which trying again cannot mend."""


@dataclass(frozen=True, eq=False)
class Format:
    """One Avro schema. Its canonical form has no logical types, so times stay integers."""

    text: str

    @cached_property
    def canonical(self) -> str:
        return to_parsing_canonical_form(json.loads(self.text))

    @cached_property
    def name(self) -> str:
        return json.loads(self.canonical)["name"]

    @cached_property
    def header(self) -> bytes:
        return SINGLE_OBJECT_MARKER + bytes.fromhex(fingerprint(self.canonical, "CRC-64-AVRO"))

    @cached_property
    def parsed(self) -> Any:
        return fastavro.parse_schema(json.loads(self.text, object_hook=_without_logical_type))

    def write(self, fields: dict[str, Any]) -> bytes:
        body = io.BytesIO()
        fastavro.schemaless_writer(body, self.parsed, fields)
        return body.getvalue()

    def read(self, body: bytes, writer: "Format") -> dict[str, Any]:
        """Decode what `writer` wrote, resolved to this schema."""
        source = io.BytesIO(body)
        reader = None if writer.canonical == self.canonical else self.parsed
        try:
            fields: Any = fastavro.schemaless_reader(source, writer.parsed, reader)
        except Exception as error:  # fastavro has no error type of its own for damaged input
            raise BadRecord(f"not a valid {self.name}: {type(error).__name__} {error!s:.200}") from None
        if source.tell() != len(body):
            raise BadRecord(f"not a valid {self.name}: {len(body) - source.tell()} bytes are left over")
        return fields


def _without_logical_type(node: dict[str, Any]) -> Any:
    """Whatever stands beside it, as Kafka Connect's own attributes do."""
    if "logicalType" not in node or "type" not in node:
        return node
    rest = {key: value for key, value in node.items() if key != "logicalType"}
    return node["type"] if rest.keys() == {"type"} else rest


def _load(name: str) -> Format:
    return Format((SCHEMA_FOLDER / f"{name}.avsc").read_text(encoding="utf-8"))


GRAPH_EVENT = _load("graph_event")
INTERACTION = _load("interaction")
LABEL = _load("label")
QUERY = _load("query")
PREDICTION = _load("prediction")
ANSWER = _load("answer")
DEAD_LETTER = _load("dead_letter")
ALERT = _load("alert")
CASE = _load("case")
FORMATS = {
    each.name: each
    for each in (GRAPH_EVENT, INTERACTION, LABEL, QUERY, PREDICTION, ANSWER, DEAD_LETTER, ALERT, CASE)
}

# Every schema that any release has written, so that old records stay readable. Lines are only ever added.
RELEASED = [Format(line) for line in (SCHEMA_FOLDER / "released.jsonl").read_text("utf-8").splitlines()]


class Framing:
    """Avro's single-object encoding: a marker and the writer schema's fingerprint precede the body."""

    def __init__(self) -> None:
        self._writers = {each.header: each for each in (*RELEASED, *FORMATS.values())}

    def header(self, writer: Format) -> bytes:
        return writer.header

    def writer(self, header: bytes) -> Format:
        """The schema that a header stands for."""
        if header in self._writers:
            return self._writers[header]
        if header.startswith(SINGLE_OBJECT_MARKER):
            raise BadRecord(f"written with an unknown schema, of fingerprint {header[2:].hex()}")
        if header.startswith(REGISTRY_MARKER):
            raise BadRecord("seems to be framed for a schema registry, but registry.url is not set")
        raise BadRecord("not in Avro's single-object encoding, which starts with the bytes C3 01")


def header_of(value: bytes) -> bytes:
    return value[:5] if value.startswith(REGISTRY_MARKER) else value[:10]


def reader_for(writer: Format) -> Format:
    if writer.name not in FORMATS:
        raise BadRecord(f"{writer.name!r:.100} is not one of graphtide's records")
    return FORMATS[writer.name]


SINGLE_OBJECT = Framing()
