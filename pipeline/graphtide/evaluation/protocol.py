"""Split by time, train, freeze the weights, and measure while state keeps running."""

from collections.abc import Collection, Iterator
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from graphtide.config.ontology import Ontology
from graphtide.config.options import Outputs, Report
from graphtide.engine import Engine
from graphtide.evaluation.anomalies import Judged, measure_anomalies
from graphtide.evaluation.attributes import measure_attributes
from graphtide.evaluation.deletions import measure_deletions
from graphtide.evaluation.lists import measure_lists
from graphtide.evaluation.ranking import measure_ranking
from graphtide.evaluation.results import Calibration, Evaluation, Measure
from graphtide.evaluation.timeline import (
    TEST_FROM,
    CannotEvaluate,
    FirstRows,
    Period,
    TestFrom,
    Timeline,
)
from graphtide.evaluation.trials import Trials
from graphtide.evaluation.waits import measure_waits
from graphtide.files.verdicts import NO_VERDICTS, PlacedVerdicts, VerdictFile
from graphtide.model import Model
from graphtide.training import TrainingSettings, train
from graphtide_schemas.columns import EventSource
from graphtide_schemas.kinds import Kind

_RANKING = ("mrr", "new_partner_mrr", "ap", "search_recall")
_LISTS = ("listed_hits", "queried_hits")
_WAITS = ("wait_mae", "wait_coverage")
_ANOMALIES = ("anomaly_auc", "anomaly_ap", "alert_rate")
EVENT_MEASURES = (*_RANKING, *_LISTS, *_WAITS, "deletion_auc", "attribute_rmse", *_ANOMALIES)

PeriodName = Literal["validation", "test"]


def fit(
    events: EventSource | Timeline,
    ontology: Ontology | None = None,
    settings: TrainingSettings | None = None,
    *,
    test_from: TestFrom = TEST_FROM,
    progress: Report | None = None,
) -> Model:
    """Trains on what precedes the validation period, and stops early on that period."""
    ontology = ontology or Ontology()
    timeline = timeline_of(events, ontology)
    validation = timeline.split(test_from)["validation"]
    return train(
        FirstRows(timeline.events, validation.stop),
        ontology,
        settings or TrainingSettings(),
        validation_from=validation.start if validation.start < validation.stop else None,
        progress=progress,
    )


def measure(
    model: Model,
    events: EventSource | Timeline,
    measures: Collection[str] = EVENT_MEASURES,
    *,
    period: PeriodName = "validation",
    test_from: TestFrom = TEST_FROM,
    every: int | None = None,
    truth: np.ndarray | None = None,
    verdicts: VerdictFile | None = None,
    baselines: bool = True,
    progress: Report | None = None,
) -> Evaluation:
    """Those of `measures` that apply to the stream. The model is shown nothing after the period.

    `every` ranks, and predicts attributes for, only each n-th event; by default that is all of them unless
    the stream is very large. `truth` says for each row whether it is an anomaly. `verdicts` reach the
    anomaly score as they would in `graphtide score`.
    """
    timeline = timeline_of(events, model.ontology)
    check_measures(measures, EVENT_MEASURES)
    span, wanted = timeline.split(test_from)[period], set(measures)
    placed = PlacedVerdicts.among(timeline.events, timeline.times, verdicts) if verdicts else NO_VERDICTS

    def results() -> Iterator[Measure | Calibration]:
        if wanted.intersection(_RANKING):
            trials = Trials(timeline, span, every)
            yield from measure_ranking(Engine(model), trials, "search_recall" in wanted, baselines, progress)
        if wanted.intersection(_LISTS):
            yield from measure_lists(model, timeline, span, every, baselines, progress)
        if "deletion_auc" in wanted:
            yield from measure_deletions(Engine(model), timeline, span, progress)
        if "attribute_rmse" in wanted:
            yield from measure_attributes(Engine(model), timeline, span, every, baselines, progress)
        if wanted.intersection(_WAITS + _ANOMALIES):
            outputs = _predict(model, timeline, span, bool(wanted.intersection(_WAITS)), placed, progress)
            if wanted.intersection(_WAITS):
                yield from measure_waits(timeline, span, outputs, baselines)
            if wanted.intersection(_ANOMALIES):
                judged = None
                if verdicts and truth is not None:
                    plain = _predict(model, timeline, span, False, NO_VERDICTS, progress)["anomaly"]
                    judged = Judged(placed.judged, plain)
                yield from measure_anomalies(timeline, span, outputs["anomaly"], truth, judged)

    evaluation = Evaluation(learning_curve=list(model.learning_curve))
    evaluation.add(*(result for result in results() if _is_wanted(result, wanted)))
    return evaluation


def timeline_of(events: EventSource | Timeline, ontology: Ontology) -> Timeline:
    if isinstance(events, Timeline):
        return events
    return Timeline(events, frozenset(ontology.transient_types))


def _is_wanted(result: Measure | Calibration, wanted: set[str]) -> bool:
    return isinstance(result, Calibration) or result.name.startswith(tuple(wanted))


def check_measures(measures: Collection[str], known: Collection[str]) -> None:
    if unknown := sorted(set(measures) - set(known)):
        raise CannotEvaluate(f"there is no measure {unknown[0]!r}: choose from {', '.join(known)}")


def _predict(
    model: Model,
    timeline: Timeline,
    period: Period,
    waits: bool,
    verdicts: PlacedVerdicts,
    progress: Report | None,
) -> dict[str, np.ndarray]:
    """The anomaly score and wait forecast that a consumer would get for each row, in arrival order."""
    engine = Engine(model, Outputs(next_partners=0, next_time=waits, reasons_above=np.inf))
    quantiles = ("low", "median", "high") if waits else ()
    outputs = {name: np.full(period.stop, np.nan) for name in ("anomaly", *quantiles)}
    done = 0
    for block in timeline.blocks(0, period.stop):
        predictions = engine.process(verdicts.added_to(block, done))
        rows = done + np.flatnonzero(timeline.kinds[done : done + len(block)] != Kind.LABEL)
        outputs["anomaly"][rows] = predictions["anomaly"].to_numpy(zero_copy_only=False)
        for name in quantiles:
            outputs[name][rows] = pc.struct_field(predictions["next_time"], name).to_numpy(
                zero_copy_only=False
            )
        done += len(block)
        if progress:
            progress("Scoring events", done, period.stop)
    return outputs
