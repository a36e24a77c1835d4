"""Owner summaries and overheard events, with engines in one process."""

from functools import cache

import numpy as np
import pyarrow as pa
import pytest

from graphtide.config.options import Capacity, Shard
from graphtide.engine import Engine
from graphtide.features.counters import ALIVE, DEGREE, RECEIVED, SENT
from graphtide.features.graph import STREAM
from graphtide.model import Model
from graphtide.state import mirrors
from graphtide.state.overhearing import ANNOUNCED_PER_SECOND, announced
from graphtide.state.ownership import owners
from graphtide.tables.arrow import entity_names
from graphtide.tables.records import LATEST, TOTAL
from graphtide.training import TrainingSettings, train
from tests.support.shards import overheard
from tests.support.streams import habitual_rows, rows_as_events

SHARDS = 3
COLUMNS = ("op", "source", "target", "time")


@cache
def stream():
    return rows_as_events(habitual_rows(1500)).slice(0)


@cache
def model():
    return train(stream(), settings=TrainingSettings(effort=0.1))


def cluster(model, **options):
    return [Engine(model, shard=Shard(index, SHARDS), **options) for index in range(SHARDS)]


def own_rows(engine, batch):
    return batch.filter(~overheard(batch, engine.shard))


def exchange(engines):
    for index, payload in [news for engine in engines for news in engine.summaries().items()]:
        engines[index].absorb(payload)


def owned_by(shard, count):
    names = pa.array([f"n{number}" for number in range(20 * count)])
    return names.filter(owners(pa.repeat("node", len(names)), names, SHARDS) == shard).to_pylist()[:count]


def records(engine, batch):
    state = engine.state
    return state.graph.nodes.history[state.find(entity_names(batch["participants"].flatten())), LATEST]


def test_summaries_bring_every_mirror_up_to_its_owner():
    whole, engines = Engine(model()), cluster(model())
    whole.replay(stream())
    for first in range(0, len(stream()), 50):
        for engine in engines:
            engine.replay(own_rows(engine, stream().slice(first, 50)))
        exchange(engines)
    for engine in engines:
        np.testing.assert_allclose(records(engine, stream()), records(whole, stream()), rtol=1e-3, atol=1e-4)
        assert engine.state.graph.nodes.history[STREAM, LATEST, SENT + TOTAL] == len(stream())
        assert engine.sizes()["entities"] == whole.sizes()["entities"]
        assert engine.sizes()["pairs"] < 0.7 * whole.sizes()["pairs"]


def test_overheard_events_give_one_shards_intensities_and_leave_no_pairs():
    expected = Engine(model()).process(stream()).sort_by("event_id")["intensity"].to_numpy()
    errors, pairs = [], []
    for rows in (own_rows, lambda engine, batch: batch):
        engines = cluster(model())
        predictions = pa.concat_batches([engine.process(rows(engine, stream())) for engine in engines])
        errors.append(
            np.abs(np.log(predictions.sort_by("event_id")["intensity"].to_numpy() / expected)).mean()
        )
        pairs.append([engine.sizes()["pairs"] for engine in engines])
    assert errors[1] < 0.05 < errors[0]
    assert pairs[0] == pairs[1]


def test_collecting_changes_no_state_and_absorbing_twice_is_absorbing_once():
    sender, receiver, _ = cluster(model())
    for engine in (sender, receiver):
        engine.replay(own_rows(engine, stream()))
    before, payload = sender.snapshot(), sender.summaries()[1]
    np.testing.assert_equal(sender.snapshot(), before)
    assert sender.summaries() == {}
    receiver.absorb(payload)
    once = receiver.snapshot()
    receiver.absorb(payload)
    np.testing.assert_equal(receiver.snapshot(), once)


@pytest.mark.parametrize("deleted", [False, True])
def test_old_news_undoes_nothing(deleted):
    (hub, other), (local,) = owned_by(0, 2), owned_by(1, 1)
    rows = [("interaction", other, hub, 1), ("interaction", other, hub, 2)]
    rows += [("interaction", local, hub, time) for time in (3, 4, 5)] + [
        ("delete_node", hub, None, 6)
    ] * deleted
    events = rows_as_events(rows, COLUMNS).slice(0)
    sender, receiver, _ = cluster(Model.untrained())
    sender.replay(events.slice(0, 2))
    receiver.replay(events.slice(2))
    receiver.absorb(sender.summaries()[1])
    mirror = records(receiver, events)[1]
    assert (mirror[ALIVE], mirror[RECEIVED + TOTAL]) == ((0, 0) if deleted else (1, 3))


def test_news_from_ahead_of_the_clock_leaves_predictions_finite_and_on_time():
    sender, receiver, _ = cluster(model())
    receiver.replay(own_rows(receiver, stream().slice(0, 100)))
    sender.replay(own_rows(sender, stream()))
    receiver.absorb(sender.summaries()[1])
    predictions = receiver.process(own_rows(receiver, stream().slice(100)))
    assert np.isfinite(predictions["intensity"]).all()
    assert "late" not in predictions["flags"].flatten().to_pylist()


def test_news_is_bounded_and_other_shards_edges_pin_no_mirror():
    names, (local, *friends) = owned_by(0, 1000), owned_by(1, 100)
    edges = rows_as_events([("add_edge", *names[row : row + 2], row) for row in range(999)], COLUMNS).slice(0)
    sender, receiver = (
        Engine(Model.untrained(), shard=Shard(0, SHARDS)),
        cluster(Model.untrained(), capacity=Capacity(entities=80))[1],
    )
    sender.replay(edges)
    receiver.absorb(sender.summaries()[1])
    assert receiver.sizes()["entities"] == mirrors.LATEST_ACTIVE
    assert records(receiver, edges)[-2:, DEGREE].tolist() == [2, 1]
    receiver.replay(
        rows_as_events([(local, friend, 1000 + time) for time, friend in enumerate(friends)]).slice(0)
    )
    assert receiver.sizes()["entities"] <= 80 and not records(receiver, edges).any()


def test_only_so_many_events_a_second_are_announced():
    events = rows_as_events([("a", "b", row / 100) for row in range(300)]).slice(0)
    assert announced(events).reshape(3, 100).sum(axis=1).tolist() == [ANNOUNCED_PER_SECOND] * 3
    assert announced(stream()).all()
