"""What a release stored: a database with a model and a snapshot, the inbox after it, and what they gave.

A release that changes a format adds a sample with `python -m tests.formats.samples NAME`, and keeps the rest.
"""

import json
import sqlite3
import sys
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa

from graphtide.config.options import Shard
from graphtide.config.settings import Settings
from graphtide.engine import Engine
from graphtide.model import Model
from graphtide.store import Store
from graphtide.store.snapshots import Snapshot
from graphtide_workers.inbox.messages import ROWS, Absorb, Block, Summaries, Switch, pack, unpack
from graphtide_workers.shard.state import Output, ShardState
from tests.support.workers import world, world_model

FOLDER = Path(__file__).parent
SHARD = Shard(0, 2)


def open_store(folder):
    settings = Settings(database_url=f"sqlite:///{folder}/graphtide.db")
    return settings, Store(settings)


def resume(folder):
    """The figures that the stored shard gives for the stored inbox."""
    settings, store = open_store(folder)
    state = ShardState.restore(SHARD, store.snapshots(1, "shard-0").latest(), settings, store.models.load)
    output = Output()
    state.apply([unpack(path.read_bytes()) for path in sorted(folder.glob("inbox-*"))], output)
    predictions = pa.concat_batches([each for _, each in output.scored])
    return {
        "intensity": predictions["intensity"].to_pylist(),
        "anomaly": predictions["anomaly"].to_pylist(),
        "wait": predictions["next_time"].field("median").to_pylist(),
        "belief": predictions["beliefs"].flatten().field("value").to_pylist(),
    }


def _block(first, count):
    events = world().events.slice(first, count)
    more = {
        "lane": np.zeros(count, np.int8),
        "offset": np.arange(first, first + count),
        "query": [None] * count,
    }
    columns = events.to_pydict() | more | {"silent": [False] * count, "due": events["time"]}
    return Block(0, 1, None, pa.RecordBatch.from_pydict(columns, ROWS))


def _record(folder):
    model = Model.from_bytes(world_model().to_bytes())
    for weights in model.network.parameters():
        weights.copy_((weights * 16).round() / 16)  # so that the sample compresses
    settings, store = open_store(folder)
    store.models.add(model, "a sample")
    state = ShardState.empty(SHARD, model.version, settings, store.models.load)
    state.apply([_block(0, 400)], None)
    snapshots = store.snapshots(1, "shard-0")
    snapshots.save(Snapshot(model.version, {}, state.snapshot()), snapshots.claim())
    other = Engine(model, shard=Shard(1, 2))
    other.replay(world().events.slice(0, 400))
    messages = [Summaries(other.summaries()[0]), Absorb(), Switch(model.version), _block(400, 60)]
    for number, message in enumerate(messages):
        (folder / f"inbox-{number}").write_bytes(pack(message))
    (folder / "expected.json").write_text(json.dumps(resume(folder)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        _record(folder := Path(name))
        with closing(sqlite3.connect(folder / "graphtide.db")) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        with zipfile.ZipFile(FOLDER / f"{sys.argv[1]}.zip", "x", zipfile.ZIP_LZMA) as archive:
            for path in [folder / "graphtide.db", folder / "expected.json", *folder.glob("inbox-*")]:
                archive.write(path, path.name)
