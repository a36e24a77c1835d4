"""From Kafka's record batches to records, a bounded part at a time.

A batch of a few kilobytes can hold gigabytes, so none is decompressed whole. The layout is at
https://kafka.apache.org/documentation/#recordbatch
"""

import io
import struct
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
from aiokafka.codec import snappy_decode
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import encode_varint

LARGEST_RECORD_BYTES = 65 << 20  # of a larger one only the start is kept
_WHOLE_BATCH_BYTES = 8 << 20  # a larger one is read record by record
_FIRST_READ_BYTES = 64 << 10
_PART_RECORDS = 16_384

_PREFIX = struct.Struct(">qi")  # a batch's first offset, and the length of all that follows
_HEAD = struct.Struct(">qiibIhiqqqhii")
_MAGIC_AT = 16
_CODEC_BITS = 0b111
_SNAPPY = 2
_STREAMED_CODECS = {0: None, 1: "gzip", 3: "lz4", 4: "zstd"}


class _Head(NamedTuple):
    first_offset: int
    length: int
    leader_epoch: int
    magic: int
    checksum: int
    attributes: int
    last_offset_delta: int
    first_timestamp: int
    last_timestamp: int
    producer: int
    producer_epoch: int
    first_sequence: int
    records: int


class Part(NamedTuple):
    records: list[Any]  # each has an offset, a timestamp, a key, a value and headers
    size: int  # their bytes, decompressed


class Salvaged(NamedTuple):
    """What can be read of a record that is too large, or whose headers are not text."""

    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    omitted_bytes: int  # of the key and the value
    headers: tuple = ()


def split(fetched: bytes) -> Iterator[bytes]:
    """The whole batches in a fetch, which may end in the middle of one."""
    start = 0
    while start + _PREFIX.size <= len(fetched):
        end = start + _PREFIX.size + _PREFIX.unpack_from(fetched, start)[1]
        if end > len(fetched):
            return
        yield fetched[start:end]
        start = end


def parsed(batch: bytes) -> Any:
    """aiokafka's view of it, which decompresses everything as soon as a record is read."""
    return MemoryRecords(batch).next_batch()


def parts(batch: bytes) -> Iterator[Part]:
    if batch[_MAGIC_AT] < 2:  # the layout before Kafka 0.11
        records = list(parsed(batch))
        yield Part(records, sum(len(record.value or b"") for record in records))
        return
    head = _Head(*_HEAD.unpack_from(batch))
    stream = _decompressing(head, batch)
    body = stream.read(_FIRST_READ_BYTES)
    if len(body) == _FIRST_READ_BYTES:
        body += stream.read(_WHOLE_BATCH_BYTES)
    done = 0
    if len(body) < _WHOLE_BATCH_BYTES:
        try:
            remaining = _plain(head, body, head.records)
            while records := list(islice(remaining, min(_PART_RECORDS, head.records - done))):
                done += len(records)
                yield Part(records, len(body) * len(records) // head.records)
            return
        except UnicodeDecodeError:
            pass
    del body, stream
    yield from islice(_one_by_one(head, batch), done, None)


def _decompressing(head: _Head, batch: bytes) -> Any:
    codec, body = head.attributes & _CODEC_BITS, memoryview(batch)[_HEAD.size :]
    if codec == _SNAPPY:  # it has no stream, but shrinks nothing below a twentieth
        return pa.BufferReader(snappy_decode(bytes(body)))
    return pa.input_stream(pa.py_buffer(body), _STREAMED_CODECS[codec])


def _plain(head: _Head, body: bytes, records: int) -> Iterator[Any]:
    """Records that are decompressed already, through aiokafka's compiled parser."""
    length = _HEAD.size - _PREFIX.size + len(body)
    plain = head._replace(length=length, attributes=head.attributes & ~_CODEC_BITS, records=records)
    return chain(parsed(_HEAD.pack(*plain) + body))  # its own iterator refuses to be resumed


def _one_by_one(head: _Head, batch: bytes) -> Iterator[Part]:
    stream = io.BufferedReader(_decompressing(head, batch))
    for _ in range(head.records):
        size = _varint(stream)
        body = stream.read(min(size, LARGEST_RECORD_BYTES))
        for skipped in range(len(body), size, _WHOLE_BATCH_BYTES):
            stream.read(min(size - skipped, _WHOLE_BATCH_BYTES))
        yield Part([_record(head, body, size)], len(body))


def _record(head: _Head, body: bytes, size: int) -> Any:
    if size == len(body):
        try:
            return next(_plain(head, _as_varint(size) + body, 1))
        except UnicodeDecodeError:
            pass
    fields = io.BytesIO(body)
    fields.read(1)  # attributes, which nothing uses
    timestamp = head.first_timestamp + _varint(fields)
    offset = head.first_offset + _varint(fields)
    key, omitted = _field(fields)
    if omitted or fields.tell() == len(body):
        return Salvaged(offset, timestamp, key, None, size - len(body))
    return Salvaged(offset, timestamp, key, *_field(fields))


def _field(fields: BinaryIO) -> tuple[bytes | None, int]:
    """A key or a value, and how many of its bytes are missing."""
    length = _varint(fields)
    if length < 0:
        return None, 0
    content = fields.read(length)
    return content, length - len(content)


def _varint(stream: BinaryIO) -> int:
    zigzag = shift = 0
    while byte := stream.read(1):
        zigzag |= (byte[0] & 0x7F) << shift
        shift += 7
        if byte[0] < 0x80:
            break
    return (zigzag >> 1) ^ -(zigzag & 1)


def _as_varint(length: int) -> bytes:
    encoded = bytearray()
    encode_varint(length, encoded.append)
    return bytes(encoded)
