"""An entity's events, from an inbox on the real broker."""

import time
from contextlib import closing
from itertools import chain, zip_longest

import pyarrow as pa
import pytest

from graphtide_schemas.codec import to_batch
from graphtide_schemas.kinds import Entity
from graphtide_schemas.records import Interaction
from graphtide_schemas.times import to_datetime
from graphtide_workers.control.deployment import join
from graphtide_workers.inbox.messages import ROWS, Absorb, Block, pack
from graphtide_workers.inbox.pieces import pack_to_fit
from graphtide_workers.monitoring import history
from graphtide_workers.monitoring.history import Moment, events_around
from tests.support.topics import write_values
from tests.support.workers import worker_settings

ANN = Entity("node", "ann")


def block(second):
    """One event of Ann's, and others that only look like hers."""
    pairs = [(f"host {second}", ANN), ("joanna", Entity("dog", "ann"))]
    events = to_batch(Interaction.between(*pair, time=second, event_id=str(second)) for pair in pairs)
    rows = [row | {"lane": 1, "offset": 0} for row in events.to_pylist()]
    return Block(0, 1, None, pa.RecordBatch.from_pylist(rows, ROWS))


def log_of(seconds):
    """In each four: two blocks in interleaved pieces, a whole one that is resent, and another."""
    for one, two, three, four in zip(*[iter(seconds)] * 4, strict=True):
        pieces = zip_longest(pack_to_fit(block(one), "a", 900), pack_to_fit(block(two), "b", 1300))
        yield from filter(None, chain.from_iterable(pieces))
        yield from map(pack, (block(three), Absorb(), block(three), block(four)))


@pytest.fixture(scope="module")
def logged(broker, tmp_path_factory):
    settings = worker_settings(broker, "history", tmp_path_factory.mktemp("history"))
    with closing(join(settings, None)) as pipeline:
        write_values(settings, pipeline.inbox, log_of(range(60)))
        middle = int(time.time() * 1000)
        write_values(settings, pipeline.inbox, log_of(range(60, 100)))
        yield pipeline, middle


def seconds(pipeline, moment, entity=ANN):
    found = events_around(pipeline, entity, moment)
    return [int(event["event_id"]) for event in found.events], found.is_partial


def test_the_latest_events_and_those_around_a_moment_are_whole_and_come_once(logged, monkeypatch):
    pipeline, middle = logged
    monkeypatch.setattr(history, "SEARCH_SECONDS", 60)
    assert seconds(pipeline, None) == (list(range(85, 100)), False)
    for second in (5, 40, 60):  # an alert is logged after its event, by as much as the shard lags
        around = list(range(max(0, second - 15), second + 15))
        assert seconds(pipeline, Moment(to_datetime(second * 10**6), middle)) == (around, False)
    assert seconds(pipeline, None, Entity("node", "host 0")) == ([0], False)

    monkeypatch.setattr(history, "SEARCH_SECONDS", 0)
    assert seconds(pipeline, None) == ([], True)


def test_an_erased_entitys_events_are_not_shown_from_either_side(logged):
    pipeline, _ = logged
    pipeline.store.erasures.add([Entity("node", "host 99")], {})
    pipeline.refresh()
    assert seconds(pipeline, None)[0][-1] == 98
    assert seconds(pipeline, None, Entity("node", "host 99"))[0] == []
