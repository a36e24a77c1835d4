"""When a source acts next: `wait_mae` and `wait_coverage`."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from graphtide.evaluation.results import Calibration, Measure, mean_of, share_of
from graphtide.evaluation.timeline import Period, Timeline
from graphtide.evaluation.trees import boosted_trees
from graphtide_schemas.kinds import MICROSECONDS

DAY = 86_400
EARLIER_WAITS = 5


def find_waits(timeline: Timeline) -> pl.DataFrame:
    """Each gap between a source's distinct timestamps with events of one kind.

    `row` is the last event before the gap and `end` the first one after it. `wait` is log1p(seconds).
    The other columns are what was known at `row`.
    """
    events = pl.DataFrame({"source": timeline.anchors, "kind": timeline.kinds, "time": timeline.times})
    moments = (
        events.with_row_index("row")
        .filter(timeline.scored)
        .group_by("source", "kind", "time", maintain_order=True)
        .agg(pl.col("row").last(), first=pl.col("row").first(), burst=pl.len())
    )
    item, time, wait = ("source", "kind"), pl.col("time"), pl.col("wait")
    return (
        moments.with_columns(
            end=pl.col("first").shift(-1).over(item),
            wait=((time.shift(-1).over(item) - time) / MICROSECONDS).log1p(),
            count=pl.int_range(pl.len()).over(item),
            age=time - time.first().over(item),
            clock=time // MICROSECONDS % DAY,
        )
        .with_columns(
            *(wait.shift(back).over(item).alias(f"wait_{back}") for back in range(1, EARLIER_WAITS + 1)),
            usual=wait.cum_sum().shift().over(item) / pl.col("count"),
        )
        .drop("source", "time", "first")
        .drop_nulls("end")
    )


def wait_baselines(earlier: pl.DataFrame, waits: pl.DataFrame) -> tuple[dict[str, float], dict[str, float]]:
    """The errors and coverages of rules that learn from the earlier waits."""
    if earlier.is_empty():
        return {}, {}
    known, actual = earlier["wait"].to_numpy(), waits["wait"].to_numpy()
    features = [frame.drop("row", "end", "wait").to_numpy() for frame in (earlier, waits)]
    trees = boosted_trees(features[0], known, features[1], loss="absolute_error")
    low, median, high = np.quantile(known, [0.1, 0.5, 0.9])
    errors = {
        "boosted trees": float(np.abs(trees - actual).mean()),
        "median": float(np.abs(median - actual).mean()),
    }
    return errors, {"fixed interval": float(np.mean((low <= actual) & (actual <= high)))}


def measure_waits(
    timeline: Timeline, period: Period, forecasts: dict[str, np.ndarray], baselines: bool
) -> Iterator[Measure | Calibration]:
    """`forecasts` holds the `low`, `median` and `high` seconds that the prediction for each row gave."""
    every_wait = find_waits(timeline)
    waits = every_wait.filter(period.holds(every_wait["end"].to_numpy()))
    # A deleted node gets no forecast, though its id may come back.
    waits = waits.filter(np.isfinite(forecasts["median"][waits["row"].to_numpy()]))
    if waits.is_empty():
        return
    rows, actual = waits["row"].to_numpy(), waits["wait"].to_numpy()
    low, median, high = (np.log1p(forecasts[name][rows]) for name in ("low", "median", "high"))
    earlier = every_wait.filter(pl.col("end") < period.start)
    errors, coverages = wait_baselines(earlier, waits) if baselines else ({}, {})
    yield Measure("wait_mae", mean_of(np.abs(median - actual)), errors)
    yield Measure("wait_coverage", share_of((low <= actual) & (actual <= high)), coverages)
    observed = [float(np.mean(actual <= quantile)) for quantile in (low, median, high)]
    yield Calibration("Wait shorter than forecast", [0.1, 0.5, 0.9], observed)
