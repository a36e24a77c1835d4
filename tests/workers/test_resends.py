"""Nothing is dropped but a true resend. No broker is needed."""

import json
import random

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from graphtide.compiled.hashing import hashes
from graphtide.config.options import Shard
from graphtide.files import read_events
from graphtide_schemas.codec import to_batch
from graphtide_schemas.event_ids import with_event_ids
from graphtide_schemas.ordering import partition_key
from graphtide_schemas.records import Interaction
from graphtide_schemas.streams import file_stream, new_publisher_stream
from graphtide_workers.inbox.dealing import deal
from graphtide_workers.inbox.intake import Intake
from graphtide_workers.inbox.messages import ROWS, Block
from graphtide_workers.inbox.resends.pages import Pages
from graphtide_workers.inbox.resends.recent import HORIZON, Recent
from tests.support.shards import overheard


class Partition:
    """An input partition and its shards, which restart before every block."""

    def __init__(self, shards=1):
        self.intakes = [Intake() for _ in range(shards)]
        self.offset = 0

    def send(self, events, router=0):
        """The positions in `events` of those that count. The shards that own its participants must agree."""
        count = len(events)
        more = {
            "lane": np.ones(count, np.int8),
            "offset": self.offset + np.arange(count),
            "query": pa.nulls(count, pa.binary()),
            "silent": np.zeros(count, bool),
            "due": events["time"],
        }
        rows = pa.RecordBatch.from_pydict(
            dict(zip(events.schema.names, events.columns, strict=True)) | more, ROWS
        )
        kept, dropped = set(), set()
        self.intakes = [Intake.restore(intake.snapshot()) for intake in self.intakes]
        for index, share in enumerate(deal(rows, len(self.intakes))):
            intake = self.intakes[index]
            share = share.filter(~overheard(share, Shard(index, len(self.intakes))))
            intake.admit(Block(1 - router, 2, None, share.slice(0, 0)))
            admitted = set(intake.admit(Block(router, 2, None, share))["offset"].to_pylist())
            kept |= admitted
            dropped |= set(share["offset"].to_pylist()) - admitted
        assert not kept & dropped
        self.offset += count
        return sorted(offset + count - self.offset for offset in kept)

    def pass_the_horizon(self):
        self.offset += HORIZON + 1


def event(number, source=None, amount=1, **fields):
    parties = [("source", "node", source or f"card-{number}"), ("target", "node", f"shop-{number % 7}")]
    return Interaction("", parties, {"amount": amount}, **{"time": number} | fields)


def stream(*sequences, name="till", **fields):
    return to_batch(event(each, stream=name, sequence=each, **fields) for each in sequences)


def file(*lines, **flags):
    rows = [line.split(",") for line in lines]
    frame = pl.DataFrame(rows, schema=["source", "target", "time", "amount"], orient="row")
    return read_events(frame, **flags).slice()


@pytest.fixture(params=["within the horizon", "past the horizon"])
def later(request):
    partition = Partition()

    def send(events):
        if request.param == "past the horizon":
            partition.pass_the_horizon()
        return partition.send(events)

    return send


def test_a_gap_is_filled_later(later):
    assert later(stream(0, 1, 1, 4, 5)) == [0, 1, 3, 4]
    assert later(stream(*range(7))) == [2, 3, 6]


def test_a_restarted_stream_counts_unless_it_says_the_same_again(later):
    assert later(stream(0, 1, 2)) == [0, 1, 2]
    for other in ({"time": 50}, {"source": "another"}, {"amount": 2}):
        assert later(stream(0, 1, 2, **other)) == [0, 1, 2]
        assert later(stream(0, 1, 2, **other)) == []
    assert later(stream(0, 1, 2, name="another till", amount=2)) == [0, 1, 2]


def test_a_file_that_grew_adds_only_its_new_rows_whatever_their_times(later):
    lines = ["a,b,1005,1", "a,b,1005,1", "b,c,1003,2", "c,d,1009,3"]
    first = file(*lines)
    assert later(first) == [0, 1, 2, 3]
    grown = file(*lines, "x,y,1001,n/a", "a,b,1005,1", "x,y,1010,2.5")
    assert later(grown) == [0, 4, 6]
    assert grown.take([1, 2, 3, 5])["event_id"] == first["event_id"]
    assert partition_key(grown["stream"][0].as_py()) == partition_key(first["stream"][0].as_py())


def test_a_file_counts_once_with_a_column_ignored_or_in_another_order(later):
    lines = ["a,b,1001,1", "b,c,1002,2", "c,d,1003,3"]
    assert later(file(*lines)) == [0, 1, 2]
    assert later(file(*lines, ignore=["amount"])) == []
    assert later(file(*reversed(lines))) == []


def test_different_files_keep_their_rows(later):
    assert later(file("a,b,1001,1", "b,c,1002,2")) == [0, 1]
    assert later(file("a,x,1001,1", "b,c,1002,2")) == [0, 1]
    assert later(file("a,b,1001,7", "b,c,1002,2")) == [0, 1]
    assert later(file("a,b,1001,1", "b,c,1002,9")) == [1]  # the first file, with one cell corrected


def test_labels_count_once_as_their_file_and_their_events_grow(later):
    def labelled(lines, entities):
        return file(*lines, labels=pl.DataFrame({"entity": entities, "label": "bad", "time": 1500}))

    assert later(labelled(["a,b,1001,1"], ["a"])) == [0, 1]
    assert later(labelled(["a,b,1001,1", "b,c,1002,1"], ["a", "b"])) == [1, 3]


