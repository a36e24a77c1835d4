"""Rows that left the online trainer's window before their labels came, and the graph from before them.

An event must be learned from as things stood at its moment. So beliefs learn this far behind the stream.
"""

import logging
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.config.options import Capacity
from graphtide.engine import Engine
from graphtide.model import Model
from graphtide.state.state import State
from graphtide.tables.arrow import entity_names, to_numpy
from graphtide.tables.columns import Arrays
from graphtide.tables.names import ABSENT
from graphtide_schemas.columns import EVENTS
from graphtide_schemas.kinds import Kind

_PIECE = 8192
_SETTLED_SHARE = 0.9  # of labels have come, when a row is taken to have had its own
_ENGINE = "engine."
_COMPRESSED = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)

log = logging.getLogger(__name__)


class _Piece(NamedTuple):
    data: pa.Buffer
    rows: int
    time: int  # the median, which a wrong clock does not move

    @classmethod
    def of(cls, rows: pa.RecordBatch) -> Self:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, EVENTS, options=_COMPRESSED) as writer:
            writer.write_batch(rows)
        return cls(sink.getvalue(), len(rows), int(np.median(rows["time"])))

    def unpacked(self) -> pa.RecordBatch:
        return pa.ipc.open_stream(self.data).read_next_batch()


class Lesson(NamedTuple):
    """Each part ends with the labels that came later for its events."""

    taught: pa.RecordBatch
    before_held_out: pa.RecordBatch  # `taught` without those
    held_out: pa.RecordBatch


class Backlog:
    def __init__(self, engine: Engine) -> None:
        """`engine` has applied all that came before the first row."""
        self.engine = engine
        self._pieces: list[_Piece] = []
        self._judged = 0  # how many of the rows had settled by the last lesson

    def __len__(self) -> int:
        return sum(piece.rows for piece in self._pieces)

    def push(self, rows: pa.RecordBatch, most: int) -> None:
        self._pieces += [_Piece.of(rows.slice(first, _PIECE)) for first in range(0, len(rows), _PIECE)]
        if len(self) > most and not self._judged:
            log.warning("No label is learned from: %d rows pass before they come", most)
        while len(self) > most:
            self._pass_oldest()

    def _pass_oldest(self) -> None:
        piece = self._pieces.pop(0)
        self.engine.replay(piece.unpacked(), alerts=False)
        self._judged = max(self._judged - piece.rows, 0)

    def batches(self) -> Iterator[pa.RecordBatch]:
        return (piece.unpacked() for piece in self._pieces)

    def lesson(self, window: pa.RecordBatch, until: int, size: int, least_new: int) -> Lesson | None:
        """About `size` rows, the latest before the time `until`, if enough are new since the last lesson.

        `window` holds the rows that follow the backlog. Afterwards `engine` stands at the lesson's start.
        """
        settled = [piece.rows for piece in self._pieces if piece.time <= until]
        while settled and sum(settled[1:]) >= size:
            settled.pop(0)
            self._pass_oldest()
        batches = chain(self.batches(), [window])
        parts = [next(batches) for _ in range(len(settled) + 1)]
        rows = pa.concat_batches(parts)
        end = int(np.count_nonzero(rows["time"].to_numpy() <= until))
        new = end - self._judged
        if new < least_new:
            return None
        self._judged = end
        cut = end - min(new, size) // 4
        transient = self.engine.state.layout.transient
        names = _transient_names(rows.slice(0, end), transient)
        later = pa.concat_batches([_labels_of(names, each) for each in chain([rows.slice(end)], batches)])
        taught = rows.slice(0, cut)
        held_out = rows.slice(cut, end - cut)
        return Lesson(
            taught=_with_labels(taught, pa.concat_batches([held_out, later]), transient),
            before_held_out=taught,
            held_out=_with_labels(held_out, later, transient),
        )

    def keep(self, kept: Callable[[pa.RecordBatch], np.ndarray]) -> None:
        """Drops the rows that `kept` does not mark."""
        left = (rows.filter(kept(rows)) for rows in self.batches())
        self._pieces = [_Piece.of(rows) for rows in left if len(rows)]

    def snapshot(self) -> Arrays:
        table = [(len(piece.data), piece.rows, piece.time) for piece in self._pieces]
        return {
            "judged": np.array([self._judged]),
            "pieces": np.array(table, np.int64).reshape(-1, 3),
            "rows": np.frombuffer(b"".join(piece.data for piece in self._pieces), np.uint8),
            **{_ENGINE + name: array for name, array in self.engine.snapshot().items()},
        }

    @classmethod
    def restore(cls, live: Model, arrays: Arrays, capacity: Capacity) -> Self:
        backlog = cls(Engine.restore(live, under(_ENGINE, arrays), capacity=capacity))
        backlog._judged = int(arrays["judged"][0])
        first = 0
        for length, rows, time in arrays["pieces"].tolist():
            backlog._pieces.append(
                _Piece(pa.py_buffer(arrays["rows"][first : first + length].copy()), rows, time)
            )
            first += length
        return backlog


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def label_delay(window: pa.RecordBatch, before: State) -> int | None:
    """The microseconds within which nine tenths of the window's labels, if any, followed their events."""
    members = window["participants"].flatten()
    row = window["participants"].value_parent_indices().to_numpy()
    times = window["time"].to_numpy()[row]
    is_label = window["kind"].to_numpy()[row] == Kind.LABEL
    is_transient = _has_type(members, before.layout.transient)
    names = entity_names(members)
    labelled = names.filter(is_transient & is_label)
    label_times = times[is_transient & is_label]

    places = pc.index_in(labelled, names.filter(is_transient & ~is_label))
    within = to_numpy(places.is_valid())
    slots = before.names.find(labelled)
    earlier = ~within & (slots != ABSENT) & before.entities["known"][slots]
    delays = np.concatenate(
        [
            label_times[within] - times[is_transient & ~is_label][to_numpy(places.drop_null())],
            label_times[earlier] - (before.entities["touched"][slots[earlier]] - before.clock.skew),
        ]
    )
    return max(int(np.quantile(delays, _SETTLED_SHARE)), 0) if len(delays) else None


def _has_type(members: pa.StructArray, types: tuple[str, ...]) -> np.ndarray:
    return to_numpy(pc.is_in(members.field("type"), pa.array(types, pa.string())))


def _transient_names(rows: pa.RecordBatch, transient: tuple[str, ...]) -> pa.Array:
    members = rows["participants"].filter(pc.not_equal(rows["kind"], Kind.LABEL.value)).flatten()
    return entity_names(members.filter(_has_type(members, transient)))


def _labels_of(names: pa.Array, rows: pa.RecordBatch) -> pa.RecordBatch:
    labels = rows.filter(pc.equal(rows["kind"], Kind.LABEL.value))
    return labels.filter(pc.is_in(entity_names(labels["participants"].flatten()), names))


def _with_labels(rows: pa.RecordBatch, later: pa.RecordBatch, transient: tuple[str, ...]) -> pa.RecordBatch:
    return pa.concat_batches([rows, _labels_of(_transient_names(rows, transient), later)])
