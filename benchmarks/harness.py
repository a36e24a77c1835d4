"""What the benchmarks share: options, streams, a quickly trained model, timers and output."""

import argparse
import json
import platform
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet
import torch

from graphtide.config.ontology import Ontology
from graphtide.config.options import Outputs
from graphtide.engine import Engine
from graphtide.evaluation.timeline import TEST_FROM, FirstRows, TestFrom
from graphtide.files import EventFile, read_events
from graphtide.model import Model
from graphtide.training import TrainingSettings, train
from graphtide_schemas.columns import EVENTS, PARTICIPANT, EventSource
from graphtide_schemas.kinds import DEFAULT_TYPE, SOURCE, TARGET, Kind
from graphtide_workers.cli.terminal import note

# What the peers do for each event: score it, update state, and give one prediction.
PEERS_WORK = Outputs(next_partners=0, next_time=False)
BATCH = 4096
_TRAINING_ROWS = 20_000


class DataSet(NamedTuple):
    """How a public file is read and split. Nothing here tunes the model."""

    roles: tuple[str, ...] = ()
    label_delay: float = 0
    test_from: TestFrom = TEST_FROM


DATA_SETS = {
    "mail": DataSet(roles=("sender", "recipients")),
    "cards": DataSet(("customer", "terminal", "payment"), 7 * 86_400, datetime(2018, 8, 8)),
    "darpa": DataSet(test_from=0.1),
    "logins": DataSet(("user", "from_host", "to_host"), test_from=0.66),
}


def parser(description: str | None, events: int | None = None) -> argparse.ArgumentParser:
    """Every benchmark runs on one thread, and takes --json."""
    torch.set_num_threads(1)
    pa.set_cpu_count(1)
    options = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    options.add_argument("--json", action="store_true", help="print the figures as one JSON object")
    if events:
        options.add_argument("--events", type=int, default=events, help="the most events to use")
    return options


def add_period(options: argparse.ArgumentParser) -> None:
    options.add_argument(
        "--period", choices=["test", "validation"], default="test", help="tune on validation only"
    )


def name_of(path: Path) -> str:
    return path.name.partition(".")[0]


def read(path: Path, labelled: bool = False) -> EventFile:
    data_set = DATA_SETS.get(name_of(path), DataSet())
    labels = path.with_name(f"{name_of(path)}.labels.csv.gz") if labelled else None
    return read_events(path, None, labels, data_set.label_delay, roles=data_set.roles)


def write_parquet(events: pa.RecordBatch, path: Path) -> None:
    times = events["time"].cast(pa.timestamp("us", "UTC"))
    pyarrow.parquet.write_table(
        pa.table(events).drop(["stream", "sequence", "time"]).append_column("time", times), path
    )


def interactions(sources: np.ndarray, targets: np.ndarray, first: int, gap: int = 1000) -> pa.RecordBatch:
    """Events numbered from `first`, `gap` microseconds apart."""
    count, numbers = len(sources), first + np.arange(len(sources))
    members = [
        pa.array([SOURCE, TARGET]).take(np.arange(2 * count) % 2),
        pa.repeat(DEFAULT_TYPE, 2 * count),
        pa.array(np.column_stack([sources, targets]).ravel()).cast(pa.string()),
    ]
    participants = pa.StructArray.from_arrays(members, fields=list(PARTICIPANT))
    columns = {
        "kind": np.full(count, Kind.INTERACTION, np.int8),
        "time": numbers * gap,
        "event_id": pa.array(numbers).cast(pa.string()),
        "relation": pa.repeat("", count),
        "participants": pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * 2, participants),
        "attributes": pa.repeat(pa.scalar([], EVENTS.field("attributes").type), count),
        "start": np.zeros(count, bool),
        "stream": pa.nulls(count, pa.string()),
        "sequence": pa.nulls(count, pa.int64()),
    }
    return pa.RecordBatch.from_pydict(columns, EVENTS)


def power_law(entities: int, events: int, size: int = BATCH) -> Iterator[pa.RecordBatch]:
    """Degrees follow a power law of exponent 2.5. Half the events go to one of a source's few regulars."""
    random = np.random.default_rng(0)
    for first in range(0, events, size):
        count = min(size, events - first)
        sources = (entities * random.random(count) ** 3).astype(np.int64)
        regulars = (sources * 0.618034 + random.integers(4, size=count) * 0.414214) % 1
        draws = np.where(random.random(count) < 0.5, regulars, random.random(count))
        yield interactions(sources, (entities * draws**3).astype(np.int64), first)


def power_law_batch(events: int) -> pa.RecordBatch:
    return next(power_law(events // 10, events, events))


def batches(events: EventSource, size: int = BATCH) -> Iterator[pa.RecordBatch]:
    return (events.slice(first, size) for first in range(0, len(events), size))


def quick_model(events: EventSource, ontology: Ontology | None = None) -> Model:
    """The default model, briefly trained: longer training changes its weights but not its speed."""
    note("Training a model")
    model = train(FirstRows(events, min(len(events), _TRAINING_ROWS)), ontology, TrainingSettings(effort=0.1))
    Engine(model).process(events.slice(0, 64))  # loads the compiled kernels, so that no timing does
    return model


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def scoring_seconds(engine: Engine, stream: Iterator[pa.RecordBatch]) -> float:
    """The CPU time of scoring alone, without that of making the batches."""
    return sum(cpu_seconds(lambda: engine.process(batch)) for batch in stream)  # noqa: B023


def family_cpu_seconds(pid: int) -> float:
    """Of a process with all its threads and descendants."""
    process = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children(recursive=True)))


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float


def command_line(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "graphtide_workers.cli", *map(str, arguments)]


def run_command(*arguments: object, environment: dict[str, str] | None = None) -> Run:
    """Runs `graphtide` and discards its output."""
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(
        command_line(*arguments), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=environment
    )
    if done.returncode:
        sys.exit(f"graphtide {arguments[0]} failed:\n{done.stderr.decode()[-2000:]}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Run(time.perf_counter() - start, sum(after[:2]) - sum(before[:2]))


Table = dict[str, dict[str, Any]]  # row to column to figure


def show(table: Table, as_json: bool, **headline: float) -> None:
    """As JSON, or as a Markdown table with the hardware under it."""
    if as_json:
        print(json.dumps(headline | table, indent=2))
        return
    columns = list(dict.fromkeys(column for row in table.values() for column in row))
    lines = [["", *columns], ["---"] * (1 + len(columns))]
    lines += [[name, *(_text(row.get(column, "")) for column in columns)] for name, row in table.items()]
    print(*(f"| {' | '.join(line)} |" for line in lines), sep="\n")
    memory = psutil.virtual_memory().total / 2**30
    print(f"\n{platform.machine()}, {psutil.cpu_count()} cores, {memory:.0f} GiB\n")


def _text(figure: object) -> str:
    if not isinstance(figure, int | float):
        return str(figure)
    return f"{figure:,.0f}" if abs(figure) >= 1000 else f"{figure:.4g}"
