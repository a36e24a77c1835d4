"""Beliefs as a column of predictions."""

import numpy as np
import pyarrow as pa
import torch

from graphtide.beliefs.frames import Frame
from graphtide.beliefs.model import BeliefModel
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
        self._first_class = np.cumsum(self._class_counts) - self._class_counts

    def build(
        self,
        model: BeliefModel,
        batch: pa.RecordBatch,
        frame: Frame,
        wanted: np.ndarray,
        states: torch.Tensor,
        readings: np.ndarray,
    ) -> pa.ListArray:
        members, types = np.flatnonzero(wanted), frame.type[wanted]
        chosen = [np.flatnonzero(types == head.type) for head in model.layout.heads]
        member = members[np.concatenate(chosen)]
        target = np.repeat([head.target for head in model.layout.heads], [len(rows) for rows in chosen])
        outputs, first = np.full((len(member), max(self._class_counts.max(), 1)), -np.inf, np.float32), 0
        for estimator, rows in zip(model.estimators, chosen, strict=True):
            if len(rows):
                output = estimator(
                    states.index_select(0, torch.from_numpy(rows)), torch.from_numpy(readings[rows])
                )
                outputs[first : first + len(rows), : output.shape[1]] = output.numpy()
                first += len(rows)
        order = np.argsort(frame.origin[member], kind="stable")
        entities = flattened(batch["participants"])[1]
        beliefs = self._beliefs(entities, frame.origin[member[order]], target[order], outputs[order])
        counts = np.bincount(frame.row[member], minlength=len(batch))[frame.kind != Kind.LABEL]
        return lists(counts, beliefs)

    def _beliefs(
        self, entities: pa.StructArray, origin: np.ndarray, target: np.ndarray, outputs: np.ndarray
    ) -> pa.StructArray:
        counts, first, best = self._class_counts[target], self._first_class[target], outputs.argmax(1)
        belief, place = np.nonzero(np.arange(outputs.shape[1]) < counts[:, None])
        classes = pa.StructArray.from_arrays(
            [self._classes.take(first[belief] + place), pa.array(outputs[belief, place])],
            fields=list(BELIEF.field("classes").type.value_type),
        )
        columns = [
            entities.field("type").take(origin),
            entities.field("id").take(origin),
            self._targets.take(target),
            self._classes.take(pa.array(first + best, mask=counts == 0)),
            pa.array(outputs[np.arange(len(best)), best]),
            lists(counts, classes),
        ]
        return pa.StructArray.from_arrays(columns, fields=list(BELIEF))
