"""Kafka headers that say how to take a record. The one about its order is in `ordering`."""

from collections.abc import Sequence

Headers = Sequence[tuple[str, bytes | None]]

HISTORY_HEADER = "graphtide-history"

# Where Confluent's and Apicurio's serializers can put a schema's id, leaving the value unframed.
_SCHEMA_ID_HEADERS = ("__value_schema_id", "apicurio.value.globalId", "apicurio.value.contentId")


def is_history(headers: Headers) -> bool:
    """Such a record changes state and yields no prediction. The header's value means nothing."""
    return any(name == HISTORY_HEADER for name, _ in headers)


def header_refusal(headers: Headers) -> str | None:
    """Why a value could not be read, if its headers say."""
    for name, _ in headers:
        if name in _SCHEMA_ID_HEADERS:
            return f"its schema id is in the header {name}; have the serializer put it before the value"
    return None
