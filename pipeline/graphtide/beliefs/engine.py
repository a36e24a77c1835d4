"""Serving: events in, beliefs out."""

import logging
from typing import Self

import numpy as np
import pyarrow as pa
import torch

from graphtide.beliefs import summaries
from graphtide.beliefs.causes import answer_belief
from graphtide.beliefs.frames import Frame
from graphtide.beliefs.layout import NONE
from graphtide.beliefs.model import BeliefModel
from graphtide.beliefs.propagation import propagate
from graphtide.beliefs.state import BeliefState
from graphtide.config.beliefs import BeliefError
from graphtide.config.options import Capacity, Shard
from graphtide.state.entities import flattened
from graphtide_schemas.columns import BELIEF, lists
from graphtide_schemas.kinds import Kind
from graphtide_schemas.queries import Answer, Query

log = logging.getLogger(__name__)


def rows_a_run(model: BeliefModel) -> int:
    """The paper's recurrence costs the square of a run's length. Other runs should fit the CPU's cache."""
    return 128 if model.layout.preset == "paper" else 4096


class BeliefEngine:
    def __init__(
        self, model: BeliefModel, capacity: Capacity | None = None, shard: Shard | None = None
    ) -> None:
        self.model = model
        self.state = BeliefState(model, capacity or Capacity(), shard or Shard())
        self._has_head = np.isin(
            np.arange(len(model.layout.types) + 1), [each.type for each in model.layout.heads]
        )
        self._columns = _BeliefColumns(model)

    def process(self, batch: pa.RecordBatch) -> pa.ListArray:
        """For each row that is not a label, its participants' beliefs just after it.

        Empty for a node's deletion, and for a row whose anchor another shard owns.
        """
        pieces = self._run(batch, report=True)
        return pa.concat_arrays(pieces) if pieces else pa.array([], pa.list_(BELIEF))

    def replay(self, batch: pa.RecordBatch) -> None:
        self._run(batch, report=False)

    @torch.no_grad()
    def _run(self, batch: pa.RecordBatch, report: bool) -> list[pa.ListArray]:
        state, pieces, step = self.state, [], rows_a_run(self.model)
        ignored = state.ignored_labels
        for first in range(0, len(batch), step):
            for piece, frame in state.frames(batch.slice(first, step)):
                wanted = self._reported(frame) if report else np.zeros(len(frame.slot), bool)
                trace, readings, recent = state.apply(frame, wanted)
                states, moves = propagate(
                    self.model, trace, state.entities.intrinsic, state.entities.extrinsic
                )
                noted = recent != NONE
                state.lasting.recent_moves[state.entities.lasting[trace.slot[noted]], recent[noted]] = moves[
                    noted
                ]
                if report:
                    pieces.append(self._columns.build(self.model, piece, frame, wanted, states, readings))
        if state.ignored_labels.bit_length() > ignored.bit_length():
            log.warning(
                "%d labels so far fit no target and class of the model, and were ignored",
                state.ignored_labels,
            )
        return pieces

    def _reported(self, frame: Frame) -> np.ndarray:
        rows = (frame.kind != Kind.LABEL) & (frame.kind != Kind.DELETE_NODE)
        if self.state.shard.count > 1:
            anchors = (frame.origin == frame.offsets[frame.row]) & (frame.slot != NONE)
            owned = self.state.entities.home[frame.slot[anchors]] == self.state.shard.index
            rows &= np.bincount(frame.row[anchors][owned], minlength=len(rows)) > 0
        return rows[frame.row] & self._has_head[frame.type]

    def answer(self, query: Query) -> Answer:
        """The caller fills in `model_version`."""
        return answer_belief(self.model, self.state, query)

    def switch(self, model: BeliefModel) -> None:
        if model.state_format != self.model.state_format:
            raise BeliefError("the new belief model reads another state format, so state must be rebuilt")
        self.model = model

    def sizes(self) -> dict[str, int]:
        return self.state.sizes()

    def snapshot(self) -> dict[str, np.ndarray]:
        return self.state.snapshot()

    @classmethod
    def restore(
        cls,
        model: BeliefModel,
        arrays: dict[str, np.ndarray],
        capacity: Capacity | None = None,
        shard: Shard | None = None,
    ) -> Self:
        engine = cls(model, capacity, shard)
        engine.state.restore(arrays)
        return engine

    def summaries(self) -> dict[int, bytes]:
        """By shard, the owned entities that it mirrors and that changed since the last call."""
        return summaries.write(self.state)

    def absorb(self, payload: bytes) -> None:
        summaries.absorb(self.state, payload)


class _BeliefColumns:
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
