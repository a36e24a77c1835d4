"""Events per CPU second without Kafka: the library and `graphtide score`, beside TGN alone."""

import os
import tempfile
from pathlib import Path
from statistics import median

import pyarrow as pa
import tgn
from harness import (
    BATCH,
    PEERS_WORK,
    Table,
    batches,
    cpu_seconds,
    parser,
    quick_model,
    read,
    run_command,
    scoring_seconds,
    show,
    write_parquet,
)

from graphtide.config.options import Outputs
from graphtide.engine import Engine
from graphtide.evaluation.timeline import Timeline
from graphtide.model import Model

ONE_AT_A_TIME = 1000  # events, which follow the rest of the stream


def tgn_rate(events: pa.RecordBatch, first: int, size: int) -> float:
    """TGN is given integer tensors, made beforehand, where graphtide is given names."""
    timeline = Timeline(events)
    peer, columns = tgn.serving_tgn(len(timeline.entities), len(events)), tgn.columns_of(timeline)
    if first:
        for batch in tgn.batches(columns[:, :first]):
            peer.serve(*batch)
    timed = list(tgn.batches(columns[:, first:], size))
    return (len(events) - first) / cpu_seconds(lambda: [peer.serve(*batch) for batch in timed])


def library_rate(model: Model, outputs: Outputs, events: pa.RecordBatch, first: int, size: int) -> float:
    engine = Engine(model, outputs)
    engine.replay(events.slice(0, first))
    return (len(events) - first) / scoring_seconds(engine, batches(events.slice(first), size))


def score_command(model: Model, events: pa.RecordBatch) -> dict[str, float]:
    """Reading the file and writing JSON count. Start-up is what a run on ten events takes."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(saved := Path(folder, "model"))
        environment = os.environ | {"GRAPHTIDE_OUTPUTS__NEXT_TIME": "false", "OMP_NUM_THREADS": "1"}
        seconds = []
        for rows in (events.slice(0, 10), events):
            write_parquet(rows, file := Path(folder, "events.parquet"))
            run = run_command("score", file, "--model", saved, "--next-partners", 0, environment=environment)
            seconds.append(run.cpu_seconds)
    return {"graphtide": len(events) / (seconds[1] - seconds[0]), "start_up_cpu_seconds": seconds[0]}


def main() -> None:
    options = parser(__doc__, events=160_000)
    options.add_argument("file", type=Path, help="two-party events, such as wikipedia")
    options.add_argument("--repeats", type=int, default=3)
    given = options.parse_args()
    events = read(given.file).slice(0, given.events)
    model, few = quick_model(events), events.slice(0, 10 * ONE_AT_A_TIME)
    cases = {
        "one at a time": (few, max(len(few) - ONE_AT_A_TIME, 0), 1),
        f"batches of {tgn.BATCH}": (events, 0, tgn.BATCH),
    }
    table: Table = {}
    for name, case in cases.items():
        runs = [(library_rate(model, PEERS_WORK, *case), tgn_rate(*case)) for _ in range(given.repeats)]
        table[name] = dict(zip(("graphtide", "tgn"), map(median, zip(*runs, strict=True)), strict=True))
    # TGN keeps its batches of 200: larger ones would hide still more events from each other.
    peer = {"tgn": table[f"batches of {tgn.BATCH}"]["tgn"]}
    for name, outputs in ((f"batches of {BATCH}", PEERS_WORK), ("the same, default outputs", Outputs())):
        rates = [library_rate(model, outputs, events, 0, BATCH) for _ in range(given.repeats)]
        table[name] = {"graphtide": median(rates)} | peer
    table["graphtide score"] = peer | score_command(model, events)
    show({name: {"ratio": row["graphtide"] / row["tgn"]} | row for name, row in table.items()}, given.json)


if __name__ == "__main__":
    main()
