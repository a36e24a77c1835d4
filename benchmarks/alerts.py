"""The anomaly score on the files with known attacks, without verdicts and with twenty."""

from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
from harness import DATA_SETS, DataSet, Table, add_period, note, parser, read, show
from sklearn.metrics import average_precision_score, roc_auc_score

from graphtide.config.options import Outputs
from graphtide.engine import Engine
from graphtide.evaluation.anomalies import ALERT_THRESHOLD, burst_rule, unjudged
from graphtide.evaluation.protocol import fit, timeline_of
from graphtide.evaluation.timeline import Period, Timeline
from graphtide.files import read_truth, read_verdicts
from graphtide.files.verdicts import PlacedVerdicts
from graphtide.model import Model

FILES = (
    "logins",
    "ctu13-s12",
    "iot23-34",
    "ait-santos",
    "yelpchi",
    "bitcoin-otc-slade",
    "wikipedia",
    "darpa",
)
BY_AVERAGE_PRECISION = ("logins",)
SCORE_ONLY = Outputs(next_partners=0, next_time=False, reasons_above=np.inf)
DRAWS = 5


def scores_of(engine: Engine, timeline: Timeline, period: Period) -> np.ndarray:
    blocks = timeline.blocks(period.start, period.stop)
    return np.concatenate([engine.process(block)["anomaly"].to_numpy() for block in blocks])


def drawn_verdicts(timeline: Timeline, earlier: np.ndarray, seed: int) -> tuple[np.ndarray, pa.RecordBatch]:
    """The rows and labels of 5 of the last 500 attacks before the period, and 15 of 20,000 benign events."""
    random = np.random.default_rng(seed)
    attacks = random.choice(np.flatnonzero(earlier)[-500:], 5, replace=False)
    rows = np.append(attacks, random.choice(np.flatnonzero(~earlier)[-20_000:], 15, replace=False))
    judged = pa.concat_batches([timeline.events.slice(row, 1) for row in rows.tolist()])
    frame = pl.DataFrame(
        {"event_id": judged["event_id"], "verdict": np.where(earlier[rows], "attack", "benign")}
    )
    return rows, PlacedVerdicts.among(judged, np.zeros(len(rows)), read_verdicts(frame)).labels


def measure_file(folder: Path, name: str, period_name: str, models: Path | None) -> dict[str, float | str]:
    events = read(folder / f"{name}.csv.gz")
    truth = read_truth(folder / f"{name}.truth.csv.gz")[events.file_rows].astype(bool)
    timeline = timeline_of(events, events.ontology)
    test_from = DATA_SETS.get(name, DataSet()).test_from
    stored = models and models / f"{name}.safetensors"
    model = (
        Model.load(stored)
        if stored and stored.exists()
        else fit(timeline, events.ontology, test_from=test_from)
    )
    if stored and not stored.exists():
        model.save(stored)

    period = timeline.split(test_from)[period_name]
    tested = slice(period.start, period.stop)
    anomalous = truth[tested]
    metric = average_precision_score if name in BY_AVERAGE_PRECISION else roc_auc_score
    engine = Engine(model, SCORE_ONLY)
    for block in timeline.blocks(0, period.start):
        engine.replay(block)
    snapshot = engine.snapshot()
    plain = scores_of(engine, timeline, period)
    figures: dict[str, float | str] = {
        "burst rule": metric(anomalous, burst_rule(timeline)[tested]),
        "no verdicts": metric(anomalous, plain),
        "false alerts in 1,000": 1000 * float(np.mean(plain[~anomalous] > ALERT_THRESHOLD)),
    }
    draws: dict[str, list[tuple[float, float]]] = {}
    for seed in range(DRAWS if truth[: period.start].any() else 0):
        rows, labels = drawn_verdicts(timeline, truth[: period.start], seed)
        engine = Engine.restore(model, snapshot, SCORE_ONLY)
        engine.process(labels)
        judged = scores_of(engine, timeline, period)
        for suffix, kept in unjudged(timeline, rows).items():
            kept = kept[tested]
            if 0 < anomalous[kept].sum() < kept.sum():
                pair = metric(anomalous[kept], judged[kept]), metric(anomalous[kept], plain[kept])
                draws.setdefault(suffix.replace("_", " ").strip(), []).append(pair)
    for title, pairs in draws.items():
        judged, unaided = np.mean(pairs, axis=0)
        figures[title or "verdicts"] = (
            f"{judged:.3f} from {unaided:.3f}, {len(pairs)} draws" if title else judged
        )
    note(f"{name}: {figures}")
    return figures


def main() -> None:
    options = parser(__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("--files", nargs="+", choices=FILES, default=list(FILES))
    options.add_argument("--models", type=Path, help="a folder that keeps the models between runs")
    add_period(options)
    given = options.parse_args()
    table: Table = {
        name: measure_file(given.folder, name, given.period, given.models) for name in given.files
    }
    show(table, given.json)


if __name__ == "__main__":
    main()
