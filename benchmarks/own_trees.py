"""What `model.features` gives a user's own boosted trees on card fraud, beside the model's own risk.

Labels come 7 days late. The trees learn from the last three weeks of payments whose labels are known.
"""

from datetime import timedelta
from pathlib import Path

import polars as pl
from harness import DATA_SETS, parser, show
from sklearn.metrics import average_precision_score

import graphtide
from graphtide.evaluation.window_features import teams_trees

TEST_FROM = DATA_SETS["cards"].test_from
DELAY = timedelta(seconds=DATA_SETS["cards"].label_delay)
WINDOW = timedelta(weeks=3)


def payments(path: Path) -> pl.DataFrame:
    labels = pl.read_csv(path.with_name("cards.labels.csv.gz"))
    labels = labels.select(payment="entity", is_fraud=pl.col("label") == "fraud")
    return pl.read_csv(path, try_parse_dates=True).join(labels, on="payment", maintain_order="left")


def trees_precision(table: pl.DataFrame, frame: pl.DataFrame) -> float:
    known = frame["time"].is_between(TEST_FROM - DELAY - WINDOW, TEST_FROM - DELAY, closed="left")
    tested = frame["time"] >= TEST_FROM
    trees = teams_trees(seed=0)
    trees.fit(table.filter(known).to_numpy(), frame["is_fraud"].filter(known))
    risks = trees.predict_proba(table.filter(tested).to_numpy())[:, 1]
    return average_precision_score(frame["is_fraud"].filter(tested), risks)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("file", type=Path, help="cards.csv.gz, with cards.labels.csv.gz beside it")
    options.add_argument("--effort", type=float, default=0.1, help="the features do not depend on it")
    given = options.parse_args()
    frame = payments(given.file)
    earlier = frame.filter(pl.col("time") < TEST_FROM)
    recent = frame.filter(pl.col("time") >= TEST_FROM)
    model = graphtide.fit(earlier, labels="is_fraud", label_delay=DELAY, effort=given.effort)
    risks = model.score(recent, history=earlier, labels="is_fraud")["risk"]
    features = model.features(frame)
    precisions = {
        "trees on the amount": trees_precision(frame.select("amount"), frame),
        f"trees on it and {features.width} features": trees_precision(
            features.with_columns(frame["amount"]), frame
        ),
        "model.score": average_precision_score(recent["is_fraud"], risks),
    }
    show({name: {"average precision": value} for name, value in precisions.items()}, given.json)


if __name__ == "__main__":
    main()
