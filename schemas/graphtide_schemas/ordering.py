"""How a producer keeps its order across the input topics, between which Kafka keeps none.

A record that goes to another topic than the one before it names that predecessor in a header.
The router holds it until the predecessor has passed. Both need the same key.
"""

import re

from graphtide_schemas.headers import Headers

AFTER_HEADER = "graphtide-after"
_AFTER = re.compile(rb"(\d{1,19}) (.+)", re.DOTALL)


def partition_key(stream: str) -> bytes:
    """Streams whose names agree up to a ~ travel together, as a file's labels do with its events."""
    return stream.partition("~")[0].encode()


def after_header(stream: str, sequence: int) -> list[tuple[str, bytes]]:
    return [(AFTER_HEADER, f"{sequence} {stream}".encode())]


def predecessor(headers: Headers) -> tuple[str, int] | None:
    """The stream and sequence that a record's headers name, if any."""
    found = _AFTER.fullmatch(dict(headers).get(AFTER_HEADER) or b"")
    return (found[2].decode(errors="replace"), int(found[1])) if found and int(found[1]) < 2**63 else None
