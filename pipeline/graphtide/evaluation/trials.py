"""The links that are ranked, and one scorer's results on them."""

from collections.abc import Iterator
from math import ceil

import numpy as np
from sklearn.metrics import average_precision_score

from graphtide.evaluation.results import Estimate, mean_of
from graphtide.evaluation.timeline import Period, Timeline
from graphtide_schemas.kinds import Kind

AP_RUN = 200
SCORE_BUDGET = 100_000_000  # past this many scores, evenly spaced events stand for the rest
_LOWEST = -1e300


class Trials:
    """The links to rank. A target is a position in `candidates`, which are all of the stream's targets."""

    def __init__(self, timeline: Timeline, period: Period, every: int | None = None, seed: int = 0) -> None:
        self.timeline = timeline
        self.all_rows, targets = timeline.links(Kind.INTERACTION, Kind.ADD_EDGE)
        self.candidates, self.all_targets = np.unique(targets, return_inverse=True)
        self.positions = np.full(len(timeline.entities), -1)
        self.positions[self.candidates] = np.arange(len(self.candidates))
        chosen = np.flatnonzero(period.holds(self.all_rows) & timeline.scored[self.all_rows])
        negatives = np.random.default_rng(seed).integers(max(len(self.candidates), 1), size=len(chosen))
        self.every = every or max(ceil(len(chosen) * len(self.candidates) / SCORE_BUDGET), 1)
        chosen, self.negatives = chosen[:: self.every], negatives[:: self.every]
        self.rows, self.targets = self.all_rows[chosen], self.all_targets[chosen]
        self.sources = timeline.anchors[self.rows]
        self._all_times, self._all_sources = timeline.times[self.all_rows], timeline.anchors[self.all_rows]
        self._first = np.searchsorted(self._all_times, timeline.times[self.rows], side="left")
        self._last = np.searchsorted(self._all_times, timeline.times[self.rows], side="right")
        self._by_source = np.argsort(self._all_sources, kind="stable")
        self._sorted_sources = self._all_sources[self._by_source]
        self._first_chosen = np.unique(self.all_targets, return_index=True)[1]
        # Whether a recommender could name the target: others have chosen it, and its source has not.
        self.is_new = np.array([self.unmet(trial)[self.targets[trial]] for trial in range(len(self))], bool)

    def __len__(self) -> int:
        return len(self.rows)

    def true_targets(self, trial: int) -> np.ndarray:
        """Every target of the trial's source at its timestamp."""
        moment = slice(self._first[trial], self._last[trial])
        return self.all_targets[moment][self._all_sources[moment] == self.sources[trial]]

    def links_before(self, trial: int) -> tuple[np.ndarray, np.ndarray]:
        """The sources and targets of all links before the trial's time."""
        return self._all_sources[: self._first[trial]], self.all_targets[: self._first[trial]]

    def met(self, trial: int) -> np.ndarray:
        """The targets of the trial's source before its time, with repeats."""
        first, last = np.searchsorted(self._sorted_sources, self.sources[trial] + np.arange(2))
        links = self._by_source[first:last]
        return self.all_targets[links[links < self._first[trial]]]

    def unmet(self, trial: int) -> np.ndarray:
        """For each candidate, whether only other sources have chosen it before the trial's time."""
        unmet = self._first_chosen < self._first[trial]
        unmet[self.met(trial)] = False
        return unmet

    def with_history(self) -> Iterator[tuple[int, list[tuple[int, int, int]]]]:
        """Each trial, with the links from before its time that are new to the caller.

        A link is its source, its target and the number of its timestamp, counted from 1.
        """
        seen, steps = 0, 1 + np.unique(self._all_times, return_inverse=True)[1]
        for trial, first in enumerate(self._first.tolist()):
            columns = (self._all_sources, self.all_targets, steps)
            yield trial, list(zip(*(column[seen:first].tolist() for column in columns), strict=True))
            seen = first


class Scorecard:
    """One scorer's results on the trials."""

    def __init__(self, trials: Trials) -> None:
        self.trials = trials
        self.ranks = np.zeros(len(trials))
        self.new_ranks = np.zeros(len(trials))  # among the unmet, for the trials whose target is new
        self.pairs = np.zeros((len(trials), 2))  # the scores of the true target and of the uniform negative

    def record(self, trial: int, scores: np.ndarray) -> None:
        """Ranks among the candidates other than the source and its true targets; ties take the mean rank."""
        trials = self.trials
        score = scores[trials.targets[trial]]
        rivals = np.ones(len(scores), dtype=bool)
        rivals[trials.true_targets(trial)] = False
        if (source := trials.positions[trials.sources[trial]]) >= 0:
            rivals[source] = False
        self.ranks[trial] = _rank(score, scores[rivals])
        if trials.is_new[trial]:
            self.new_ranks[trial] = _rank(score, scores[rivals & trials.unmet(trial)])
        self.pairs[trial] = score, scores[trials.negatives[trial]]

    def mrr(self) -> Estimate:
        return mean_of(1 / self.ranks, ceiling=1)

    def new_partner_mrr(self) -> Estimate:
        return mean_of(1 / self.new_ranks[self.trials.is_new], ceiling=1)

    def ap(self) -> Estimate:
        pairs = np.nan_to_num(self.pairs, nan=_LOWEST, neginf=_LOWEST)
        runs = [pairs[start : start + AP_RUN] for start in range(0, len(pairs), AP_RUN)]
        values = [average_precision_score(np.tile([1, 0], len(run)), run.ravel()) for run in runs]
        return mean_of(np.array(values), ceiling=1)._replace(samples=len(pairs))


def _rank(score: float, others: np.ndarray) -> float:
    # Counted from below, so that a score of NaN ranks last.
    return 1 + len(others) - np.count_nonzero(others < score) - np.count_nonzero(others == score) / 2
