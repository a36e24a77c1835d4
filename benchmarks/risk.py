"""Risk beside window features and trees, the patterns of laundering, and learning from late labels."""

import statistics
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
from harness import BATCH, DATA_SETS, DataSet, Table, note, parser, read, show

from graphtide.beliefs import BeliefOptions, configure
from graphtide.evaluation import evaluate
from graphtide.files import EventFile, read_events
from graphtide.model import Model
from graphtide.online import OnlineTrainer
from graphtide.training import TrainingSettings
from graphtide_schemas.kinds import MICROSECONDS

FILES = ("sffsd", "yelpchi", "cards")
PEER = "window features and trees"


def read_labelled(folder: Path, name: str) -> EventFile:
    path = folder / f"{name}.csv.gz"
    if name == "yelpchi":
        reviews = pl.read_csv(path).with_columns(pl.read_csv(folder / "yelpchi.truth.csv.gz"))
        roles = ("source:user", "target:shop")
        return read_events(reviews, label_delay="7d", roles=roles, label_column="anomalous")
    if name == "sffsd":
        labels = folder / "sffsd.labels.csv.gz"
        return read_events(path, None, labels, 2000, roles=("source", "target", "payment"))
    return read(path, labelled=True)


def risk(folder: Path, name: str, seeds: int, peer: bool) -> dict[str, object]:
    events = read_labelled(folder, name)
    test_from = DATA_SETS.get(name, DataSet()).test_from
    runs = []
    for seed in range(seeds):
        found = evaluate(
            events,
            TrainingSettings(seed=seed),
            ["belief_ap"],
            test_from=test_from,
            baselines=peer and not seed,
        )
        runs.append(found.measures["belief_ap"])
        note(f"{name}, seed {seed}: {runs[-1].value:.4f} {runs[-1].baselines}")
    values = [run.value for run in runs]
    return {
        "mean": statistics.mean(values),
        "worst": min(values),
        "best": max(values),
        PEER: runs[0].baselines.get(PEER, ""),
    }


def laundering(folder: Path) -> Table:
    table: Table = {}
    for is_followed in (True, False):
        configure(BeliefOptions(laundering=is_followed))
        found = evaluate(read(folder / "amlsim.csv.gz", labelled=True), measures=["belief_auc"])
        table[f"amlsim, laundering = {is_followed}"] = {"belief_auc": found["belief_auc"]}
    configure(BeliefOptions())
    return table


def late_labels(folder: Path, rows_a_round: int) -> Table:
    """On cards with labels 30 days late. The trainer starts with no model, and stops at the test period."""
    cards = DATA_SETS["cards"]
    assert isinstance(cards.test_from, datetime)
    events = read_events(
        folder / "cards.csv.gz", None, folder / "cards.labels.csv.gz", "30d", roles=cards.roles
    )
    cut = int(np.searchsorted(events.times, cards.test_from.replace(tzinfo=UTC).timestamp() * MICROSECONDS))
    trainer = OnlineTrainer(Model.untrained(events.ontology))
    for first in range(0, cut, BATCH):
        trainer.observe(events.slice(first, min(BATCH, cut - first)))
        is_turn = (first + BATCH) // rows_a_round > first // rows_a_round
        if trainer.due and is_turn and (candidate := trainer.learn()):
            trainer.set_live(candidate)
            note(str(trainer.last_report))
    table: Table = {}
    for name, model in (("online, from no model", trainer.live), ("batch", None)):
        found = evaluate(
            events, measures=["belief_ap"], test_from=cards.test_from, model=model, baselines=False
        )
        table[name] = {"belief_ap": found["belief_ap"]}
    return table


def main() -> None:
    options = parser(__doc__)
    options.add_argument("folder", type=Path)
    parts = [*FILES, "laundering", "late_labels"]
    options.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options.add_argument("--seeds", type=int, default=3)
    options.add_argument("--no-peer", action="store_true")
    options.add_argument("--rows-a-round", type=int, default=BATCH, help="for a trainer that is behind")
    given = options.parse_args()
    tables = [
        {
            name: risk(given.folder, name, given.seeds, not given.no_peer)
            for name in given.parts
            if name in FILES
        }
    ]
    if "laundering" in given.parts:
        tables.append(laundering(given.folder))
    if "late_labels" in given.parts:
        tables.append(late_labels(given.folder, given.rows_a_round))
    for table in filter(None, tables):
        show(table, given.json)


if __name__ == "__main__":
    main()
