"""Everything that can be measured on one file, for both models."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from functools import cache

import numpy as np
import pyarrow as pa

from graphtide.config.options import Report
from graphtide.evaluation.beliefs import evaluate_beliefs
from graphtide.evaluation.protocol import (
    EVENT_MEASURES,
    PeriodName,
    check_measures,
    fit,
    measure,
    timeline_of,
)
from graphtide.evaluation.results import Evaluation
from graphtide.evaluation.timeline import TEST_FROM, CannotEvaluate, TestFrom, start_of_test
from graphtide.files import EventFile
from graphtide.files.verdicts import VerdictFile
from graphtide.model import Model
from graphtide.training import TrainingSettings
from graphtide_schemas.kinds import Kind
from graphtide_schemas.times import to_datetime

BELIEF_MEASURES = ("macro_f1", "belief_auc", "belief_ap", "belief_rmse")
MEASURES = (*EVENT_MEASURES, *BELIEF_MEASURES)
_GLANCE = 500  # test events


@dataclass(frozen=True)
class _Selection:
    events: EventFile
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def slice(self, offset: int, length: int) -> pa.RecordBatch:
        return self.events.take(self.rows[offset : offset + length])


def evaluate(
    events: EventFile,
    settings: TrainingSettings | None = None,
    measures: Collection[str] = MEASURES,
    *,
    period: PeriodName = "test",
    test_from: TestFrom = TEST_FROM,
    every: int | None = None,
    truth: np.ndarray | None = None,
    verdicts: VerdictFile | None = None,
    label_delay: float = 0,
    budget: float | None = None,
    model: Model | None = None,
    baselines: bool = True,
    progress: Report | None = None,
) -> Evaluation:
    """Trains, then takes those of `measures` that apply. `truth` is in the order of the file's own rows.

    A given `model` is measured instead. It must not have learned from the test period.
    """
    check_measures(measures, MEASURES)
    settings, evaluation = settings or TrainingSettings(), Evaluation()
    rows = np.flatnonzero(events.kinds != Kind.LABEL)
    if events.history:
        test_from = _start_after_history(events, test_from)
    if truth is not None:
        truth = _in_time_order(truth, events)[rows]
    timeline = timeline_of(_Selection(events, rows), events.ontology)

    @cache
    def event_model() -> Model:
        return model or fit(timeline, events.ontology, settings, test_from=test_from, progress=progress)

    beliefs = []
    # These go first, so that too few labels are refused before the longer training, unless they need it.
    if len(rows) < len(events) and set(measures) & set(BELIEF_MEASURES) and (model is None or model.beliefs):
        beliefs = evaluate_beliefs(
            events,
            events.ontology,
            label_delay=label_delay or events.label_delay,
            history=events.history,
            effort=settings.effort,
            budget=budget,
            model=model.beliefs if model else None,
            network=event_model().network if events.ontology.labels_events else None,
            baselines=baselines,
            test_from=start_of_test(events.times[rows], test_from),
            label_order=events.label_positions,
            preset=settings.preset,
            seed=settings.seed,
            progress=progress,
        )
    if beliefs and every is None and set(measures) == set(MEASURES):
        # The labels are what was asked about, and each event that is ranked costs a call of the engine.
        tested = events.times[rows] >= start_of_test(events.times[rows], test_from)
        every = max(int(tested.sum()) // _GLANCE, 1)
    if event_measures := [name for name in measures if name in EVENT_MEASURES]:
        evaluation = measure(
            event_model(),
            timeline,
            event_measures,
            period=period,
            test_from=test_from,
            every=every,
            truth=truth,
            verdicts=verdicts,
            baselines=baselines,
            progress=progress,
        )
    evaluation.add(*beliefs)
    if budget and not any(name.startswith("review_") for name in evaluation.measures):
        raise CannotEvaluate("a review budget needs a target of two classes whose labels come late")
    if not evaluation.measures:
        raise CannotEvaluate(f"none of these measures applies to the file: {', '.join(measures)}")
    return evaluation


def _start_after_history(events: EventFile, test_from: TestFrom) -> datetime:
    """A share counts the file's own events, and 0 tests on them all."""
    times = events.times[events.file_rows >= 0]
    start = start_of_test(times, test_from) if test_from else int(times[0])
    if start < times[0]:
        raise CannotEvaluate("the test period starts within the history: move its start into the file")
    # Events of one time stay together, so those that tie with the history's last are not tested.
    earlier = events.times[: events.history][events.kinds[: events.history] != Kind.LABEL]
    return to_datetime(max(start, int(earlier[-1]) + 1))


def _in_time_order(truth: np.ndarray, events: EventFile) -> np.ndarray:
    if len(truth) != events.file_length:
        raise CannotEvaluate(f"the truth has {len(truth):,} rows, but the file has {events.file_length:,}")
    return truth[events.file_rows]
