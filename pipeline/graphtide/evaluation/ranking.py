"""Who comes next: `mrr`, `new_partner_mrr`, `ap`, and the recall of the bounded search for partners."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from typing import TYPE_CHECKING

import numpy as np

from graphtide.config.options import Report
from graphtide.evaluation.recommenders import RECOMMENDERS
from graphtide.evaluation.results import Calibration, Measure, mean_of, reliability
from graphtide.evaluation.timeline import run_starts
from graphtide.evaluation.trials import Scorecard, Trials
from graphtide_schemas.kinds import Kind
from graphtide_schemas.queries import Query, Question

if TYPE_CHECKING:
    from graphtide.engine import Engine

SCORES_PER_CALL = 1 << 18
RECALL_TOP = 10
RECALL_QUERIES = 300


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
    rivals = {name: rule(trials) for name, rule in RECOMMENDERS.items()} if baselines else {}
    note = f"one event in {trials.every}" if trials.every > 1 else ""
    yield Measure("mrr", results.card.mrr(), {name: card.mrr().value for name, card in rivals.items()}, note)
    if trials.is_new.any():
        of_rules = {name: card.new_partner_mrr().value for name, card in rivals.items()}
        yield Measure("new_partner_mrr", results.card.new_partner_mrr(), of_rules, note)
    yield Measure("ap", results.card.ap(), {name: card.ap().value for name, card in rivals.items()}, note)
    if results.recalls:
        yield Measure("search_recall", mean_of(np.array(results.recalls), ceiling=1))
    yield reliability("Likeliest next partner", results.stated, results.happened)
