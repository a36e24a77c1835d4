"""The next partners that consumers get: `listed_hits` in predictions, and `queried_hits` from a query."""

from collections import defaultdict
from collections.abc import Iterator
from math import ceil

import numpy as np

from graphtide.config.options import Outputs, Report
from graphtide.engine import Engine
from graphtide.evaluation.results import Measure, share_of
from graphtide.evaluation.timeline import Period, Timeline
from graphtide.model import Model
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.queries import Query, Question

LISTED = Outputs().next_partners
MOST_TRIALS = 1000  # past this many, evenly spaced events stand for the rest


def follow_ups(timeline: Timeline, period: Period) -> tuple[np.ndarray, np.ndarray]:
    """For each link in the period, the row whose prediction forecast it, and its target, by those rows.

    That row is its source's last of the same kind and relation at an earlier time.
    """
    rows, targets = timeline.links(Kind.INTERACTION, Kind.ADD_EDGE)
    series = (timeline.anchors[rows], timeline.kinds[rows], timeline.relations[rows])
    order = np.lexsort(series)
    rows = rows[order]
    continues = np.all([np.diff(key[order], prepend=-1) == 0 for key in series], axis=0)
    opens_moment = ~continues | (np.diff(timeline.times[rows], prepend=0) != 0)
    opening = np.maximum.accumulate(np.arange(len(rows)) * opens_moment)
    chosen = continues[opening] & period.holds(rows) & timeline.scored[rows]
    forecasts = rows[opening[chosen] - 1]
    by_row = np.argsort(forecasts, kind="stable")
    return forecasts[by_row], targets[order][chosen][by_row]


def measure_lists(
    model: Model,
    timeline: Timeline,
    period: Period,
    every: int | None,
    baselines: bool,
    progress: Report | None,
) -> Iterator[Measure]:
    rows, targets = follow_ups(timeline, period)
    if not len(rows):
        return
    every = every or ceil(len(rows) / MOST_TRIALS)
    rows = rows[::every]
    targets = targets[::every]
    engine = Engine(model, Outputs(next_partners=LISTED, next_time=False, reasons_above=np.inf))
    hits = np.zeros((2, len(rows)), bool)
    applied = 0
    for trial, (row, target) in enumerate(zip(rows.tolist(), targets.tolist(), strict=True)):
        if row >= applied:
            for block in timeline.blocks(applied, row):
                engine.replay(block, alerts=False)
            lists = _lists(engine, timeline, row)
            applied = row + 1
        hits[:, trial] = [timeline.entity(target) in each for each in lists]
        if progress and (trial % 64 == 0 or trial == len(rows) - 1):
            progress("Listing partners", trial + 1, len(rows))
    rules = _simple_lists(timeline, rows, targets) if baselines else {}
    note = f"one event in {every}" if every > 1 else ""
    yield Measure("listed_hits", share_of(hits[0]), rules, note)
    yield Measure("queried_hits", share_of(hits[1]), rules, note)


def _lists(engine: Engine, timeline: Timeline, row: int) -> tuple[list[Entity], list[Entity]]:
    """Applies a row. Returns its prediction's partners, and those of a query straight after it."""
    (listed,) = engine.process(timeline.read(row, row + 1))["next_partners"].to_pylist()
    source = timeline.entity(int(timeline.anchors[row]))
    relation = timeline.relation_names[timeline.relations[row]]
    answer = engine.answer(
        Query(Question.NEXT_PARTNERS, source, Kind(timeline.kinds[row]), relation, top=LISTED)
    )
    return [Entity(each["type"], each["id"]) for each in listed], [
        line.entities[-1] for line in answer.ranked
    ]


def _simple_lists(timeline: Timeline, rows: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """The hits of a source's latest partners, and of the most frequent targets, at the same moments."""
    link_rows, link_targets = timeline.links(Kind.INTERACTION, Kind.ADD_EDGE)
    partners: dict[int, dict[int, None]] = defaultdict(dict)  # each source's, the latest last
    counts = np.zeros(len(timeline.entities))
    hits = np.zeros((2, len(rows)))
    seen = 0
    for trial, until in enumerate(np.searchsorted(link_rows, rows, side="right").tolist()):
        sources = timeline.anchors[link_rows[seen:until]]
        for source, target in zip(sources.tolist(), link_targets[seen:until].tolist(), strict=True):
            partners[source].pop(target, None)
            partners[source][target] = None
            counts[target] += 1
        seen = until
        own = list(partners[int(timeline.anchors[rows[trial]])])[-LISTED:]
        hits[:, trial] = targets[trial] in own, np.count_nonzero(counts >= counts[targets[trial]]) <= LISTED
    return dict(zip(("recency", "popularity"), hits.mean(axis=1).tolist(), strict=True))
