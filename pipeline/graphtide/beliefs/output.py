"""Beliefs as a column of predictions."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import torch

from graphtide.beliefs.frames import Frame
from graphtide.beliefs.model import BeliefModel
from graphtide.beliefs.reasons import Explainer
from graphtide.tables.arrow import flattened
from graphtide_schemas.columns import BELIEF, lists
from graphtide_schemas.kinds import Kind


class BeliefLists:
    """Builds the BELIEF lists without an object for each."""

    def __init__(self, model: BeliefModel) -> None:
        targets = model.layout.targets
        self._targets = pa.array([name for name, _ in targets])
        self._classes = pa.array([name for _, target in targets for name in target.classes], pa.string())
        self._class_counts = np.array([len(target.classes) for _, target in targets])
        self._risk_classes = [model.risk_class(target) for target in range(len(targets))]
        self._explainers = [Explainer(model, head) for head in range(len(model.layout.heads))]
        self._first_class = np.cumsum(self._class_counts) - self._class_counts

    def build(
        self,
        model: BeliefModel,
        batch: pa.RecordBatch,
        frame: Frame,
        wanted: np.ndarray,
        states: torch.Tensor,
        readings: np.ndarray,
        context: Callable[[np.ndarray], np.ndarray],
        reasons_above: float,
    ) -> pa.ListArray:
        """`context` gives that of some rows of the batch."""
        members = np.flatnonzero(wanted)
        types = frame.type[wanted]
        chosen = [np.flatnonzero(types == head.type) for head in model.layout.heads]
        member = members[np.concatenate(chosen)]
        target = np.repeat([head.target for head in model.layout.heads], [len(rows) for rows in chosen])
        outputs = np.full((len(member), max(self._class_counts.max(), 1)), -np.inf, np.float32)
        first = 0
        risks = np.full(len(member), np.nan, np.float32)
        reasons: dict[int, list[str]] = {}
        for head, (estimator, rows) in enumerate(zip(model.estimators, chosen, strict=True)):
            if len(rows):
                read = readings[rows]
                if estimator.context:
                    read = np.hstack([read, context(frame.row[members[rows]])])
                output = estimator(states.index_select(0, torch.from_numpy(rows)), torch.from_numpy(read))
                outputs[first : first + len(rows), : output.shape[1]] = output.numpy()
                if (risk_class := self._risk_classes[model.layout.heads[head].target]) is not None:
                    risks[first : first + len(rows)] = output.numpy()[:, risk_class]
                    risky = np.flatnonzero(
                        (output.numpy()[:, risk_class] >= reasons_above) & bool(estimator.trained)
                    )
                    found = self._explainers[head].reasons(read[risky])
                    reasons.update(zip((first + risky).tolist(), found, strict=True))
                first += len(rows)
        order = np.argsort(frame.origin[member], kind="stable")
        entities = flattened(batch["participants"])[1]
        columns = self._columns(entities, frame.origin[member[order]], target[order], outputs[order])
        columns += [pa.array(risks[order], from_pandas=True), _sparse_lists(reasons, order)]
        beliefs = pa.StructArray.from_arrays(columns, fields=list(BELIEF))
        counts = np.bincount(frame.row[member], minlength=len(batch))[frame.kind != Kind.LABEL]
        return lists(counts, beliefs)

    def _columns(
        self, entities: pa.StructArray, origin: np.ndarray, target: np.ndarray, outputs: np.ndarray
    ) -> list[pa.Array]:
        """Those of BELIEF, up to its classes."""
        counts = self._class_counts[target]
        first = self._first_class[target]
        best = outputs.argmax(1)
        belief, place = np.nonzero(np.arange(outputs.shape[1]) < counts[:, None])
        classes = pa.StructArray.from_arrays(
            [self._classes.take(first[belief] + place), pa.array(outputs[belief, place])],
            fields=list(BELIEF.field("classes").type.value_type),
        )
        return [
            entities.field("type").take(origin),
            entities.field("id").take(origin),
            self._targets.take(target),
            self._classes.take(pa.array(first + best, mask=counts == 0)),
            pa.array(outputs[np.arange(len(best)), best]),
            lists(counts, classes),
        ]


def _sparse_lists(texts: dict[int, list[str]], order: np.ndarray) -> pa.ListArray:
    """A list for each row, in this order. Few have any text."""
    counts = np.zeros(len(order), np.int32)
    counts[list(texts)] = [len(each) for each in texts.values()]
    flat = [text for row in order[counts[order] > 0].tolist() for text in texts[row]]
    return lists(counts[order], pa.array(flat, pa.string()))
