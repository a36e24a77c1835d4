"""The belief model's view of the state: admitted rows in, readings out."""

from typing import NamedTuple

import numpy as np

from graphtide.beliefs.activity import DAY
from graphtide.beliefs.advance import Notes, advance
from graphtide.beliefs.columns import FOLLOWED, PREFIX, Details, Entities, Lasting, Tables, Tallies, Transfers
from graphtide.beliefs.details import Turns
from graphtide.beliefs.frames import LOOK, Frame
from graphtide.beliefs.layout import NONE
from graphtide.beliefs.model import BeliefModel
from graphtide.beliefs.propagation import Trace
from graphtide.beliefs.readings import scratch_for
from graphtide.beliefs.spare_numbers import note_spare_numbers
from graphtide.config.event_members import MEETINGS
from graphtide.state.admission import Admitted
from graphtide.state.labels import stored_targets
from graphtide.state.state import State
from graphtide_schemas.kinds import Kind


class Applied(NamedTuple):
    trace: Trace
    readings: np.ndarray  # one for each wanted member, in order
    recent: np.ndarray  # by the trace's members: see Notes


class BeliefView:
    def __init__(self, model: BeliefModel, state: State) -> None:
        self.layout = model.layout
        self.rules = model.rules
        self.framer = model.framer
        self.state = state
        self._scratch = scratch_for(self.rules)

    @property
    def entities(self) -> Entities:
        return self.state.entities.view(Entities, PREFIX)

    @property
    def lasting(self) -> Lasting:
        return self.state.nodes.view(Lasting, PREFIX)

    @property
    def details(self) -> Details:
        return self.state.details.view(Details, PREFIX)

    def details_of(self, slots: np.ndarray) -> np.ndarray:
        """Their rows of `details`, or the blank row 0."""
        rows = self.entities.detail[slots]
        return np.where(self.details.entity[rows] == slots, rows, 0)

    def learned_states(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The intrinsic and the extrinsic ones."""
        rows = self.details_of(slots)
        return self.details.intrinsic[rows], self.details.extrinsic[rows]

    def lasting_row(self, slot: int) -> int:
        return NONE if self.entities.transient[slot] else int(self.entities.node[slot])

    def frame(self, admitted: Admitted) -> Frame:
        """For rows that have been walked. Every frame must be applied, in order."""
        frame = self.framer.frame(admitted, stored_targets(self.state))
        held = frame.slot != NONE
        self.entities.type[frame.slot[held]] = frame.type[held]
        self.entities.unsaved[frame.slot[held]] = True
        ignored = (frame.kind == Kind.LABEL) & (frame.target == NONE)
        frame.slot[(ignored | ~admitted.rows.concerns)[frame.row]] = NONE
        note_spare_numbers(self.state, frame, admitted.batch, self.framer.known_numbers)
        self.state.count("ignored_labels", int(np.count_nonzero(ignored & admitted.rows.owned)))
        self.state.stream[FOLLOWED.name][:] = self.state.total("rows")
        return frame

    def apply(self, frame: Frame, wanted: np.ndarray) -> Applied:
        """Applies a frame, reading each member marked in `wanted` just after its event."""
        notes = self.advance(frame, wanted)
        kept = np.flatnonzero((frame.kind[frame.row] != Kind.LABEL) & (frame.slot != NONE))
        return Applied(_trace(frame, notes, kept, wanted), notes.readings, notes.recent[kept])

    def read(self, slots: np.ndarray, hidden: np.ndarray | None = None) -> np.ndarray:
        """A reading of each slot as things stand, without the labels of its entry in `hidden`."""
        return self.advance(Frame.of_one_kind(LOOK, slots), np.ones(len(slots), bool), hidden).readings

    def forget(self, slots: np.ndarray) -> None:
        """Takes back these entities' labels from all that they reached, and leaves them with no past."""
        self.advance(Frame.of_one_kind(Kind.DELETE_NODE, slots))

    def advance(
        self, frame: Frame, wanted: np.ndarray | None = None, hidden: np.ndarray | None = None
    ) -> Notes:
        members = len(frame.slot)
        wanted = np.zeros(members, bool) if wanted is None else wanted
        label_columns = self.rules.columns[-1] if self.layout.preset == "paper" else 0
        state = self.state
        changing = 0 if (frame.kind == LOOK).all() else members
        state.details.reserve(state.details.size + changing)
        state.tallies.make_room(2 * self.rules.tallies * changing)
        stream = state.stream.arrays
        turns = Turns(
            stream[PREFIX + "turn_rows"][0], stream[PREFIX + "turns"], np.array([state.details.size])
        )
        notes = Notes(
            detail=np.zeros(members, np.int64),
            is_fresh=np.zeros(members, bool),
            described=np.zeros(members, bool),
            attributes=np.zeros((members, self.details.attributes.shape[1]), np.float32),
            elapsed=np.zeros((members, 2), np.float32),
            labels=np.zeros((members, label_columns), np.float32),
            recent=np.full(members, NONE),
            gap=np.zeros(members),
            reading=np.where(wanted, np.cumsum(wanted) - 1, NONE),
            hidden=np.full(members, NONE) if hidden is None else hidden.astype(np.int64),
            readings=np.zeros((np.count_nonzero(wanted), self.rules.features), np.float32),
            scratch=self._scratch,
            turns=turns,
        )
        tallies = state.tallies.view(Tallies, PREFIX, keys=state.tallies.index)
        tables = Tables(
            self.entities, self.lasting, self.details, tallies, state.nodes.view(Transfers, PREFIX)
        )
        advance(self.rules, tables, frame, state.shard.count, notes)
        state.details.size = int(turns.filled[0])
        state.tallies.note_new_rows()
        return notes


def _trace(frame: Frame, notes: Notes, kept: np.ndarray, wanted: np.ndarray) -> Trace:
    row = frame.row[kept]
    kind = frame.kind[row]
    described = notes.described[kept]
    angle = 2 * np.pi * (frame.believed_time % DAY) / DAY
    setting = np.stack([np.sin(angle), np.cos(angle), np.log1p(np.diff(frame.offsets))], 1, dtype=np.float32)
    return Trace(
        detail=notes.detail[kept],
        is_fresh=notes.is_fresh[kept],
        type=frame.type[kept],
        row=row,
        seat=np.where(np.isin(kind, MEETINGS), frame.seat[kept], NONE),
        described=described,
        deleted=kind == Kind.DELETE_NODE,
        wanted=wanted[kept],
        elapsed=notes.elapsed[kept],
        attributes=np.arcsinh(notes.attributes[kept[described]]),
        labels=notes.labels[kept],
        environment=np.concatenate([np.arcsinh(frame.values), setting], 1),
    )
