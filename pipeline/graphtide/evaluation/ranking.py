"""Who comes next: `mrr`, `ap`, and the recall of the bounded search for partners."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from typing import TYPE_CHECKING

import numpy as np
from sklearn.metrics import average_precision_score

from graphtide.config.options import Report
from graphtide.evaluation.results import Calibration, Estimate, Measure, mean_of, reliability
from graphtide.evaluation.timeline import Period, Timeline, run_starts
from graphtide_schemas.kinds import Kind
from graphtide_schemas.queries import Query, Question

if TYPE_CHECKING:
    from graphtide.engine import Engine

AP_RUN = 200
SCORE_BUDGET = 100_000_000  # past this many scores, evenly spaced events stand for the rest
SCORES_PER_CALL = 1 << 18
RECALL_TOP = 10
RECALL_QUERIES = 300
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

    def __len__(self) -> int:
        return len(self.rows)

    def true_targets(self, trial: int) -> np.ndarray:
        """Every target of the trial's source at its timestamp."""
        moment = slice(self._first[trial], self._last[trial])
        return self.all_targets[moment][self._all_sources[moment] == self.sources[trial]]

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
        self.pairs = np.zeros((len(trials), 2))  # the scores of the true target and of the uniform negative

    def record(self, trial: int, scores: np.ndarray) -> None:
        """Ranks among the candidates other than the source and its true targets; ties take the mean rank."""
        trials = self.trials
        score = scores[trials.targets[trial]]
        rivals = np.ones(len(scores), dtype=bool)
        rivals[trials.true_targets(trial)] = False
        if (source := trials.positions[trials.sources[trial]]) >= 0:
            rivals[source] = False
        others = scores[rivals]
        # Counted from below, so that a score of NaN ranks last.
        below, tied = np.count_nonzero(others < score), np.count_nonzero(others == score)
        self.ranks[trial] = 1 + len(others) - below - tied / 2
        self.pairs[trial] = score, scores[trials.negatives[trial]]

    def mrr(self) -> Estimate:
        return mean_of(1 / self.ranks, ceiling=1)

    def ap(self) -> Estimate:
        pairs = np.nan_to_num(self.pairs, nan=_LOWEST, neginf=_LOWEST)
        runs = [pairs[start : start + AP_RUN] for start in range(0, len(pairs), AP_RUN)]
        values = [average_precision_score(np.tile([1, 0], len(run)), run.ravel()) for run in runs]
        return mean_of(np.array(values), ceiling=1)._replace(samples=len(pairs))


def recency(trials: Trials) -> Scorecard:
    """The source's own partners, latest first; other targets after them. Ties go to the last one active."""
    card, steps = Scorecard(trials), len(trials.all_rows) + 1
    latest = np.zeros(len(trials.candidates))
    partners: dict[int, dict[int, int]] = defaultdict(dict)
    for trial, links in trials.with_history():
        for source, target, step in links:
            latest[target] = partners[source][target] = step
        own, scores = partners[int(trials.sources[trial])], latest / steps
        scores[list(own)] += np.fromiter(own.values(), float, len(own))
        card.record(trial, scores)
    return card


def popularity(trials: Trials) -> Scorecard:
    """The most frequent targets first."""
    card = Scorecard(trials)
    counts = np.zeros(len(trials.candidates))
    for trial, links in trials.with_history():
        for _, target, _ in links:
            counts[target] += 1
        card.record(trial, counts)
    return card


@dataclass
class ModelResults:
    card: Scorecard
    stated: np.ndarray  # the likeliest partner's share among the candidates
    happened: np.ndarray  # whether it was that partner
    recalls: list[float]


def rank_with(engine: "Engine", trials: Trials, recall: bool, progress: Report | None = None) -> ModelResults:
    """Runs `engine`, from empty state, up to each trial's time and has it score every candidate."""
    timeline = trials.timeline
    results = ModelResults(Scorecard(trials), np.zeros(len(trials)), np.zeros(len(trials)), [])
    candidates = timeline.entities.take(trials.candidates)
    leaders, groups = _alike(trials)
    rows = trials.rows[leaders]
    questions = timeline.questions(rows)
    per_call = max(SCORES_PER_CALL // len(candidates), 1)
    recall_stride = ceil(len(rows) / RECALL_QUERIES)
    for first, last in timeline.walk(engine, rows, "Ranking partners", progress):
        for start in range(first, last, per_call):
            asked = questions.slice(start, min(per_call, last - start))
            for group, scores in enumerate(engine.probe.partner_scores(asked, candidates), start):
                members, best = groups[group], scores.argmax()
                results.stated[members] = 1 / np.exp(scores - scores[best]).sum()
                results.happened[members] = trials.targets[members] == best
                for trial in members.tolist():
                    results.card.record(trial, scores)
                if recall and group % recall_stride == 0:
                    results.recalls.extend(_search_recall(engine, trials, int(members[0]), scores))
    return results


def _alike(trials: Trials) -> tuple[np.ndarray, list[np.ndarray]]:
    """Groups the trials that put the same question, in order: each group's first trial, and its members."""
    timeline = trials.timeline
    keys = (
        timeline.kinds[trials.rows],
        timeline.relations[trials.rows],
        trials.sources,
        timeline.times[trials.rows],
    )
    order = np.lexsort(keys)
    groups = np.split(order, run_starts(*(key[order] for key in keys))[1:])
    groups.sort(key=lambda members: members[0])
    return np.array([members[0] for members in groups]), groups


def _search_recall(engine: "Engine", trials: Trials, trial: int, scores: np.ndarray) -> list[float]:
    """The share of the full ranking's top, among entities seen so far, that a query finds too."""
    timeline, row, source = trials.timeline, trials.rows[trial], int(trials.sources[trial])
    time = int(timeline.times[row])
    known = np.flatnonzero(
        (timeline.times[timeline.first_rows[trials.candidates]] < time) & (trials.candidates != source)
    )
    if not len(known):
        return []
    best = trials.candidates[known[np.argsort(-scores[known])[:RECALL_TOP]]]
    anchor, relation = timeline.entity(source), timeline.relation_names[timeline.relations[row]]
    query = Query(
        Question.NEXT_PARTNERS, (anchor,), Kind(timeline.kinds[row]), relation, time, RECALL_TOP + 1
    )
    found = [line.entities[-1] for line in engine.answer(query).ranked if line.entities[-1] != anchor]
    return [float(np.mean([timeline.entity(code) in found[:RECALL_TOP] for code in best.tolist()]))]


def measure_ranking(
    engine: "Engine", trials: Trials, recall: bool, baselines: bool, progress: Report | None
) -> Iterator[Measure | Calibration]:
    if not len(trials) or len(trials.candidates) < 2:
        return
    results = rank_with(engine, trials, recall, progress)
    rivals = {"recency": recency(trials), "popularity": popularity(trials)} if baselines else {}
    note = f"one event in {trials.every}" if trials.every > 1 else ""
    yield Measure("mrr", results.card.mrr(), {name: card.mrr().value for name, card in rivals.items()}, note)
    yield Measure("ap", results.card.ap(), {name: card.ap().value for name, card in rivals.items()}, note)
    if results.recalls:
        yield Measure("search_recall", mean_of(np.array(results.recalls), ceiling=1))
    yield reliability("Likeliest next partner", results.stated, results.happened)
