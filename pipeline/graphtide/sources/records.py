"""Kafka values of JSON, or of a producer's own Avro, as dictionaries."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import fastavro
from pydantic_core import from_json

from graphtide.client.registry import RegistryFraming
from graphtide.config.settings import Settings
from graphtide.config.source_topics import SourceFormat
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.formats import REGISTRY_MARKER, BadRecord
from graphtide_schemas.validation import MAX_RECORD_BYTES, size_refusal

Record = dict[str, Any]

_HEADER_BYTES = 5  # a registry's marker and a schema's id


class Parsed(NamedTuple):
    records: list[Record]
    positions: list[int]  # of each, among the values
    refused: dict[int, str]  # why each other value is no record, by its position


class Parser:
    def __init__(self, settings: Settings, form: SourceFormat) -> None:
        if form == "avro" and not settings.registry.url:
            raise GraphtideError('A source with format = "avro" needs its registry: set registry.url.')
        self._registry = RegistryFraming(settings.registry, settings.topics) if form == "avro" else None
        self._schemas: dict[bytes, Any] = {}

    def parse(self, values: Sequence[bytes | None]) -> Parsed:
        """A bad value affects no other. Raises RegistryUnavailable, which is no value's fault."""
        read = self._avro if self._registry else from_json
        records = []
        positions = []
        refused = {}
        for position, value in enumerate(values):
            try:
                if value is None or len(value) > MAX_RECORD_BYTES:
                    raise BadRecord(size_refusal(value))
                try:
                    record = read(value)
                except ValueError as error:
                    record = _framed_json(value, error)
                if type(record) is not dict:
                    raise BadRecord("it is not an object with named fields")
            except BadRecord as error:
                refused[position] = str(error)
            else:
                records.append(record)
                positions.append(position)
        return Parsed(records, positions, refused)

    def _avro(self, value: bytes) -> Any:
        assert self._registry is not None
        header = value[:_HEADER_BYTES]
        if not header.startswith(REGISTRY_MARKER):
            raise BadRecord("not Avro with a registry's framing, which starts with a zero byte")
        if header not in self._schemas:
            self._schemas[header] = self._registry.producers_schema(header)
        body = io.BytesIO(value[_HEADER_BYTES:])
        try:
            record = fastavro.schemaless_reader(body, self._schemas[header])
        except Exception as error:  # fastavro has no error type of its own for damaged input
            raise BadRecord(f"it does not fit its schema: {type(error).__name__} {error!s:.200}") from None
        if body.read(1):
            raise BadRecord("it does not fit its schema: bytes are left over")
        return record


def format_of(values: Sequence[bytes]) -> SourceFormat:
    """Avro if most have a registry's framing with no JSON object behind it."""
    framed = sum(each.startswith(REGISTRY_MARKER) and each[_HEADER_BYTES:][:2] != b'{"' for each in values)
    return "avro" if framed > len(values) / 2 else "json"


def _framed_json(value: bytes, error: ValueError) -> Any:
    """Confluent's JSON Schema serializer puts a schema's id before the text."""
    if not value.startswith(REGISTRY_MARKER):
        raise BadRecord(f"not valid JSON: {error}") from None
    try:
        return from_json(value[_HEADER_BYTES:])
    except ValueError:
        raise BadRecord('not valid JSON. If it is Avro, give the source format = "avro"') from None
