"""The router's order and the shard's merge, whatever way the fetches fall. No broker is needed."""

import random
import time
from threading import Event
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from graphtide_schemas.codec import encode
from graphtide_schemas.formats import SINGLE_OBJECT
from graphtide_schemas.ordering import after_header
from graphtide_schemas.records import Interaction
from graphtide_workers.inbox.intake import Intake
from graphtide_workers.inbox.messages import EARLIEST, ROWS, Block, Part, Summaries, Switch, pack, unpack
from graphtide_workers.kafka.assignment import deal
from graphtide_workers.kafka.feed import Feed, Fetch
from graphtide_workers.router.lane import Lane
from graphtide_workers.router.order import PATIENCE_SECONDS, Order
from graphtide_workers.runtime.status import STUCK_SECONDS, ShardStatus, WorkerStatus


class Logs:
    """Three partitions, and a router's reading of them."""

    def __init__(self):
        self.records = [[], [], []]
        self.lanes = [Lane(lane, "topic", Feed(0, Event()), SINGLE_OBJECT) for lane in range(3)]
        self.order, self.read, self.passed = Order([]), [0, 0, 0], []

    def write(self, lane, name, time, stream=None, sequence=None, after=None):
        value = encode(
            Interaction("", [("a", "node", "a")], time=time, event_id=name, stream=stream, sequence=sequence)
        )
        record = SimpleNamespace(
            offset=len(self.records[lane]), value=value, headers=after and after_header(*after)
        )
        self.records[lane].append(record)

    def fetch(self, lane, count=1000, knows_of_more=True, age=0.0):
        start, records = self.read[lane], self.records[lane][self.read[lane] :][:count]
        end = self.read[lane] = start + len(records)
        log_end = len(self.records[lane]) if knows_of_more else end
        self.lanes[lane].add(Fetch("topic", 0, records, start, end, log_end, time.time() - age), EARLIEST)

    def fetch_all(self, **options):
        for lane in range(3):
            self.fetch(lane, **options)

    def route(self, limit=1000):
        rows = self.order.next_rows(self.lanes, limit)
        for lane, count in zip(self.lanes, np.bincount(rows["lane"].to_numpy(), minlength=3), strict=True):
            lane.advance(count)
        self.passed += rows["event_id"].to_pylist()
        return self.passed

    def route_at_random(self, chance, total, **options):
        self.fetch_all(count=0, **options)
        while len(self.passed) < total:
            self.fetch(chance.randrange(3), chance.randrange(12), **options)
            self.route(chance.randrange(1, 20))
        return self.passed


@pytest.mark.parametrize("seed", range(5))
def test_a_producers_order_survives_three_topics_that_arrive_at_their_own_pace(seed):
    """Every lane looks caught up, and the times are no help."""
    chance, logs, previous = random.Random(seed), Logs(), None
    for number in range(150):
        lane = chance.randrange(3)
        origin = ("file~labels" if lane == 2 else "file", number)
        logs.write(
            lane,
            str(number),
            chance.randrange(5),
            *origin,
            previous[1] if previous and previous[0] != lane else None,
        )
        previous = lane, origin
    assert logs.route_at_random(chance, 150, knows_of_more=False) == list(map(str, range(150)))


@pytest.mark.parametrize("seed", range(5))
def test_a_backlog_merges_by_time(seed):
    chance, logs = random.Random(seed), Logs()
    for number in range(150):
        logs.write(chance.randrange(3), str(number), number)
    assert logs.route_at_random(chance, 150) == list(map(str, range(150)))


def test_one_far_future_time_does_not_hold_its_lane():
    logs = Logs()
    for lane, name, seconds in [(0, "future", 4e9), (0, "first", 1), (1, "second", 2), (0, "third", 3)]:
        logs.write(lane, name, seconds)
    logs.fetch_all()
    assert logs.route() == ["future", "first", "second", "third"]


def test_a_lost_predecessor_is_waited_for_only_so_long():
    logs = Logs()
    logs.write(0, "orphan", 1, "stream", 5, after=("stream", 4))
    logs.fetch(0, age=PATIENCE_SECONDS / 2)
    logs.fetch_all()
    assert logs.route() == []
    logs = Logs()
    logs.write(0, "orphan", 1, "stream", 5, after=("stream", 4))
    logs.fetch(0, age=PATIENCE_SECONDS + 1)
    logs.fetch_all()
    assert logs.route() == ["orphan"]


def test_two_producers_whose_batches_cross_do_not_block_each_other():
    logs = Logs()
    logs.write(0, "x1", 1, "x", 1, after=("x", 0))
    logs.write(0, "y0", 1, "y", 0)
    logs.write(1, "y1", 2, "y", 1, after=("y", 0))
    logs.write(1, "x0", 2, "x", 0)
    logs.fetch_all()
    assert logs.route() == ["x1", "y0", "y1", "x0"]


def block(router, watermark, *times):
    rows = [{"due": each, "time": each, "lane": 1, "offset": each} for each in times]
    return Block(router, 2, watermark, pa.RecordBatch.from_pylist(rows, ROWS))


def test_a_router_with_a_backlog_holds_the_others_back_and_an_idle_one_does_not():
    steps = [
        (block(0, 9, 1, 5, 9), []),  # router 1 has not been heard from
        (block(1, 6, 2, 6), [1, 2, 5, 6]),
        (block(1, 12, 8, 12), [8, 9]),
        (block(0, None), [12]),
        (block(1, None, 20), [20]),
    ]
    intake = Intake()
    for message, released in steps:
        intake = Intake.restore(intake.snapshot())
        assert intake.admit(unpack(pack(message)))["due"].to_pylist() == released
    assert intake.note() == {"applied": [3, 5], "offsets": [[0, 10, 0], [0, 21, 0]]}


def test_inbox_messages_keep_their_first_format():
    assert unpack(b'\x01\x00\x00\x00\x10\x00\x00\x00["Switch"]      abc') == Switch("abc")
    assert unpack(b'\x01\x00\x00\x00\x10\x00\x00\x00["Summaries"]   \xff') == Summaries(b"\xff")
    assert unpack(b'\x01\x00\x00\x00\x18\x00\x00\x00["Part", "7 ff", 2]     \xff') == Part("7 ff", 2, b"\xff")
    assert unpack(b'\x01\x00\x00\x00\x18\x00\x00\x00["Block", 1, 2, null]   ')[:3] == (1, 2, None)


@pytest.mark.parametrize("seed", range(20))
def test_dealing_is_even_and_moves_only_what_a_newcomer_takes(seed):
    chance = random.Random(seed)
    count, members = chance.randrange(1, 20), [f"m{each}" for each in range(chance.randrange(1, 6))]
    before = deal(count, dict.fromkeys(members, ()))
    after = deal(count, {"a newcomer": (), **before})
    assert sorted(number for numbers in after.values() for number in numbers) == list(range(count))
    assert max(map(len, after.values())) - min(map(len, after.values())) <= 1
    assert all(set(after[member]) <= set(before[member]) for member in members)


def test_a_shard_that_stops_stepping_or_hearing_is_stuck():
    long_ago = time.monotonic() - STUCK_SECONDS - 1
    shards = {0: ShardStatus("running"), 1: ShardStatus(stepped=long_ago), 2: ShardStatus(fed=long_ago)}
    assert WorkerStatus(shards=shards, assigned=True).stuck() == [
        "shard 1 has stopped stepping",
        "shard 2 hears nothing from Kafka",
    ]
