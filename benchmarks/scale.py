"""Whether time and memory stay in bounds: a large graph, a hub, ever-new ids, a large file."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from harness import (
    BATCH,
    PEERS_WORK,
    Table,
    command_line,
    interactions,
    parser,
    power_law,
    power_law_batch,
    quick_model,
    scoring_seconds,
    show,
)

from graphtide.config.options import Capacity
from graphtide.config.settings import Settings
from graphtide.engine import Engine
from graphtide.model import Model
from graphtide.state.snapshots import GradualSnapshot
from graphtide.store import Store
from graphtide.store.snapshots import Snapshot
from graphtide_workers.shard.saver import PAUSE_SECONDS

EVENTS_PER_ENTITY = 10
HUB_EVENTS = 50_000
MEMORY_READINGS = 8


def bytes_per_item(engine: Engine) -> dict[str, float]:
    """Arrays, names and hash tables, without the spare room that is reserved but never touched."""
    sizes, pairs = engine.sizes(), engine.state.pairs
    of_pairs = pairs.nbytes
    return {
        "bytes_per_entity": (sizes["bytes"] - of_pairs) / sizes["entities"],
        "bytes_per_pair": of_pairs / sizes["pairs"],
    }


def save_and_restore(engine: Engine, stream: Iterator[pa.RecordBatch]) -> dict[str, float]:
    """Through SQLite. As in a worker, the state is copied in steps, between batches of `stream`."""
    copy, pauses, arrays = GradualSnapshot(engine.state), [], None
    while arrays is None:
        engine.replay(next(stream))
        start = time.perf_counter()
        arrays = copy.step(PAUSE_SECONDS)
        pauses.append(time.perf_counter() - start)
    with tempfile.TemporaryDirectory() as folder:
        snapshots = Store(Settings(database_url=f"sqlite:///{folder}/graphtide.db")).snapshots(1, "shard-0")
        moments = [time.perf_counter()]
        snapshots.save(Snapshot(engine.model.version, {}, arrays), snapshots.claim())
        del arrays, copy
        moments.append(time.perf_counter())
        restored = Engine.restore(engine.model, snapshots.latest().arrays)
        moments.append(time.perf_counter())
    assert restored.sizes()["pairs"] == engine.sizes()["pairs"]
    timings = dict(zip(("save_seconds", "restore_seconds"), np.diff(moments), strict=True))
    return {"longest_pause": max(pauses), "copy_seconds": sum(pauses), **timings}


def large_graph(model: Model, given: argparse.Namespace) -> Table:
    table: Table = {}
    for name, entities in (("a tenth", given.entities // 10), ("full size", given.entities)):
        engine, events = Engine(model, PEERS_WORK), EVENTS_PER_ENTITY * entities
        table[name] = {"us_per_event": 1e6 * scoring_seconds(engine, power_law(entities, events)) / events}
        table[name] |= {key: engine.sizes()[key] for key in ("events", "entities", "pairs")} | bytes_per_item(
            engine
        )
    table["full size"]["ratio"] = table["full size"]["us_per_event"] / table["a tenth"]["us_per_event"]
    table["full size"] |= save_and_restore(
        engine, islice(power_law(entities, 2 * events), events // BATCH + 1, None)
    )
    return table


def _stream(
    first: int, count: int, ends: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
) -> Iterator[pa.RecordBatch]:
    for start in range(first, first + count, BATCH):
        yield interactions(*ends(np.arange(start, min(start + BATCH, first + count))), start)


def hub(model: Model, given: argparse.Namespace) -> Table:
    """Entity 0 meets everyone. Then events with and without it are timed, with default outputs."""
    engine, size, random = Engine(model), given.entities, np.random.default_rng(0)
    for batch in _stream(1, size, lambda numbers: (0 * numbers, numbers)):
        engine.replay(batch)
    anyone = lambda numbers: random.integers(1, size, len(numbers))  # noqa: E731
    cases = {
        "usual": lambda numbers: (anyone(numbers), anyone(numbers)),
        "from the hub": lambda numbers: (0 * numbers, anyone(numbers)),
        "to the hub": lambda numbers: (anyone(numbers), 0 * numbers),
    }
    count = min(HUB_EVENTS, size)
    costs = {
        name: 1e6 * scoring_seconds(engine, _stream(1 + size + index * count, count, ends)) / count
        for index, (name, ends) in enumerate(cases.items())
    }
    return {name: {"us_per_event": cost, "ratio": cost / costs["usual"]} for name, cost in costs.items()}


def flat_memory(model: Model, given: argparse.Namespace) -> Table:
    """Every event brings a new id, until there have been twenty times as many as the cap."""
    cap, random = given.entities // 20, np.random.default_rng(0)
    engine, step = (
        Engine(model, PEERS_WORK, Capacity(entities=cap, pairs=cap)),
        given.entities // MEMORY_READINGS,
    )
    table: Table = {}
    for first in range(0, step * MEMORY_READINGS, step):
        ends = lambda numbers: (numbers, (numbers * random.random(len(numbers)) ** 0.01).astype(int))  # noqa: E731
        cost = 1e6 * scoring_seconds(engine, _stream(first, step, ends)) / step
        table[f"{first + step:,} ids"] = {
            "process_mb": psutil.Process().memory_info().rss / 1e6,
            "us_per_event": cost,
            **{key: engine.sizes()[key] for key in ("entities", "evicted_entities", "evicted_pairs")},
        }
    return table


def training_memory(file: Path) -> Table:
    with tempfile.TemporaryDirectory() as folder:
        child = subprocess.Popen(command_line("train", file, "--out", Path(folder, "model")))
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("graphtide train failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {f"train {file.name}": {"peak_gb": peak / 1e9, "cpu_seconds": usage.ru_utime + usage.ru_stime}}


# The memory curve goes first, while the process has not yet held anything large.
PARTS = {"memory": flat_memory, "hub": hub, "graph": large_graph}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--entities", type=int, default=1_000_000)
    options.add_argument("--parts", nargs="*", choices=PARTS, default=list(PARTS))
    options.add_argument("--train", type=Path, help="also measure the peak memory of training on this file")
    given = options.parse_args()
    tables = [training_memory(given.train)] if given.train else []
    if given.parts:
        model = quick_model(power_law_batch(20_000))
        tables += [part(model, given) for name, part in PARTS.items() if name in given.parts]
    for table in [{name: row for each in tables for name, row in each.items()}] if given.json else tables:
        show(table, given.json)


if __name__ == "__main__":
    main()
