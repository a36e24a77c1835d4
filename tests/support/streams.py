"""Small two-party streams with known habits."""

import numpy as np
import polars as pl

from graphtide.files import read_events


def rows_as_events(rows, columns=("source", "target", "time")):
    return read_events(pl.DataFrame(list(rows), schema=list(columns), orient="row"))


def habitual_rows(count, people=60, seed=0, start=0.0):
    """Each person mostly writes to the same two others."""
    random = np.random.default_rng(seed)
    sources = random.integers(people, size=count)
    targets = (sources + random.choice([1, 7], size=count)) % people
    targets = np.where(random.random(count) < 0.9, targets, random.integers(people, size=count))
    return _timed(sources, targets, random, start)


def restless_rows(count, people=60, seed=0, start=0.0):
    """Each person goes through all the others in turn, so the latest partner is the least likely next."""
    random = np.random.default_rng(seed)
    sources, turns, targets = random.integers(people, size=count), np.zeros(people, int), []
    circles = [random.permutation(people)[:8] for _ in range(people)]
    for source in sources:
        turns[source] += 1
        targets.append(circles[source][turns[source] % 8])
    return _timed(sources, targets, random, start)


def _timed(sources, targets, random, start):
    times = start + np.cumsum(random.integers(1, 120, size=len(sources)))
    return [
        (f"p{source}", f"p{target}", time)
        for source, target, time in zip(sources, targets, times.tolist(), strict=True)
    ]
