"""The verdicts that a shard has heard, each with the evidence of its event.

Every shard hears every verdict. Only the one that scored the event has its evidence, and tells the others.
Either may come first, and hearing the evidence twice changes nothing.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import safetensors.numpy

from graphtide.alerts.columns import IS_STALE, KEPT_COLUMNS, RINGS, VERDICT_COLUMNS
from graphtide.compiled.hashing import hashes
from graphtide.state.mirrors import FORMAT
from graphtide.state.state import State
from graphtide.tables.arrow import flattened, to_numpy
from graphtide.tables.columns import UNSAVED, Arrays, Table
from graphtide_schemas.kinds import Kind
from graphtide_schemas.verdicts import ATTACK, BENIGN, VERDICT_TARGET

MOST_VERDICTS = 4096
_VALUES = {ATTACK: 1, BENIGN: -1}
_CALLS_BETWEEN_REMINDERS = 256  # summaries that cross an erasure are dropped, so all is told again


class Verdict(NamedTuple):
    after: int  # how many events the shard has had by then
    event: int  # its id's hash
    value: int  # as in the column `verdict`


def take_verdicts(state: State, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, deque[Verdict]]:
    """A batch without its verdicts, and those in order."""
    is_label = batch["kind"].to_numpy() == Kind.LABEL
    if not is_label.any():
        return batch, deque()
    is_verdict = is_label & to_numpy(pc.equal(batch["relation"], VERDICT_TARGET))
    if not is_verdict.any():
        return batch, deque()
    given = batch.filter(is_verdict)
    offsets, attributes = flattened(given["attributes"])
    withdrawn = offsets[1:] == offsets[:-1]
    texts = attributes.field("text").take(pa.array(offsets[:-1], mask=withdrawn)).to_pylist()
    after = state.total("events") + np.cumsum(~is_label)[is_verdict]
    events = hashes(given["participants"].flatten().field("id"))
    verdicts = deque(
        Verdict(place, event, _VALUES.get(text, 0))
        for place, event, text, withdraws in zip(
            after.tolist(), events.tolist(), texts, withdrawn, strict=True
        )
        if withdraws or text in _VALUES
    )
    state.count("ignored_labels", len(given) - len(verdicts))
    return batch.filter(~is_verdict), verdicts


class Verdicts:
    def __init__(self, state: State) -> None:
        self._state = state
        # Not state: losing these only delays news.
        self._untold: set[int] = set()
        self._calls = 0

    @property
    def table(self) -> Table:
        return self._state.verdicts

    def in_force(self) -> np.ndarray:
        """Each row's verdict, or 0 while its evidence is lacking."""
        return self.table["verdict"] * self.table["has_evidence"]

    def hear(self, verdict: Verdict) -> None:
        table = self.table
        row = self._row_of(verdict.event)
        before = self.in_force()[row]
        table["verdict"][row] = verdict.value
        table["order"][row] = table["order"].max() + 1
        if verdict.value and not table["has_evidence"][row]:
            self._look_up(verdict.event, row)
        if self.in_force()[row] != before:
            self.mark_stale()

    def mark_stale(self) -> None:
        self._state.stream["alerts.fit"][0, IS_STALE] = True

    def _look_up(self, event: int, row: int) -> None:
        for name, cursor in zip(RINGS, self._state.stream["alerts.cursors"][0], strict=True):
            ring = self._state.tables[name]
            found = np.flatnonzero(ring["event"] == np.uint64(event))
            if len(found):
                latest = found[np.argmax((found - cursor) % ring.size)]
                self._fill(row, {column.name: ring[column.name][latest] for column in KEPT_COLUMNS})
                self._untold.add(event)
                return

    def _fill(self, row: int, evidence: Arrays) -> None:
        for name, value in evidence.items():
            self.table[name][row] = value
        self.table["has_evidence"][row] = True

    def _row_of(self, event: int) -> int:
        """Makes one if need be. A full table gives up its oldest row, of those not in force if any."""
        table = self.table
        found = np.flatnonzero(table["event"] == np.uint64(event))
        if len(found):
            row = int(found[0])
        elif table.size < MOST_VERDICTS:
            row = int(table.append(1)[0])
        else:
            counts = self.in_force() != 0
            row = int(np.argmin(table["order"] + counts * (table["order"].max() + 1)))
            if counts[row]:
                self.mark_stale()
            for column in VERDICT_COLUMNS:
                table[column.name][row] = 0
        table["event"][row] = event
        table[UNSAVED][row] = True
        return row

    def collect(self) -> dict[int, bytes]:
        """For each other shard, the evidence of this one's judged events, if there is news."""
        shard = self._state.shard
        table = self.table
        untold, self._untold = self._untold, set()
        reminds = self._calls % _CALLS_BETWEEN_REMINDERS == 0
        self._calls += 1
        if shard.count == 1 or not (untold or (reminds and table.size)):
            return {}
        told = np.isin(table["event"], np.array(list(untold), np.uint64))
        if reminds:
            told |= (self.in_force() != 0) & (table["parties"][:, 0] % shard.count == shard.index)
        if not told.any():
            return {}
        arrays = {column.signature: table[column.name][told] for column in KEPT_COLUMNS}
        payload = safetensors.numpy.save(arrays | {"format": np.array([FORMAT])})
        return {index: payload for index in range(shard.count) if index != shard.index}

    def absorb(self, arrays: Arrays) -> None:
        """Takes in another shard's `collect`, unless its release keeps other evidence."""
        if any(column.signature not in arrays for column in KEPT_COLUMNS):
            return
        given = {column.name: arrays[column.signature] for column in KEPT_COLUMNS}
        table = self.table
        for index in np.flatnonzero(~np.isin(given["event"], table["event"][table["has_evidence"]])):
            row = self._row_of(given["event"][index])
            self._fill(row, {name: values[index] for name, values in given.items()})
            table["order"][row] = table["order"][row] or table["order"].max() + 1
            if table["verdict"][row]:
                self.mark_stale()

    def join(self, parts: Sequence[State]) -> None:
        """Fills an empty table from those of shards that have heard the same verdicts."""
        first = parts[0].verdicts
        self.table.append(first.size)
        for column in VERDICT_COLUMNS:
            self.table[column.name][:] = first[column.name]
        for part in parts[1:]:
            theirs = part.verdicts
            self.absorb({each.signature: theirs[each.name][theirs["has_evidence"]] for each in KEPT_COLUMNS})
        if self.table.size:
            self.mark_stale()
