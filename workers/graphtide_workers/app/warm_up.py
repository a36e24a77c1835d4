"""Load, or compile, what serving needs before joining the group. Shards then never wait on a newcomer."""

import time
from dataclasses import replace
from threading import Event
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphtide.config.options import Shard
from graphtide.config.settings import Settings
from graphtide.model import Model
from graphtide.store.snapshots import Snapshot
from graphtide_schemas.codec import encode, encode_predictions
from graphtide_schemas.formats import SINGLE_OBJECT
from graphtide_schemas.records import Interaction
from graphtide_workers.inbox.due import by_majority
from graphtide_workers.inbox.messages import EARLIEST, ROWS, Block, events_of
from graphtide_workers.kafka.feed import Feed, Fetch
from graphtide_workers.router.lane import Lane
from graphtide_workers.router.order import Order
from graphtide_workers.shard.state import Output, ShardState


class _Record(NamedTuple):
    offset: int
    value: bytes
    headers: tuple = ()


def warm_up(model: Model, settings: Settings, shards: int) -> None:
    """Takes a few made-up events from bytes to predictions, on state that is thrown away."""
    events = [Interaction.between(f"{n % 5}", f"{n % 7 + 5}", time=n) for n in range(32)]
    records = [_Record(n, encode(replace(event, stream="s", sequence=n))) for n, event in enumerate(events)]
    lane = Lane(0, "", Feed(0, Event()), SINGLE_OBJECT)
    lane.add(Fetch("", 0, records, 0, len(records), len(records), time.time()), EARLIEST)
    by_majority(np.array([1, 0]))
    rows = Order([]).next_rows([lane], len(records))
    block = Block(0, 1, None, rows.append_column("silent", pa.repeat(False, len(rows))).select(ROWS.names))

    def new_state(shard: int) -> ShardState:
        return ShardState.empty(Shard(shard, shards), model.version, settings, lambda _: model)

    output = Output()
    replayed = new_state(0)
    replayed.apply([block], None)
    replayed.engine.what_if(events_of(block.rows).slice(0, 1))
    snapshot = Snapshot(model.version, {}, replayed.snapshot())
    ShardState.restore(Shard(0, shards), snapshot, settings, lambda _: model)
    new_state(0).apply([block], output)
    for _, predictions in output.scored:
        encode_predictions(predictions)
    for shard, summaries in output.messages[:1]:
        new_state(shard).apply([block, summaries], None)
