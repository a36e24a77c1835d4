"""Deals the state out to another number of shards, from the snapshots. No input record is read.

1. The generation is retired, and its routers stop for good. What they committed is the whole of its work.
2. Its shards serve the rest of their inboxes here, until all have applied the same events.
3. The new shards' snapshots, and the trainer's, are stored where no worker looks.
4. One database transaction starts the next generation with them. Its routers go on from the same offsets.
"""

import secrets
from collections.abc import Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa

from graphtide.config.options import Report, Shard
from graphtide.config.settings import Settings
from graphtide.engine import Engine
from graphtide.store.deployments import Deployment, Emitted, Handover, Resharding
from graphtide.store.snapshots import Snapshot
from graphtide_schemas.errors import GraphtideError
from graphtide_workers.control.deployment import check_topics
from graphtide_workers.control.generations import begin, check_database, replace_inbox, retire
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.inbox.dealing import deal
from graphtide_workers.inbox.due import merge_times
from graphtide_workers.inbox.intake import Intake
from graphtide_workers.inbox.lanes import for_every_lane, furthest
from graphtide_workers.inbox.messages import QUERY_LANE, Release, joined
from graphtide_workers.kafka.topics import prepare_inputs
from graphtide_workers.operations.catching_up import settle
from graphtide_workers.operations.gaps import Gaps
from graphtide_workers.shard.erasing import Erasing
from graphtide_workers.shard.shard import restore_shard
from graphtide_workers.shard.state import ShardState
from graphtide_workers.trainer.agent import TrainerAgent


def reshard(settings: Settings, allow_expired: bool = False, report: Report = lambda *_: None) -> Deployment:
    """To `settings.shards`. Running workers stop. If it is interrupted, run it again."""
    with closing(Pipeline.existing(settings)) as pipeline:
        current = pipeline.deployment
        store = pipeline.store
        check_database(settings, current)
        check_topics(current, prepare_inputs(settings))
        losses = _check_gaps(pipeline, allow_expired).losses
        if current.shards == settings.shards and not current.retired and not losses:
            replace_inbox(settings, store, current)
            return current

        report("Stopping the workers", 0, 1)
        resharding = Resharding(shards=settings.shards, staging=-1 - secrets.randbelow(2**31 - 1))
        retired = pipeline.deployment = retire(settings, store, current, resharding)
        pipeline.fence_routers()
        pipeline.fence_shards()
        report("Stopping the workers", 1, 1)

        report("Finishing their work", 0, 1)
        reached = _finish_work(pipeline, allow_expired)
        report("Finishing their work", 1, 1)

        new = _stage(pipeline, resharding, reached, allow_expired, report)
        begin(settings, store, retired, new)
        return new


def _check_gaps(pipeline: Pipeline, allow_expired: bool) -> Gaps:
    gaps = Gaps(pipeline)
    if gaps.losses and not allow_expired:
        raise GraphtideError(
            f"Kafka no longer has {'; '.join(gaps.losses[:3])}. "
            "To go on from the snapshots all the same, add --allow-expired."
        )
    return gaps


def _finish_work(pipeline: Pipeline, allow_expired: bool) -> list[list[int]]:
    """Returns, by router and lane, the offset that parts the applied events from those still to come."""
    gaps = _check_gaps(pipeline, allow_expired)
    gaps.restore_offsets()
    settle(pipeline, gaps.expired_inboxes)

    shards = range(pipeline.deployment.shards)
    notes = [pipeline.snapshots(f"shard-{shard}").latest_notes() or {} for shard in shards]
    reached = [[0] * QUERY_LANE for _ in range(pipeline.routers)]
    for each in notes:
        for router, offsets in enumerate(each.get("offsets", [])):
            reached[router] = furthest([reached[router], offsets])
    # While routers have a backlog, an event can have passed in one shard and wait for its turn in another.
    if pipeline.routers > 1:
        pipeline.send((shard, Release(reached)) for shard in shards)
        settle(pipeline, gaps.expired_inboxes)
    return reached


