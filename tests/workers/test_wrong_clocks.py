"""A tenth of the events have a wrong time. The others must keep their order, and no event may be put off."""

import random
import time
from itertools import combinations
from threading import Event
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from graphtide_schemas.codec import encode_events, to_batch
from graphtide_schemas.formats import SINGLE_OBJECT
from graphtide_schemas.kinds import MICROSECONDS
from graphtide_schemas.records import Interaction
from graphtide_workers.inbox.dealing import deal
from graphtide_workers.inbox.due import by_majority
from graphtide_workers.inbox.intake import Intake
from graphtide_workers.inbox.messages import EARLIEST, NO_ROWS, QUERY_LANE, ROWS, Block, FirstFormatBlock
from graphtide_workers.kafka.feed import Feed, Fetch
from graphtide_workers.router.lane import Lane
from graphtide_workers.router.order import Order
from graphtide_workers.trainer.follower import Follower
from tests.support.topics import write_values
from tests.support.waiting import wait_until
from tests.support.workers import drain, read_predictions, running, worker_settings

START = 1_700_000_000
ERRORS = [sign * seconds for sign in (1, -1) for seconds in (60, 3300, 86_400, 100 * 365 * 86_400)]


def stream(count, chance, parts, burst):
    """Twenty events a second, dealt out to some logs. Returns their values, and which events are right."""
    homes = np.array([chance.randrange(parts) for _ in range(count)])
    errors = np.zeros(count, np.int64)
    for part in range(parts):
        numbers = np.flatnonzero(homes == part)
        for first in range(0, len(numbers) - 10 * burst, 10 * burst):
            start = first + burst * chance.randrange(2, 8)
            errors[numbers[start : start + burst]] = chance.choice(ERRORS)
    events = to_batch(
        Interaction.between(f"u{n % 89}", f"v{n % 97}", time=0, event_id=str(n)) for n in range(count)
    )
    times = (START + errors) * MICROSECONDS + np.arange(count) * MICROSECONDS // 20
    values = np.array(encode_events(events.set_column(1, "time", pa.array(times))), object)
    return [values[homes == part].tolist() for part in range(parts)], errors == 0


def assert_undisturbed(event_ids, is_right, burst, parts):
    numbers = np.array(event_ids, int)
    assert sorted(numbers) == list(range(len(is_right)))
    right = numbers[is_right[numbers]]
    assert right[1:][np.diff(right) < 0].tolist() == [], right[:-1][np.diff(right) < 0]
    assert np.abs(numbers - np.arange(len(numbers))).max() <= 2 * burst * parts + 20 * parts


class Routing:
    """A router with a backlog in two lanes, which are fetched in parts of any size."""

    def __init__(self, number, logs):
        self.number, self.logs, self.read = number, logs, [0, 0]
        self.lanes = [Lane(lane, "topic", Feed(0, Event()), SINGLE_OBJECT) for lane in range(2)]
        self.order, self.reached = Order([]), EARLIEST

    @property
    def has_more(self):
        return any(lane.has_backlog or len(lane.rows) for lane in self.lanes)

    def step(self, chance):
        for number, (lane, log) in enumerate(zip(self.lanes, self.logs, strict=True)):
            start = self.read[number]
            end = self.read[number] = min(len(log), start + chance.randrange(1500) * (not lane.is_full))
            records = [SimpleNamespace(offset=n, value=log[n], headers=()) for n in range(start, end)]
            lane.add(Fetch("topic", self.number, records, start, end, len(log), time.time() + 60), EARLIEST)
        rows = self.order.next_rows(self.lanes, chance.randint(1, 3000))
        for lane, count in zip(self.lanes, np.bincount(rows["lane"].to_numpy(), minlength=2), strict=True):
            lane.advance(count)
        self.reached = max(rows["due"].to_pylist(), default=self.reached)
        rows = (
            rows.append_column("silent", pa.repeat(False, len(rows)))
            if "silent" not in rows.schema.names
            else rows
        )
        return Block(self.number, 2, self.reached if self.has_more else None, rows.select(ROWS.names))


@pytest.mark.parametrize("burst", [1, 3, 200])
def test_a_backlog_in_two_routers_and_four_lanes_keeps_its_order(burst):
    chance = random.Random(burst)
    logs, is_right = stream(32_000, chance, 4, burst)
    routers, intake, passed = [Routing(0, logs[:2]), Routing(1, logs[2:])], Intake(), []
    while busy := [router for router in routers if router.has_more]:
        passed += intake.admit(chance.choice(busy).step(chance))["event_id"].to_pylist()
    assert_undisturbed(passed, is_right, burst, 4)


@pytest.mark.parametrize("seed", range(30))
def test_the_most_times_that_are_in_order_are_kept(seed):
    times = np.random.default_rng(seed).integers(0, 6, 9)
    due = by_majority(times)
    rises = (
        each for size in range(1, 10) for each in combinations(times, size) if list(each) == sorted(each)
    )
    assert np.all(np.diff(due) >= 0) and np.sum(due == times) == max(map(len, rises))


def rows_due(*times, lane=1):
    return pa.RecordBatch.from_pylist(
        [{"due": each, "time": each, "lane": lane, "offset": each} for each in times], ROWS
    )


@pytest.mark.parametrize("lane", [1, QUERY_LANE])
def test_a_future_row_that_came_last_holds_its_router_only_until_more_come(lane):
    intake = Intake()
    intake.admit(Block(1, 2, 50, NO_ROWS))
    assert len(intake.admit(Block(0, 2, None, rows_due(10**15, lane=lane)))) == 0
    assert intake.admit(Block(0, 2, None, rows_due(20, 30, 60)))["due"].to_pylist() == [10**15, 20, 30]


def test_blocks_of_the_first_format_replay_as_they_were_applied():
    intake = Intake()
    intake.admit(FirstFormatBlock(1, 2, 50, NO_ROWS))
    assert len(intake.admit(FirstFormatBlock(0, 2, None, rows_due(10**15, 20, 30)))) == 0


def test_a_future_event_does_not_end_the_overhearing():
    times = [START, START + 10**9, *range(START + 1, START + 100)]
    events = to_batch(Interaction.between("a", "a", time=each) for each in times)
    columns = events.to_pydict() | {"lane": [1] * len(times), "due": events["time"]}
    rows = pa.RecordBatch.from_pydict(dict.fromkeys(ROWS.names, [None] * len(times)) | columns, ROWS)
    assert [len(share) for share in deal(rows, 3)] == [len(times)] * 3


def test_shards_and_the_trainer_get_the_right_events_in_order(broker, prefix, tmp_path):
    settings = worker_settings(broker, prefix, tmp_path, partitions=2, shards=2)
    logs, is_right = stream(20_000, random.Random(0), 2, burst=40)
    for partition, values in enumerate(logs):
        write_values(settings, settings.topics.interactions, values, partition=partition)
    applied = {0: [], 1: []}

    def note(shard, events, _):
        applied[shard] += events["event_id"].to_pylist()

    with running(settings, on_commit=note) as worker:
        drain(worker)
        follower, followed = Follower(worker.pipeline, None), []
        wait_until(
            lambda: (
                followed.extend(follower.poll()["event_id"].to_pylist()) or len(followed) == len(is_right)
            ),
            "it",
        )
        follower.close()
    assert len(read_predictions(settings)) == len(is_right)
    assert_undisturbed(followed, is_right, 40, 4)
    for event_ids in applied.values():
        right = [number for number in map(int, event_ids) if is_right[number]]
        assert len(right) > 10_000 and right == sorted(right)
