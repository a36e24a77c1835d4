"""The messages of the inbox topic. All that changes a shard is one of these, so its state follows its log."""

import json
import struct
from typing import Any, NamedTuple, get_args

import pyarrow as pa

from graphtide_schemas.columns import EVENTS
from graphtide_schemas.errors import GraphtideError

FORMAT = 2
_HEAD = struct.Struct("<II")  # the format, and the length of the JSON that follows; then comes the body

QUERY_LANE = 3  # lanes are the input topics, in the order of TopicSettings.inputs, and then sources
QUERY_KIND = -1
EARLIEST = -(2**63)
LATEST = 2**63 - 1

# Events and queries. Of the columns of EVENTS, a query sets only `kind` and `time`.
ROWS = pa.schema(
    [
        *EVENTS,
        ("lane", pa.int8()),
        ("offset", pa.int64()),  # in its input partition
        ("query", pa.binary()),
        ("silent", pa.bool_()),  # history, or predicted before a rebuild: it only changes state
        ("due", pa.int64()),  # the time that it merges by
    ]
)
NO_ROWS = pa.RecordBatch.from_pylist([], ROWS)


class Block(NamedTuple):
    """Rows from one router, which has reached `watermark` and has more to come, or with None is idle."""

    router: int
    routers: int
    watermark: int | None
    rows: pa.RecordBatch


class FirstFormatBlock(Block):
    """It is merged by the rule of its own day, or a replay would not repeat what was committed."""


class Piece(NamedTuple):
    """Some of the bytes of a packed message that is too large for the topic."""

    sender: str
    is_last: bool
    content: bytes


class Summaries(NamedTuple):
    """News of mirrored entities from their owner."""

    payload: bytes


class Absorb(NamedTuple):
    """A shard's word to itself: take in the summaries that have come so far."""

    body: bytes = b""


class Switch(NamedTuple):
    """Use this model from here on."""

    version: str


class Part(NamedTuple):
    """One shard's answer to a graph-wide query, sent to the shard that merges them."""

    query: str  # its input offset, a space, and its bytes in hexadecimal
    shard: int
    answer: bytes


class Origin(NamedTuple):
    """Opens a later generation's log, for a rebuild that has no database. Shards pass over it."""

    deployment: bytes  # compressed JSON


class Release(NamedTuple):
    """Before a reshard: let through the waiting events below these offsets, and every waiting query."""

    offsets: list[list[int]]  # by router, then lane
    body: bytes = b""


class Erase(NamedTuple):
    """Forget some entities, which the erasure names only by hashes."""

    erasure: bytes  # JSON


class Erased(NamedTuple):
    """Another shard has obeyed an Erase, so what it sends from here on is free of those entities."""

    body: bytes = b""


Message = Block | Piece | Summaries | Absorb | Switch | Part | Origin | Release | Erase | Erased
_TYPES: dict[str, Any] = {each.__name__: each for each in get_args(Message)}


def pack(message: Message) -> bytes:
    """The last field is the body, and the others go in the head."""
    *fields, last = message
    body = last.encode() if isinstance(last, str) else last if isinstance(last, bytes) else pack_rows(last)
    head = json.dumps([type(message).__name__, *fields]).encode()
    head += b" " * (-len(head) % 8)  # Arrow reads its buffers in place, and wants them aligned
    return b"".join([_HEAD.pack(FORMAT, len(head)), head, body])


def unpack(value: bytes) -> Message:
    version, length = _HEAD.unpack_from(value)
    if version > FORMAT:
        raise GraphtideError(
            f"The inbox holds a message of format {version}, which this graphtide cannot read."
        )
    name, *fields = json.loads(value[_HEAD.size : _HEAD.size + length])
    body = value[_HEAD.size + length :]
    last = unpack_rows(body) if name == "Block" else body.decode() if name == "Switch" else body
    message = _TYPES[name](*fields, last)
    return FirstFormatBlock(*message) if version == 1 and name == "Block" else message


def starts_a_block(value: bytes) -> bool:
    """Whether these are the first bytes of a packed Block."""
    return value.startswith(b'["Block"', _HEAD.size)


def pack_rows(rows: pa.RecordBatch) -> bytes:
    if not len(rows):
        return b""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, ROWS) as writer:
        writer.write_batch(rows)
    return sink.getvalue().to_pybytes()


def unpack_rows(body: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(body).read_next_batch() if body else NO_ROWS


def joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Copies only when there is more than one to join."""
    filled = [batch for batch in batches if len(batch)] or batches[:1] or [NO_ROWS]
    return filled[0] if len(filled) == 1 else pa.concat_batches(filled)


def events_of(rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows.select(EVENTS.names)