def _stage(
    pipeline: Pipeline, resharding: Resharding, reached: list[list[int]], skip_expired: bool, report: Report
) -> Deployment:
    """Stores the new snapshots, and returns the generation that starts from them."""
    old = pipeline.deployment
    states = [_restore(pipeline, shard) for shard in range(old.shards)]
    dealt = [deal(_still_waiting(states, router), resharding.shards) for router in range(pipeline.routers)]

    def save(owner: str, snapshot: Snapshot) -> None:
        snapshots = pipeline.store.snapshots(resharding.staging, owner)
        snapshots.save(snapshot, snapshots.claim())

    for shard, state in enumerate(_successors(pipeline, states, resharding.shards)):
        for shares, offsets in zip(dealt, reached, strict=True):
            state.intake.add_router(shares[shard], offsets)
        save(
            f"shard-{shard}", Snapshot(state.model_version, {"offset": 0, **state.notes()}, state.snapshot())
        )
        report("Making the new shards", shard + 1, resharding.shards)
    states.clear()

    if pipeline.snapshots("trainer").epoch():
        report("Moving the trainer", 0, 1)
        with closing(TrainerAgent(pipeline)) as agent:
            save("trainer", agent.hand_over(resharding.shards))
        report("Moving the trainer", 1, 1)

    handovers = dict(_handovers(pipeline, reached, dealt, skip_expired))
    emitted = Emitted(
        ontology=old.ontology,
        predicted=[dict(enumerate(reached))],
        routed={router: handover.offsets for router, handover in handovers.items()},
    )
    changes = {
        "generation": old.generation + 1,
        "shards": resharding.shards,
        "first_model": pipeline.live_version,
        "earlier": [*old.earlier, emitted],
        "handovers": handovers,
        "retired": False,
        "resharding": None,
    }
    return old.model_copy(update=changes)


def _restore(pipeline: Pipeline, shard: int) -> ShardState:
    snapshot = pipeline.snapshots(f"shard-{shard}").latest()
    return restore_shard(pipeline, shard, snapshot)


def _successors(pipeline: Pipeline, states: list[ShardState], count: int) -> Iterator[ShardState]:
    settings = pipeline.settings
    load_model = pipeline.store.models.load
    engines = [state.engine for state in states]
    memory = Intake.succeeding([state.intake for state in states]).snapshot()
    for number in range(count):
        shard = Shard(number, count)
        model = load_model(pipeline.live_version)
        engine = Engine.resharded(model, engines, settings.outputs, settings.capacity, shard)
        state = ShardState(shard, engine, pipeline.live_version, load_model)
        state.intake = Intake.restore(memory)
        state.erasing = Erasing.after(min(each.erasing.obeyed for each in states))
        yield state


def _still_waiting(states: list[ShardState], router: int) -> pa.RecordBatch:
    """One router's events that no shard has applied, each once, and each lane's in their order."""
    rows = joined([rows for state in states for number, rows in state.intake.held() if number == router])
    places = np.stack([rows["lane"].to_numpy(), rows["offset"].to_numpy()])
    rows = rows.take(np.unique(places, axis=1, return_index=True)[1])
    lanes = rows["lane"].to_numpy()
    due = np.empty(len(rows), np.int64)
    for lane in np.unique(lanes):
        due[lanes == lane] = merge_times(rows.filter(lanes == lane))
    return rows.take(np.argsort(due, kind="stable"))


def _handovers(
    pipeline: Pipeline, reached: list[list[int]], dealt: list[list[pa.RecordBatch]], skip_expired: bool
) -> Iterator[tuple[int, Handover]]:
    """None for a router that has never run."""
    for router, shares in enumerate(dealt):
        committed = pipeline.progress.router_offsets(router, settled=True)
        waiting = joined(shares)
        if not (any(committed) or any(reached[router]) or len(waiting)):
            continue
        offsets = []
        lanes = pipeline.progress.lanes(router)
        applied = for_every_lane(reached[router])
        for lane, each in enumerate(committed):
            first, end = pipeline.offsets.bounds(*lanes[lane]) if lane in lanes else (0, 0)
            # Where Kafka has dropped the offsets, it goes on after the shards' last event and every query.
            if each:
                offset = each.offset
            elif lane == QUERY_LANE:
                offset = end
            else:
                held = waiting["offset"].to_numpy()[waiting["lane"].to_numpy() == lane]
                offset = int(np.max(held + 1, initial=applied[lane]))
            is_unread_source = lane > QUERY_LANE and not (each or offset)
            offsets.append(max(offset, first) if skip_expired or is_unread_source else offset)
        note = committed[0].note if committed[0] else {}
        yield router, Handover(offsets=offsets, note=note | {"sent": list(map(len, shares))})
