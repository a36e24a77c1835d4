"""The rules and recommenders that next partners are measured beside."""

from collections import Counter, defaultdict
from math import ceil

import numpy as np
from scipy import sparse

from graphtide.evaluation.trials import Scorecard, Trials

EASE_TARGETS = 2000  # the most popular, since its cost is cubic in them
EASE_PENALTY = 200.0
EASE_FITS = 4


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


def transitions(trials: Trials) -> Scorecard:
    """What most often came next, for any source, after this source's latest target. Ties go by popularity."""
    card = Scorecard(trials)
    counts = np.zeros(len(trials.candidates))
    latest: dict[int, int] = {}
    sequels: dict[int | None, Counter[int]] = defaultdict(Counter)
    for trial, links in trials.with_history():
        for source, target, _ in links:
            counts[target] += 1
            sequels[latest.get(source)][target] += 1
            latest[source] = target
        following = sequels[latest.get(int(trials.sources[trial]))]
        scores = counts / (counts.max() + 1)
        scores[list(following)] += np.fromiter(following.values(), float, len(following))
        card.record(trial, scores)
    return card


def ease(trials: Trials) -> Scorecard:
    """EASE (Steck 2019), refitted through the period, on all that a source has met. Ties go by popularity."""
    card = Scorecard(trials)
    counts = np.zeros(len(trials.candidates))
    for trial, links in trials.with_history():
        for _, target, _ in links:
            counts[target] += 1
        if trial % ceil(len(trials) / EASE_FITS) == 0:
            targets = np.argsort(-counts, kind="stable")[:EASE_TARGETS]
            weights = _ease_weights(*trials.links_before(trial), targets)
        scores = 1e-9 * counts / (counts.max() + 1)
        scores[targets] += weights[np.isin(targets, trials.met(trial))].sum(axis=0)
        card.record(trial, scores)
    return card


def _ease_weights(sources: np.ndarray, chosen: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """[targets, targets]: the ridge regression of each one's audience on the others'."""
    shape = sources.max(initial=0) + 1, max(chosen.max(initial=0), targets.max()) + 1
    met = sparse.csc_array((np.ones(len(sources)), (sources, chosen)), shape)[:, targets].sign()
    precision = np.linalg.inv((met.T @ met).toarray() + EASE_PENALTY * np.eye(len(targets)))
    return np.eye(len(targets)) - precision / precision.diagonal()


RECOMMENDERS = {"recency": recency, "popularity": popularity, "transitions": transitions, "EASE": ease}
