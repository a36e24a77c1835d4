"""Confluent's framing: a zero byte and a schema's id in the registry precede the body."""

import json
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from fastavro.schema import SchemaParseException, UnknownType, parse_schema

from graphtide.config.settings import RegistrySettings, Settings, TopicSettings, reveal
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.formats import (
    ALERT,
    CASE,
    DEAD_LETTER,
    GRAPH_EVENT,
    INTERACTION,
    LABEL,
    PREDICTION,
    QUERY,
    REGISTRY_MARKER,
    SCHEMA_FOLDER,
    SINGLE_OBJECT,
    BadRecord,
    Format,
    Framing,
)

Result = TypeVar("Result")

_NO_SUCH_SCHEMA = 40403  # a bare 404 may come from a proxy or a wrong address, and says nothing of the record
_NOT_REGISTERED = (40401, 40403)  # no such subject; no such schema under it
_REFUSED_SCHEMA = (409, 422)
_FORBIDDEN = (401, 403)
_REQUEST_SECONDS = 5

_log = logging.getLogger(__name__)


class RegistryUnavailable(GraphtideError):
    """No fault of the record: try it again later."""


class _NotRegistered(GraphtideError):
    """Trying again would not help."""


def framing_for(settings: Settings) -> Framing:
    return RegistryFraming(settings.registry, settings.topics) if settings.registry.url else SINGLE_OBJECT


