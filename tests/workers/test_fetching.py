"""From Kafka's record batches to a feed's records. No broker is needed."""

import random
import struct
import tracemalloc
from threading import Event

import pytest
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from graphtide_schemas.codec import encode
from graphtide_schemas.formats import SINGLE_OBJECT
from graphtide_schemas.records import Interaction
from graphtide_workers.kafka import batches
from graphtide_workers.kafka.feed import Delivery, Feed, LogExpired
from graphtide_workers.router.lane import Lane

CODECS = {"none": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}


def batch(first, values, codec="none", key=None, headers=()):
    builder = DefaultRecordBatchBuilder(2, CODECS[codec], 0, -1, -1, -1, 2**31 - 1)
    for place, value in enumerate(values):
        builder.append(place, 1000 + place, key, value, list(headers))
    return struct.pack(">q", first) + bytes(builder.build())[8:]


def feed_of(contents, start, end):
    feed = Feed(start, Event())
    feed.deliver(Delivery("topic", 0, contents, start, end, end, 1.0))
    return feed


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("seed", range(2))
def test_every_record_comes_once_from_any_offset_whatever_the_batches(codec, seed, monkeypatch):
    monkeypatch.setattr(batches, "_FIRST_READ_BYTES", 100)
    monkeypatch.setattr(batches, "_WHOLE_BATCH_BYTES", 2000)
    monkeypatch.setattr(batches, "_PART_RECORDS", 7)
    monkeypatch.setattr("graphtide_workers.kafka.feed._BYTES_TAKEN", 1500)
    chance, values, contents = random.Random(seed), [], []
    for _ in range(30):
        more = [
            chance.choice([None, chance.randbytes(chance.randrange(200))])
            for _ in range(chance.randint(1, 60))
        ]
        contents.append(batch(len(values), more, codec))
        values += more
    assert list(batches.split(b"".join(contents) + contents[0][:-1])) == contents
    start = chance.randrange(100)
    fetches = list(iter(feed_of(contents, start, len(values) + 1).take, None))
    assert [(each.offset, each.value) for fetch in fetches for each in fetch.records] == [*enumerate(values)][
        start:
    ]
    assert [each.start for each in fetches] == [start, *(each.end for each in fetches[:-1])]
    assert len(fetches) > 10 and fetches[-1].end == len(values) + 1


@pytest.mark.parametrize("together", [1, 150])
def test_memory_follows_what_is_taken_and_not_what_a_fetch_holds(together):
    contents = [batch(first, [b"x" * 1_000_000] * together, "zstd") for first in range(0, 150, together)]
    feed = feed_of(contents, 0, 150)
    tracemalloc.start()
    count = sum(len(fetch.records) for fetch in iter(feed.take, None))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 150 and peak < 25e6


def test_a_record_too_large_to_hold_is_refused_alone_and_its_size_is_told(monkeypatch):
    monkeypatch.setattr(batches, "LARGEST_RECORD_BYTES", 2_000_000)
    contents = [
        batch(0, [b"a", b"x" * 20_000_000, b"b"], "zstd"),
        batch(3, [b"c"], "zstd", key=b"k" * 20_000_000),
    ]
    lane = Lane(0, "topic", feed_of(contents, 0, 4), SINGLE_OBJECT)
    lane.fill(0)
    a, huge, b, keyed = lane.advance(0)
    assert (a.value, b.value, huge.offset, keyed.offset) == (b"a", b"b", 1, 3)
    assert len(huge.value) + huge.omitted_bytes == 20_000_000 and len(huge.value) < 2_000_000
    assert "more than" in huge.reason and "more than" in keyed.reason


def test_a_declared_number_is_read_from_text_or_refused_alone():
    amounts = ["900.00", "900,00", 5.0]
    values = [encode(Interaction.between("a", "b", attributes={"amount": each}, time=1)) for each in amounts]
    lane = Lane(1, "topic", feed_of([batch(0, [b"not avro", *values], "zstd")], 0, 4), SINGLE_OBJECT)
    lane.declared_numbers = ("amount",)
    lane.fill(0)
    assert lane.rows["offset"].to_pylist() == [1, 3]
    assert lane.rows["attributes"].flatten().field("number").to_pylist() == [900, 5]
    _, refused = lane.advance(2)
    assert (refused.offset, refused.value) == (2, values[1]) and "'900,00'" in refused.reason


def test_a_header_whose_name_is_not_text_is_passed_over():
    content = batch(5, [b"one", b"two", b"three"], key=b"key", headers=[("name", b"")])
    before, _, after = content.rpartition(b"name")
    records = feed_of([before + b"\xff\xfe\xfd\xfc" + after], 5, 8).take().records
    assert [(each.offset, each.timestamp, each.key, each.value, len(each.headers)) for each in records] == [
        (5, 1000, b"key", b"one", 1),
        (6, 1001, b"key", b"two", 1),
        (7, 1002, b"key", b"three", 0),
    ]


def test_a_feed_goes_back_for_a_fetch_that_was_dropped():
    feed = Feed(10, Event())
    feed.fetch_from = 30
    feed.deliver(Delivery("topic", 0, [batch(20, [b""])], 20, 30, 30, 0))
    assert (feed.take(), feed.fetch_from) == (None, 10)


def test_a_feed_joins_small_fetches_and_is_full_only_of_bytes():
    feed = Feed(0, Event())
    for offset in range(50):
        feed.deliver(Delivery("topic", 0, [batch(offset, [b"x" * 100])], offset, offset + 1, 60, offset))
    assert feed.has_room
    feed.deliver(Delivery("topic", 0, [batch(50, [b"x" * 2**20])], 50, 52, 61, 50))
    assert not feed.has_room
    fetch = feed.take()
    assert (len(fetch.records), *fetch[3:]) == (51, 0, 52, 61, 50)
    assert feed.has_room and feed.take() is None


def test_what_came_before_an_expiry_is_taken_first():
    feed = feed_of([batch(0, [b"x"])], 0, 1)
    feed.expire(LogExpired("topic", 0, 1))
    assert len(feed.take().records) == 1
    with pytest.raises(LogExpired):
        feed.take()
