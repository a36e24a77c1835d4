"""What value an event will carry: `attribute_rmse`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from graphtide.config.options import Report
from graphtide.evaluation.results import Measure, root_mean_square
from graphtide.evaluation.timeline import Period, Timeline
from graphtide.evaluation.trees import boosted_trees

if TYPE_CHECKING:
    from graphtide.engine import Engine

MOST_TIMESTAMPS = 30_000  # past this many, evenly spaced events stand for the rest
_LAST_OF_ITEM = 23  # in `endpoint_history`: the fourth statistic of the fifth view, the pair's or node's own


def endpoint_history(timeline: Timeline, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the count, mean, least, last and age of the values on its endpoints before its time."""
    targets = np.full(len(timeline.times), -1)
    targets[timeline.link_rows] = timeline.link_targets
    events = pl.DataFrame(
        {
            "source": timeline.anchors[rows],
            "target": targets[rows],
            "time": timeline.times[rows],
            "value": values,
        }
    )
    ends, value, features = ["source", "target"], pl.col("value"), []
    views = [([asked], [kept]) for asked in ends for kept in ends] + [(ends, ends), (ends, ends[::-1])]
    for asked, kept in views:
        count = value.cum_count().over(kept)
        history = events.select(
            *(pl.col(old).alias(new) for old, new in zip(kept, asked, strict=True)),
            "time",
            count=count,
            mean=value.cum_sum().over(kept) / count,
            least=value.cum_min().over(kept),
            last=value,
            age=pl.col("time"),
        )
        found = events.select(*asked, "time").join_asof(
            history, on="time", by=asked, allow_exact_matches=False, check_sortedness=False
        )
        features.append(
            found.with_columns(age=pl.col("time") - pl.col("age")).drop(*asked, "time").to_numpy()
        )
    return np.hstack(features)


def attribute_baselines(timeline: Timeline, name: str, period: Period, asked: np.ndarray) -> dict[str, float]:
    rows, values = timeline.numbers[name]
    features, earlier, chosen = (
        endpoint_history(timeline, rows, values),
        rows < period.start,
        np.isin(rows, asked),
    )
    features = np.column_stack([features, timeline.kinds[rows]])
    guesses = {
        "boosted trees": boosted_trees(features[earlier], values[earlier], features[chosen], "squared_error"),
        "mean": values[earlier].mean(),
        "last value": np.nan_to_num(features[chosen, _LAST_OF_ITEM], nan=values[earlier].mean()),
    }
    return {rule: root_mean_square(guess - values[chosen]).value for rule, guess in guesses.items()}


def measure_attributes(
    engine: "Engine",
    timeline: Timeline,
    period: Period,
    every: int | None,
    baselines: bool,
    progress: Report | None,
) -> Iterator[Measure]:
    """The commonest numeric attribute gives `attribute_rmse`, and each other one `attribute_rmse_NAME`."""
    carriers = {
        name: rows[period.holds(rows) & timeline.scored[rows]]
        for name, (rows, _) in timeline.numbers.items()
        if rows[0] < period.start
    }
    asked = np.unique(np.concatenate([np.zeros(0, dtype=int), *carriers.values()]))
    if not len(asked):
        return
    every = every or -(-len(np.unique(timeline.times[asked])) // MOST_TIMESTAMPS)
    asked = asked[::every]
    questions = timeline.questions(asked)
    expected = {name: np.full(len(asked), np.nan) for name in carriers}
    for first, last in timeline.walk(engine, asked, "Predicting attributes", progress):
        for name, guesses in engine.probe.expected_attributes(questions.slice(first, last - first)).items():
            if name in expected:
                expected[name][first:last] = guesses
    names = [name for name in carriers if np.isfinite(expected[name][np.isin(asked, carriers[name])]).any()]
    for rank, name in enumerate(sorted(names, key=lambda name: -len(carriers[name]))):
        rows, values = timeline.numbers[name]
        errors = expected[name][np.isin(asked, rows)] - values[np.isin(rows, asked)]
        yield Measure(
            f"attribute_rmse_{name}" if rank else "attribute_rmse",
            root_mean_square(errors),
            attribute_baselines(timeline, name, period, asked) if baselines else {},
            ", ".join([name] * (rank == 0) + [f"one event in {every}"] * (every > 1)),
        )
