"""Workers for tests, a small world for them to work on, and ways to check what they did."""

import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from graphtide import Publisher, Subscriber
from graphtide.config.options import Shard
from graphtide.config.settings import Settings
from graphtide.model import Model
from graphtide.simulate import cybersecurity
from graphtide.training import TrainingSettings, train
from graphtide_schemas.codec import decode
from graphtide_schemas.columns import PREDICTIONS
from graphtide_schemas.kinds import Kind
from graphtide_schemas.queries import Answer
from graphtide_workers.app.worker import Worker
from graphtide_workers.inbox.messages import unpack
from graphtide_workers.shard.state import Output, ShardState
from tests.support.topics import read_messages
from tests.support.waiting import wait_until


def worker_settings(broker, prefix, folder, partitions=1, worker=None, **more):
    defaults = {"kafka": {"bootstrap": broker.bootstrap}, "database_url": f"sqlite:///{folder}/graphtide.db"}
    topics = {"prefix": prefix, "partitions": partitions}
    return Settings(
        topics=topics, web={"port": 0}, worker={"train": False, **(worker or {})}, **defaults | more
    )


@contextmanager
def running(settings, model=None, on_commit=None):
    """A worker in a thread of this process. What made it stop is raised at the end, or by `drain`."""
    worker = Worker(settings, model)
    worker.on_commit += filter(None, [on_commit])
    with closing(worker.pipeline), ThreadPoolExecutor(1) as pool:
        worker.outcome = pool.submit(worker.run)
        try:
            yield worker
        finally:
            worker.stop()
        worker.outcome.result()


def wait_for(worker, condition, what):
    return wait_until(lambda: worker.outcome.result() if worker.outcome.done() else condition(), what)


def drain(worker):
    wait_for(worker, lambda: not worker.status.unready(), "the worker to be ready")
    wait_for(worker, lambda: not any(map(any, worker.pipeline.progress.lag())), "the worker to catch up")


@cache
def world():
    """All six kinds of graph event, interactions of several parties, and late labels."""
    return cybersecurity(seed=3, events=3000)


@cache
def world_model():
    return train(world().events, world().ontology, TrainingSettings(effort=0.05))


def nudged(model, seed):
    """Other weights for the same state."""
    other = Model.from_bytes(model.to_bytes())
    generator = torch.Generator().manual_seed(seed)
    for parameter in other.network.parameters():
        parameter.add_(0.02 * torch.randn(parameter.shape, generator=generator))
    return other


def publish(settings, events):
    with Publisher(settings) as publisher:
        publisher.publish_batch(events)


def predicted_ids(events):
    return sorted(events.filter(pc.not_equal(events["kind"], Kind.LABEL))["event_id"].to_pylist())


def read_predictions(settings):
    with Subscriber(settings, idle=0) as subscriber:
        return pa.Table.from_batches(subscriber.batches(), PREDICTIONS)


def read_answers(settings, query_ids):
    keys = {query_id.encode() for query_id in query_ids}
    records = [
        decode(each.value())
        for each in read_messages(settings, settings.topics.predictions)
        if each.key() in keys
    ]
    return [record for record in records if isinstance(record, Answer)]


def assert_served_as(actual, expected):
    """For what came through Kafka, in any order, against what an engine gives."""
    actual, expected = (pa.table(each).sort_by("event_id").combine_chunks() for each in (actual, expected))
    for name in ("event_id", "entities", "flags", "model_version"):
        assert actual[name].to_pylist() == expected[name].to_pylist(), name
    for name in ("intensity", "anomaly"):
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-3, err_msg=name)
    beliefs = (pc.struct_field(pc.list_flatten(each["beliefs"]), "value") for each in (actual, expected))
    np.testing.assert_allclose(*beliefs, atol=1e-3, err_msg="beliefs")


def replay_inbox(pipeline, shard, until=math.inf):
    """The state and the predictions that one run through a shard's whole log gives."""
    settings, deployment = pipeline.settings, pipeline.deployment
    messages = [
        unpack(each.value())
        for each in read_messages(settings, pipeline.inbox)
        if each.partition() == shard and each.offset() < until
    ]
    state = ShardState.empty(
        Shard(shard, deployment.shards), deployment.first_model, settings, pipeline.store.models.load
    )
    output = Output()
    state.apply(messages, output)
    return state, pa.Table.from_batches([predictions for _, predictions in output.scored], PREDICTIONS)


def replay_to_snapshot(pipeline, shard):
    """Summaries may still be on their way when the last event has been applied and the workers stop."""
    return replay_inbox(pipeline, shard, pipeline.snapshots(f"shard-{shard}").latest().notes["offset"])


def assert_equals_clean_replay(pipeline, replay=replay_to_snapshot):
    """Call when the workers have drained and stopped."""
    replayed = []
    for shard in range(pipeline.deployment.shards):
        state, predictions = replay(pipeline, shard)
        replayed.append(predictions)
        stored, expected = pipeline.snapshots(f"shard-{shard}").latest().arrays, state.snapshot()
        assert not stored.keys() ^ expected.keys(), stored.keys() ^ expected.keys()
        for name, array in expected.items():
            if array.dtype.kind == "f":
                np.testing.assert_allclose(stored[name], array, 1e-3, 1e-4, err_msg=f"shard {shard}: {name}")
            else:
                np.testing.assert_array_equal(stored[name], array, f"shard {shard}: {name}")
    assert_served_as(read_predictions(pipeline.settings), pa.concat_tables(replayed))
