"""Serving: events in, beliefs out."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from graphtide.beliefs.causes import answer_belief
from graphtide.beliefs.context import ContextReader, Seen, look
from graphtide.beliefs.frames import Frame
from graphtide.beliefs.layout import NONE
from graphtide.beliefs.model import BeliefModel
from graphtide.beliefs.output import BeliefLists
from graphtide.beliefs.propagation import propagate
from graphtide.beliefs.ranking import answer_riskiest
from graphtide.beliefs.takeover import take_over
from graphtide.config.options import Capacity, Outputs, Shard
from graphtide.events.network import Network
from graphtide.features.layout import Layout
from graphtide.features.paths import Paths
from graphtide.state.admission import Admitted, admit
from graphtide.state.eviction import pieces
from graphtide.state.state import Reader, State
from graphtide_schemas.columns import BELIEF
from graphtide_schemas.kinds import Kind
from graphtide_schemas.queries import Answer, Query, Question

_LABEL_FAULTS = {
    "ignored_labels": "fit no target and class of the model. They wait for one that has them",
    "unmatched_labels": "name a transient entity that has not come, or has expired",
}

log = logging.getLogger(__name__)


class MemberReadings(NamedTuple):
    """Some members of a Frame, each with its reading."""

    row: np.ndarray
    origin: np.ndarray
    type: np.ndarray
    readings: np.ndarray


def rows_a_run(model: BeliefModel) -> int:
    """The paper's recurrence costs the square of a run's length. Other runs should fit the CPU's cache."""
    return 128 if model.layout.preset == "paper" else 4096


def targets_of(model: BeliefModel | None) -> tuple[tuple[str, str], ...]:
    return tuple((name, target.entity) for name, target in model.layout.targets) if model else ()


def reader_for(model: BeliefModel, network: Network | None) -> Reader:
    if network:
        return Reader(network.design.layout, network.design.lineage)
    layout = Layout.declared_by(model.layout.ontology)
    return Reader(layout.model_copy(update={"by_relation": False, "usual_gap": model.layout.usual_gap}))


class BeliefEngine:
    """Beliefs over a state that an `Engine` drives through `follow`, or alone, over one of their own."""

    def __init__(
        self,
        model: BeliefModel,
        capacity: Capacity = Capacity(),
        shard: Shard = Shard(),
        state: State | None = None,
        network: Network | None = None,
    ) -> None:
        """When alone, it takes intensities from `network`, or does without."""
        self.state = state or State(reader_for(model, network), capacity, shard)
        self._network = network
        self._paths = Paths.empty()
        self._logged: dict[str, int] = {}
        self.switch(model)

    def switch(self, model: BeliefModel) -> None:
        """Any model can take over."""
        self.model = model
        self.state.reader = self.state.reader._replace(targets=targets_of(model), keeps_transients=True)
        self.view = take_over(model, self.state)
        self._has_head = np.isin(
            np.arange(len(model.layout.types) + 1), [each.type for each in model.layout.heads]
        )
        self._lists = BeliefLists(model)
        self._context = ContextReader(model.layout.reads)

    def process(
        self, batch: pa.RecordBatch, reasons_above: float = Outputs.risk_reasons_above
    ) -> pa.ListArray:
        """For each row that is not a label, its participants' beliefs just after it.

        Empty for a node's deletion, and for a row whose anchor another shard owns.
        """
        lists = []
        for admitted in self._admitted(batch, rows_a_run(self.model)):
            seen = look(self._network, self.state, self._paths, admitted, admitted.events.owned)
            lists.append(self.follow(admitted, seen, reasons_above))
        return pa.concat_arrays(lists) if lists else pa.array([], pa.list_(BELIEF))

    def replay(self, batch: pa.RecordBatch) -> None:
        for admitted in self.walked(batch, rows_a_run(self.model)):
            self.follow_silently(admitted)

    def walked(self, batch: pa.RecordBatch, events: int) -> Iterator[Admitted]:
        """Takes a batch into the state, in pieces of at most that many events, but not yet into beliefs."""
        for admitted in self._admitted(batch, events):
            look(self._network, self.state, self._paths, admitted, np.zeros_like(admitted.events.owned))
            yield admitted

    def _admitted(self, batch: pa.RecordBatch, events: int) -> Iterator[Admitted]:
        return (admit(self.state, piece) for piece in pieces(self.state, batch, events, self.view.forget))

    @torch.no_grad()
    def follow(self, admitted: Admitted, seen: Seen, reasons_above: float) -> pa.ListArray:
        """Applies rows that have been walked. Returns what `process` does."""
        frame = self._frame(admitted)
        wanted = self._reported(admitted, frame)
        states, readings = self._apply(frame, wanted)
        context = partial(self._context.read, admitted, seen)
        return self._lists.build(
            self.model, admitted.batch, frame, wanted, states, readings, context, reasons_above
        )

    @torch.no_grad()
    def observe(self, admitted: Admitted) -> MemberReadings:
        """Applies rows as `follow` does, and returns what their beliefs would be worked out from."""
        frame = self._frame(admitted)
        wanted = self._reported(admitted, frame)
        _, readings = self._apply(frame, wanted)
        return MemberReadings(frame.row[wanted], frame.origin[wanted], frame.type[wanted], readings)

    def _reported(self, admitted: Admitted, frame: Frame) -> np.ndarray:
        """For each member, whether it gets a belief."""
        is_reported = (
            admitted.rows.owned & (frame.kind != Kind.LABEL) & (admitted.rows.kind != Kind.DELETE_NODE)
        )
        return is_reported[frame.row] & self._has_head[frame.type]

    @torch.no_grad()
    def follow_silently(self, admitted: Admitted) -> None:
        frame = self._frame(admitted)
        self._apply(frame, np.zeros(len(frame.slot), bool))

    def _frame(self, admitted: Admitted) -> Frame:
        frame = self.view.frame(admitted)
        for name, fault in _LABEL_FAULTS.items() if len(admitted.labels.rows) else ():
            # Each time that the count doubles.
            if (count := self.state.total(name)).bit_length() > self._logged.get(name, 0).bit_length():
                log.warning("%d labels so far %s", count, fault)
                self._logged[name] = count
        return frame

    def _apply(self, frame: Frame, wanted: np.ndarray) -> tuple[torch.Tensor, np.ndarray]:
        """The learned states and the readings of the wanted members."""
        trace, readings, recent = self.view.apply(frame, wanted)
        details = self.view.details
        states, moves = propagate(self.model, trace, details.intrinsic, details.extrinsic)
        noted = recent != NONE
        nodes = self.view.entities.node[details.entity[trace.detail[noted]]]
        self.view.lasting.recent_moves[nodes, recent[noted]] = moves[noted]
        return states, readings

    def answer(self, query: Query) -> Answer:
        """The caller fills in `model_version`."""
        answer = answer_riskiest if query.question == Question.RISKIEST else answer_belief
        return answer(self.model, self.view, query)
