"""How good the predictions were, on the last part of the stream, which training never saw."""

from collections import Counter

import numpy as np
import polars as pl
import pyarrow as pa
from sklearn.metrics import average_precision_score

from graphtide.config.options import Report
from graphtide.evaluation import measure
from graphtide.evaluation.timeline import Timeline
from graphtide.model import Model
from graphtide_schemas.kinds import Entity
from graphtide_workers.cli.demo.stream import Stream

Line = tuple[str, str, str]  # what is measured, graphtide's figure, and the baselines'

RANKED_EVENTS = 600
MEANINGS = {
    "mrr": "Next partner: mean reciprocal rank",
    "wait_mae": "Next time: error in log seconds (lower is better)",
    "deletion_auc": "Edges about to be deleted: AUC",
    "anomaly_auc": "Planted attacks: AUC",
}


def event_quality(model: Model, stream: Stream, timeline: Timeline, report: Report) -> list[Line]:
    """By the protocol of `graphtide evaluate`, on a sample where the stream is long."""
    test, truth = timeline.split()["test"], stream.anomalous
    if truth is not None and not truth[test.start : test.stop].any():
        truth = None
    every = 1 + (test.stop - test.start) // RANKED_EVENTS
    results = measure(model, timeline, MEANINGS, period="test", every=every, truth=truth, progress=report)
    return [
        (
            MEANINGS[name],
            f"{each.value:.3f}",
            ", ".join(f"{rule} {value:.3f}" for rule, value in each.baselines.items()),
        )
        for name, each in results.measures.items()
        if name in MEANINGS
    ]


class BeliefRecord:
    """Beliefs as they came off Kafka, from `since` on."""

    def __init__(self, stream: Stream, since: int) -> None:
        self._stream, self._since = stream, since
        self._seen: list[pl.DataFrame] = []

    def add(self, predictions: pa.RecordBatch) -> None:
        beliefs = predictions.filter(predictions["time"].to_numpy() >= self._since)["beliefs"].flatten()
        if len(beliefs):
            self._seen.append(pl.Series(beliefs).struct.unnest().select("type", "id", "target", "classes"))

    def quality(self) -> list[Line]:
        """For targets on transient entities, which are judged as they happen."""
        ontology, lines = self._stream.ontology, []
        for name, target in ontology.targets.items():
            if self._seen and target.classes and ontology.is_transient(target.entity):
                beliefs = pl.concat(self._seen).filter(target=name, type=target.entity)
                lines += self._of_rarest_class(target.entity, target.classes, beliefs)
        return lines

    def _of_rarest_class(self, kind: str, classes: tuple[str, ...], beliefs: pl.DataFrame) -> list[Line]:
        truth = [self._stream.classes.get(Entity(kind, each)) for each in beliefs["id"]]
        counts = Counter(each for each in truth if each in classes)
        if len(counts) < 2:
            return []
        rarest = min(counts, key=counts.__getitem__)
        stated = beliefs["classes"].explode().struct.unnest().filter(label=rarest)["probability"].to_numpy()
        known = np.array([each in classes for each in truth])
        happened = np.array([each == rarest for each in truth])[known]
        precision = average_precision_score(happened, stated[known])
        return [
            (
                f"Belief that each {kind} is {rarest}: average precision",
                f"{precision:.3f}",
                f"chance {happened.mean():.3f}",
            )
        ]
