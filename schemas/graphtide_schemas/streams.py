"""The streams that graphtide itself names, and what their names and sequences tell a worker."""

import re
import secrets
from typing import NamedTuple

# A file's sequence has the row's place in time order, and in these low bits its place in the file.
FILE_ROW_BITS = 32

_DIGEST = "[0-9a-f]{20}(?:~[0-9a-f]{8})?"
_FILE = re.compile(rf"file-(?:[0-9a-f]{{12}}~)?([0-9a-f]{{12}})~({_DIGEST})")
_PUBLISHER = re.compile("publisher-[0-9a-f]{22}")


class FileStream(NamedTuple):
    head: str  # a hash of the file's first row, which it keeps as it grows
    digest: str  # of all its rows as they were read; up to 0.2.0, the whole name of its stream

    def name(self, beside: "FileStream | None" = None) -> str:
        """Labels travel `beside` their events: the text up to the first ~ is the Kafka key."""
        return f"file-{beside.head + '~' if beside else ''}{self.head}~{self.digest}"


def file_stream(stream: str) -> FileStream | None:
    found = _FILE.fullmatch(stream)
    return FileStream(*found.groups()) if found else None


def is_digest(stream: str) -> bool:
    return re.fullmatch(_DIGEST, stream) is not None


def new_publisher_stream() -> str:
    return f"publisher-{secrets.token_hex(11)}"


def is_publisher_stream(stream: str) -> bool:
    return _PUBLISHER.fullmatch(stream) is not None
