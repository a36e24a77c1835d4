"""Belief state as a whole: names, growth, expiry and snapshots."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphtide.beliefs.activity import DAY
from graphtide.beliefs.advance import LOOK, Notes, advance
from graphtide.beliefs.counts import ROW_BITS
from graphtide.beliefs.frames import Frame
from graphtide.beliefs.layout import MEETINGS, NONE
from graphtide.beliefs.model import BeliefModel
from graphtide.beliefs.propagation import Trace
from graphtide.beliefs.readings import scratch_for
from graphtide.beliefs.tables import Entities, Lasting
from graphtide.compiled.kernels import grown
from graphtide.config.beliefs import BeliefError
from graphtide.config.options import Capacity, Shard
from graphtide.state.entities import ABSENT, Vocabulary, entity_names, flattened
from graphtide.state.ownership import digests
from graphtide.state.timeline import Timeline
from graphtide_schemas.kinds import Kind

FORMAT = 1
_PREFIX = "beliefs"
_NODE_EVENTS = (Kind.ADD_NODE, Kind.UPDATE_NODE, Kind.DELETE_NODE)


class Applied(NamedTuple):
    trace: Trace
    readings: np.ndarray  # one for each wanted member, in order
    recent: np.ndarray  # by the trace's members: see Notes


class BeliefState:
    def __init__(self, model: BeliefModel, capacity: Capacity, shard: Shard) -> None:
        self.layout, self.rules, self.framer = model.layout, model.rules, model.framer
        self.capacity, self.shard = capacity, shard
        self.names = Vocabulary()
        self.timeline = Timeline.start(self.layout.usual_gap)
        self.entities = Entities.empty(self.layout, self.rules, *model.state_widths)
        self.lasting = Lasting.empty(self.layout, self.rules)
        self.lasting_count = self.events = self.expired = self.ignored_labels = 0
        self._scratch = scratch_for(self.rules)

    def frames(self, batch: pa.RecordBatch) -> Iterator[tuple[pa.RecordBatch, Frame]]:
        """The batch in pieces that fit. Apply each before taking the next: entities expire in between."""
        while len(batch):
            offsets, members = flattened(batch["participants"])
            names, types = entity_names(members), self.framer.types(members)
            row = np.repeat(np.arange(len(batch)), np.diff(offsets))
            held = np.flatnonzero(self._held(batch["kind"].to_numpy()[row], names, types))
            if (rows := self._rows_that_fit(row[held], names[held], len(batch))) == 0:
                self._expire()
                held = np.flatnonzero(self._held(batch["kind"].to_numpy()[row], names, types))
                rows = max(self._rows_that_fit(row[held], names[held], len(batch)), 1)
            piece, batch, end = batch.slice(0, rows), batch.slice(rows), offsets[rows]
            held, slots = held[held < end], np.full(end, NONE)
            slots[held] = self.admit(names[held], types[held])
            yield piece, self._frame(piece, names[:end], slots, types[:end])

    def _held(self, kinds: np.ndarray, names: np.ndarray, types: np.ndarray) -> np.ndarray:
        """Node events and labels go to every shard. It skips those of entities that it has no part in.

        It keeps every lasting entity's label, since it may meet that entity later.
        """
        held = np.ones(len(names), bool)
        if self.shard.count > 1:
            broadcast = np.isin(kinds, _NODE_EVENTS) | (kinds == Kind.LABEL) & self.rules.transient[types]
            strangers = np.flatnonzero(broadcast)[self.names.find(names[broadcast]) == ABSENT]
            strangers = strangers[digests(names[strangers]) % self.shard.count != self.shard.index]
            held[strangers] = False
            if len(strangers):
                earlier = Vocabulary()
                met = np.maximum.accumulate(np.append(NONE, earlier.intern(names[held])))[np.cumsum(held)]
                found = earlier.find(names[strangers])
                held[strangers] = (found != ABSENT) & (found <= met[strangers])
        return held

    def _rows_that_fit(self, row: np.ndarray, names: np.ndarray, rows: int) -> int:
        """Rows before the first whose new names would pass the cap, which no batch size moves."""
        room = max(self.capacity.entities - len(self.names), 0)
        if len(names) <= room:
            return rows
        new = np.flatnonzero(self.names.find(names) == ABSENT)
        firsts = new[np.unique(Vocabulary().intern(names[new]), return_index=True)[1]]
        return int(row[firsts[room]]) if room < len(firsts) else rows

    def _frame(self, batch: pa.RecordBatch, names: np.ndarray, slots: np.ndarray, types: np.ndarray) -> Frame:
        # A label may be stamped with any time, so it must not move the clock.
        timed, clock = batch["kind"].to_numpy() != Kind.LABEL, np.array(batch["time"].to_numpy())
        clock[timed] = self.timeline.place(clock[timed])[0]
        frame = self.framer.frame(batch, clock, names, slots, types)
        ignored = ~timed & (frame.target == NONE)
        self.ignored_labels += int(ignored.sum())
        frame.slot[ignored[frame.row]] = NONE
        return frame

    def admit(self, names: np.ndarray, types: np.ndarray) -> np.ndarray:
        """The slot of each name, making those that are new."""
        first = len(self.names)
        slots = self.names.intern(names)
        end = len(self.names)
        if end > first:
            self.entities = entities = Entities(*(grown(array, end) for array in self.entities))
            entities.type[slots] = types
            if self.shard.count > 1:
                entities.home[first:end] = digests(self.names.names[first:]) % self.shard.count
            lasting = first + np.flatnonzero(~self.rules.transient[entities.type[first:end]])
            rows = self.lasting_count + np.arange(len(lasting))
            self.lasting_count += len(lasting)
            self.lasting = Lasting(*(grown(array, self.lasting_count) for array in self.lasting))
            entities.lasting[first:end] = NONE
            entities.lasting[lasting], self.lasting.slot[rows], self.lasting.life[rows] = rows, lasting, 1
        return slots

    def apply(self, frame: Frame, wanted: np.ndarray) -> Applied:
        """Applies a frame, reading each member marked in `wanted` just after its event."""
        notes = self._advance(frame, wanted, np.full(len(wanted), NONE))
        self.events += len(frame.kind)
        kept = np.flatnonzero((frame.kind[frame.row] != Kind.LABEL) & (frame.slot != NONE))
        return Applied(_trace(frame, notes, kept, wanted), notes.readings, notes.recent[kept])

    def read(self, slots: np.ndarray, hidden: np.ndarray | None = None) -> np.ndarray:
        """A reading of each slot as things stand, without the labels of its entry in `hidden`."""
        hidden = np.full(len(slots), NONE) if hidden is None else hidden.astype(np.int64)
        return self._advance(Frame.of_one_kind(LOOK, slots), np.ones(len(slots), bool), hidden).readings

    def _advance(self, frame: Frame, wanted: np.ndarray, hidden: np.ndarray) -> Notes:
        members, rules, paper = len(frame.slot), self.rules, self.layout.preset == "paper"
        notes = Notes(
            described=np.zeros(members, bool),
            attributes=np.zeros((members, self.entities.attributes.shape[1]), np.float32),
            elapsed=np.zeros((members, 2), np.float32),
            labels=np.zeros((members, rules.columns[-1] * paper), np.float32),
            recent=np.full(members, NONE),
            gap=np.zeros(members),
            reading=np.where(wanted, np.cumsum(wanted) - 1, NONE),
            hidden=hidden,
            readings=np.zeros((np.count_nonzero(wanted), rules.features), np.float32),
            scratch=self._scratch,
        )
        advance(rules, self.entities, self.lasting, frame, self.events, notes)
        return notes

    def _expire(self) -> None:
        """Drops the deleted entities, and the idlest until three quarters of the cap are left."""
        touched = self.entities.touched[: len(self.names)]
        kept = touched > 0
        kept[np.argsort(touched, kind="stable")[: max(len(kept) - self.capacity.entities * 3 // 4, 0)]] = (
            False
        )
        self.expired += int(np.count_nonzero(touched[~kept]))
        leaving = Frame.of_one_kind(Kind.DELETE_NODE, np.flatnonzero(~kept))
        self._advance(leaving, np.zeros(len(leaving.slot), bool), leaving.slot)
        rows_kept = kept[self.lasting.slot[: self.lasting_count]]
        self.entities = entities = Entities(*(array[: len(kept)][kept] for array in self.entities))
        self.lasting = lasting = Lasting(*(array[: len(rows_kept)][rows_kept] for array in self.lasting))
        self.lasting_count = len(lasting.slot)
        new_slot = self.names.keep(kept)
        new_row = np.append(np.where(rows_kept, np.cumsum(rows_kept) - 1, NONE), NONE)
        entities.lasting[:], lasting.slot[:] = new_row[entities.lasting], new_slot[lasting.slot]
        for links in (entities.links, lasting.links):
            rows = new_row[links & ROW_BITS]
            links[:] = np.where((links == 0) | (rows == NONE), 0, links & ~ROW_BITS | rows)
        # A transient entity's links end at the first zero.
        entities.links[:] = np.take_along_axis(
            entities.links, np.argsort(entities.links == 0, 1, stable=True), 1
        )
        for from_one in (lasting.voters, lasting.recent[:, :, 2]):
            from_one[:] = np.append(0, new_slot + 1)[from_one]

    def _arrays(self) -> dict[str, np.ndarray]:
        tables = ("entities", self.entities, len(self.names)), ("lasting", self.lasting, self.lasting_count)
        return {
            f"{_PREFIX}.{name}.{field}": array[:rows]
            for name, table, rows in tables
            for field, array in table._asdict().items()
            if field != "dirty"  # it depends on when summaries were asked for, not on the log
        }

    def sizes(self) -> dict[str, int]:
        return {
            "belief_entities": len(self.names),
            "belief_bytes": sum(array.nbytes for array in self._arrays().values()),
            "evicted_belief_entities": self.expired,
            "ignored_labels": self.ignored_labels,
        }

    def snapshot(self) -> dict[str, np.ndarray]:
        counters = np.array([FORMAT, self.events, self.expired, self.ignored_labels])
        small = {f"{_PREFIX}.counters": counters, f"{_PREFIX}.timeline": self.timeline.values}
        arrays = self._arrays() | small | self.names.snapshot(f"{_PREFIX}.names")
        return {name: array.copy() for name, array in arrays.items()}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        version, self.events, self.expired, self.ignored_labels = arrays[f"{_PREFIX}.counters"].tolist()
        if version != FORMAT:
            raise BeliefError(
                f"the snapshot's belief state has format {version}; this release reads {FORMAT}"
            )
        stored = {name: np.array(arrays[name]) for name in self._arrays()}
        for name, empty in self._arrays().items():
            if (stored[name].shape[1:], stored[name].dtype) != (empty.shape[1:], empty.dtype):
                raise BeliefError(f"the snapshot's {name} was written under a model of another state format")
        self.lasting_count = len(stored[f"{_PREFIX}.lasting.slot"])
        stored[f"{_PREFIX}.lasting.dirty"] = np.zeros(self.lasting_count, bool)
        self.entities = Entities(*(stored[f"{_PREFIX}.entities.{field}"] for field in Entities._fields))
        self.lasting = Lasting(*(stored[f"{_PREFIX}.lasting.{field}"] for field in Lasting._fields))
        self.timeline = Timeline(np.array(arrays[f"{_PREFIX}.timeline"]))
        self.names.restore(f"{_PREFIX}.names", arrays)


def _trace(frame: Frame, notes: Notes, kept: np.ndarray, wanted: np.ndarray) -> Trace:
    row = frame.row[kept]
    kind, described = frame.kind[row], notes.described[kept]
    angle = 2 * np.pi * (frame.time % DAY) / DAY
    setting = np.stack([np.sin(angle), np.cos(angle), np.log1p(np.diff(frame.offsets))], 1, dtype=np.float32)
    return Trace(
        slot=frame.slot[kept],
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
