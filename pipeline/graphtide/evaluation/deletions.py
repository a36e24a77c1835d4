"""Which edges go: `deletion_auc`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from graphtide.config.options import Report
from graphtide.evaluation.results import Measure, area_under_curve
from graphtide.evaluation.timeline import Period, Timeline, run_starts
from graphtide_schemas.kinds import MICROSECONDS, Kind

if TYPE_CHECKING:
    from graphtide.engine import Engine

DAY = 86_400 * MICROSECONDS
FEWEST_WINDOWS = 10
EDGE = ["source", "target", "relation"]


def edge_lives(timeline: Timeline) -> pl.DataFrame:
    """The rows at which each edge was `added` and `deleted`, worked out without the engine."""
    never = len(timeline.times)
    targets = np.full(never, -1)
    targets[timeline.link_rows] = timeline.link_targets
    rows = np.flatnonzero(np.isin(timeline.kinds, (Kind.ADD_EDGE, Kind.DELETE_EDGE, Kind.DELETE_NODE)))
    columns = (
        column[rows].tolist() for column in (timeline.kinds, timeline.anchors, targets, timeline.relations)
    )
    live: dict[tuple[int, int, int], int] = {}
    incident: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
    lives = []
    for row, kind, source, target, relation in zip(rows.tolist(), *columns, strict=True):
        edge = (source, target, relation)
        if kind == Kind.ADD_EDGE:
            live.setdefault(edge, row)
            incident[source].append(edge)
            incident[target].append(edge)
            continue
        for ended in [edge] if kind == Kind.DELETE_EDGE else incident.pop(source, []):
            if ended in live:
                lives.append((*ended, live.pop(ended), row))
    lives += [(*edge, added, never) for edge, added in live.items()]
    return pl.DataFrame(lives, schema=dict.fromkeys([*EDGE, "added", "deleted"], pl.Int64), orient="row")


def windows(timeline: Timeline, period: Period) -> list[Period]:
    """The period's days that have events; or its tenths, if it is shorter than ten days."""
    times = timeline.times[period.start : period.stop]
    width = min(DAY, max(int(times[-1] - times[0]) // FEWEST_WINDOWS, 1))
    starts = (period.start + run_starts(times // width)).tolist()
    return [Period(start, stop) for start, stop in zip(starts, [*starts[1:], period.stop], strict=True)]


def at_risk(timeline: Timeline, lives: pl.DataFrame, window: Period) -> pl.DataFrame:
    """The edges that are live as the window opens, their `age`, and whether they are `gone` by its end."""
    live = lives.filter(pl.col("added") < window.start, pl.col("deleted") >= window.start)
    age = timeline.times[window.start] - timeline.times[live["added"].to_numpy()]
    return live.with_columns(age=age, gone=pl.col("deleted") < window.stop)


def _intensities(engine: "Engine", timeline: Timeline, time: int) -> pl.DataFrame:
    table = engine.probe.edge_intensities(Kind.DELETE_EDGE, time)
    relations = {name: code for code, name in enumerate(timeline.relation_names)}
    return pl.DataFrame(
        {
            "source": timeline.codes(table["source"]),
            "target": timeline.codes(table["target"]),
            "relation": pl.Series(table["relation"]).replace_strict(relations, return_dtype=pl.Int64),
            "intensity": pl.Series(table["intensity"]).cast(pl.Float64),
        }
    )


def measure_deletions(
    engine: "Engine", timeline: Timeline, period: Period, progress: Report | None
) -> Iterator[Measure]:
    if Kind.DELETE_EDGE not in timeline.kinds[period.start : period.stop]:
        return
    lives, days = edge_lives(timeline), windows(timeline, period)
    openings, scored = np.array([day.start for day in days]), []
    for index, _ in timeline.walk(engine, openings, "Scoring live edges", progress):
        intensities = _intensities(engine, timeline, int(timeline.times[openings[index]]))
        edges = at_risk(timeline, lives, days[index]).join(intensities, on=EDGE, how="left")
        scored.append(edges.select("gone", "age", pl.col("intensity").fill_null(0)))
    gone, age, intensity = (column.to_numpy() for column in pl.concat(scored))
    if gone.any() and not gone.all():
        baseline = {"youngest first": area_under_curve(gone, -age).value}
        yield Measure(
            "deletion_auc", area_under_curve(gone, intensity), baseline, f"{gone.sum():,} deletions"
        )