def test_an_event_id_is_known_on_any_stream_and_partition_with_the_same_time_and_participants():
    partition = Partition()
    assert partition.send(to_batch([event(1, event_id="x")] * 2)) == [0]
    retries = [
        event(1, event_id="x", stream=new_publisher_stream(), sequence=5, amount=2),
        event(1, event_id="x", time=2),
        event(1, event_id="x", source="another"),
        event(1, event_id="y"),
    ]
    assert partition.send(to_batch(retries), router=1) == [1, 2, 3]


def test_the_horizon_ends_at_the_same_record_on_every_shard():
    events = to_batch(event(each, event_id=str(each)) for each in range(50))
    for distance, expected in ((HORIZON, []), (HORIZON + 1, list(range(50)))):
        partition = Partition(shards=3)
        partition.send(events)
        partition.offset = distance
        assert partition.send(events) == expected


@pytest.mark.parametrize("seed", range(3))
def test_each_record_counts_once_through_resends_restarts_and_new_numbers_of_shards(seed):
    chance, partition, seen = random.Random(seed), Partition(2), set()
    for _ in range(25):
        if chance.random() < 0.2:
            merged = Intake.succeeding(partition.intakes).snapshot()
            partition.intakes = [Intake.restore(merged) for _ in range(chance.randint(1, 4))]
        sent = [(chance.choice("ab"), chance.randrange(150), chance.randrange(2)) for _ in range(40)]
        events = to_batch(
            event(number, amount=run, stream=name, sequence=number) for name, number, run in sent
        )
        new = [place for place, each in enumerate(sent) if each not in seen and each not in sent[:place]]
        assert partition.send(events) == new
        seen.update(sent)


def test_a_file_is_remembered_past_the_horizon_through_a_new_number_of_shards():
    lines = [f"u{each},v{each % 9},{1000 + each},1" for each in range(300)]
    partition = Partition(3)
    partition.send(file(*lines[:200]))
    partition.intakes = [Intake.succeeding(partition.intakes) for _ in range(2)]
    partition.pass_the_horizon()
    assert partition.send(file(*lines)) == list(range(200, 300))


def test_a_snapshot_names_no_entity_event_or_stream():
    partition = Partition()
    partition.send(to_batch([event(1, source="secret", event_id="secret", stream="secret", sequence=0)]))
    assert not any(b"secret" in array.tobytes() for array in partition.intakes[0].snapshot().values())


def test_memory_stays_bounded():
    recent, pages, chance = Recent(), Pages(6400, bits=32), np.random.default_rng(0)
    for block in range(60):
        prints = chance.integers(0, 2**64, 8000, np.uint64)
        offsets = (block * 8000 + np.arange(8000)) * 50
        assert not recent.see(prints, np.zeros(8000, int), offsets).any()
        assert not pages.see(prints[:50], np.zeros(50, int), prints[:50]).any()
        assert recent._table.count < 150_000 and pages._table.count < 200
    assert recent.see(prints, np.zeros(8000, int), offsets + 400_000).all()
    assert pages.see(prints[:50], np.zeros(50, int), prints[:50]).all()


def as_0_2_0_published(events):
    digest = file_stream(events["stream"][0].as_py()).digest
    for name, values in (("event_id", ""), ("stream", digest)):
        events = events.set_column(ROWS.get_field_index(name), name, pa.repeat(values, len(events)))
    sequences = pa.array(range(len(events)))
    return with_event_ids(events.set_column(ROWS.get_field_index("sequence"), "sequence", sequences))


def test_a_file_whose_records_of_0_2_0_are_replayed_counts_once(later):
    events = file("a,b,1003,1", "b,c,1002,2", "c,d,1001,3")
    assert later(as_0_2_0_published(events).take([0, 2])) == [0, 1]
    assert later(events) == [1]


def test_the_marks_in_a_snapshot_of_0_2_0_still_hold():
    lines = ["a,b,1003,1", "b,c,1002,2", "c,d,1001,3"]
    digest = file_stream(file(*lines)["stream"][0].as_py()).digest
    marks = json.dumps({"sources": [], "streams": {f"1 1 {digest}": 1, "0 1 till": 2}})
    partition = Partition()
    old = Intake.restore({"marks": np.frombuffer(marks.encode(), np.uint8)}, clock=2_000_000)
    partition.intakes = [Intake.succeeding([old, Intake()])]
    assert partition.send(file(*lines)) == [2]
    assert partition.send(file(*lines, "d,e,1004,4")) == [3]
    assert partition.send(stream(1, 2, 3)) == [2]
    assert partition.send(stream(0, 1, time=60)) == [0, 1]  # a restart


def test_hashes_follow_values_not_layout_and_never_change():
    values = pa.array(
        [[{"id": "a", "n": 1.5}], None, [], [{"id": "", "n": None}, {"id": "long " * 9, "n": 0.0}]]
    )
    assert (
        hashes(values.slice(2)).tolist()
        == hashes(values.take([2, 3])).tolist()
        == hashes(values)[2:].tolist()
    )
    assert len(set(hashes(values).tolist())) == 4
    assert file("a,b,1001,1")["event_id"].to_pylist() == ["8592b7a1b194073b:0"]