class RegistryFraming(Framing):
    """Writes the registry's framing, under each record's full name as subject. Reads both framings."""

    def __init__(self, settings: RegistrySettings, topics: TopicSettings) -> None:
        from confluent_kafka.schema_registry import SchemaRegistryClient  # slow to import

        super().__init__()
        self._settings = settings
        self._client = SchemaRegistryClient(_client_config(settings))
        self._topics = {
            GRAPH_EVENT: topics.graph_events,
            INTERACTION: topics.interactions,
            LABEL: topics.labels,
            QUERY: topics.queries,
            PREDICTION: topics.predictions,
            DEAD_LETTER: topics.dead_letters,
            ALERT: topics.alerts,
            CASE: topics.cases,
        }
        self._headers: dict[Format, bytes] = {}
        self._registered: dict[bytes, Format] = {}

    def header(self, writer: Format) -> bytes:
        if writer not in self._headers:
            schema_id = self._patiently(lambda: self._id_of(writer))
            self._headers[writer] = REGISTRY_MARKER + schema_id.to_bytes(4)
        return self._headers[writer]

    def writer(self, header: bytes) -> Format:
        if not header.startswith(REGISTRY_MARKER):
            return super().writer(header)
        if header not in self._registered:
            self._registered[header] = _usable(self._schema_of(header))
        return self._registered[header]

    def producers_schema(self, header: bytes) -> Any:
        """Any Avro schema of the registry's, as fastavro parses it: with its logical types and references."""
        named: dict[str, Any] = {}

        def parse(schema: Any) -> Any:
            if schema.schema_type not in (None, "AVRO"):
                raise BadRecord(f"its schema in the registry is {schema.schema_type}, not Avro")
            for reference in schema.references or ():
                if reference.name not in named:
                    look_up = partial(self._client.get_version, reference.subject, reference.version)
                    parse(self._patiently(look_up).schema)
            return parse_schema(json.loads(schema.schema_str), named)

        try:
            return parse(self._schema_of(header))
        except (KeyError, TypeError, ValueError, SchemaParseException, UnknownType):
            raise BadRecord("its schema in the registry is not valid Avro") from None

    def _schema_of(self, header: bytes) -> Any:
        schema_id = int.from_bytes(header[1:], signed=True)
        if len(header) < 5 or schema_id < 1:
            raise BadRecord("starts like a registry's framing, but has no schema id")
        return self._patiently(lambda: self._client.get_schema(schema_id))

    def _id_of(self, writer: Format) -> int:
        """Looks before it registers, so that a login that may only read is enough."""
        by_topic = [f"{self._topics[writer]}-value"] if writer in self._topics else []
        found = {subject: self._look_up(subject, writer) for subject in [writer.name, *by_topic]}
        schema_id = next(filter(None, found.values()), None) or self._register(writer.name, writer)
        # Kafka Connect and ksqlDB look for what they read under its topic's name.
        if writer in (PREDICTION, DEAD_LETTER, ALERT, CASE):
            for subject in (subject for subject in by_topic if not found[subject]):
                try:
                    self._register(subject, writer)
                except _NotRegistered as error:
                    _log.warning("%s", error)
        return schema_id

    def _look_up(self, subject: str, writer: Format) -> int | None:
        from confluent_kafka.schema_registry import Schema, SchemaRegistryError

        try:
            return self._client.lookup_schema(subject, Schema(writer.text, "AVRO")).schema_id
        except SchemaRegistryError as error:
            # A login may have rights to some subjects only.
            if error.error_code in _NOT_REGISTERED or (
                error.http_status_code == 403 and subject != writer.name
            ):
                return None
            raise

    def _register(self, subject: str, writer: Format) -> int:
        from confluent_kafka.schema_registry import Schema, SchemaRegistryError

        try:
            return self._client.register_schema(subject, Schema(writer.text, "AVRO"))
        except SchemaRegistryError as error:
            if error.http_status_code not in (*_FORBIDDEN, *_REFUSED_SCHEMA):
                raise
            raise _NotRegistered(
                f"The registry {self._settings.url} lacks {writer.name} under the subject {subject}, and "
                f"refuses to add it: {error!s:.200}. Have it registered from {SCHEMA_FOLDER}."
            ) from None

    def _patiently(self, request: Callable[[], Result]) -> Result:
        deadline = time.monotonic() + self._settings.patience_seconds
        pause = 0.1
        while True:
            try:
                return request()
            except _NotRegistered:
                raise
            except Exception as error:  # the client lets its HTTP and JSON libraries' errors through
                self._raise_if_final(error)
                if time.monotonic() + pause > deadline:
                    cause = f"{type(error).__name__}: {error!s:.200}"
                    raise RegistryUnavailable(
                        f"Cannot use the registry {self._settings.url}: {cause}"
                    ) from None
            time.sleep(pause)
            pause = min(2 * pause, 2)

    def _raise_if_final(self, error: Exception) -> None:
        if getattr(error, "error_code", None) == _NO_SUCH_SCHEMA:
            raise BadRecord("the registry has no schema with this record's id") from None


def _client_config(settings: RegistrySettings) -> dict[str, Any]:
    config: dict[str, Any] = {"url": settings.url, "timeout": _REQUEST_SECONDS, "max.retries": 0}
    if settings.username:
        config["basic.auth.user.info"] = f"{settings.username}:{reveal(settings.password) or ''}"
    if settings.ca_file:
        config["ssl.ca.location"] = str(settings.ca_file)
    return config


def _usable(schema: Any) -> Format:
    if schema.schema_type not in (None, "AVRO") or schema.references:
        raise BadRecord("its schema in the registry is not one self-contained Avro schema")
    writer = Format(schema.schema_str)
    try:
        _ = writer.name, writer.parsed
        times = [field["type"] for field in json.loads(writer.text)["fields"] if field["name"] == "time"]
    except (KeyError, TypeError, ValueError, SchemaParseException, UnknownType):
        raise BadRecord("its schema in the registry is not an Avro record") from None
    # Avro would resolve milliseconds to microseconds without converting them.
    for each in times[0] if times and isinstance(times[0], list) else times:
        if isinstance(each, dict) and each.get("logicalType", "timestamp-micros") != "timestamp-micros":
            raise BadRecord(f"its schema has time as {each['logicalType']!r:.40}, not timestamp-micros")
    return writer
