"""A file's events and labels as one source, in time order."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from graphtide.config.ontology import Ontology
from graphtide.files.rows import Rows
from graphtide_schemas.kinds import Kind


class EventFile:
    """An EventSource. A label comes after the events that share its time.

    `times` and `kinds` describe each row. `file_rows` is its position among the file's rows of data, which
    aligns it with a truth file, or -1 for a label or a row of the history. `label_positions` gives, for each
    label in turn, its position in the labels file. The first `history` rows only build state. `notes` say
    what was assumed or left out.
    """

    def __init__(
        self,
        events: Rows,
        labels: Rows | None,
        ontology: Ontology,
        file_rows: np.ndarray,
        label_positions: np.ndarray,
        history: Rows | None = None,
        notes: Sequence[str] = (),
        resends: int = 0,
        label_delay: float = 0,
        lines: np.ndarray | None = None,
    ) -> None:
        self.label_delay = label_delay
        # The line of the file, or the row of the frame, of each event after the history. From 1.
        self.lines = (file_rows + 1 if lines is None else lines)[events.kinds != Kind.LABEL]
        self.file_length = len(file_rows) + resends  # its rows of data, with those that were left out
        self.ontology = ontology
        self.label_positions = label_positions
        self.notes = notes
        self.stream = events.stream
        self.times = events.times
        self.kinds = events.kinds
        self.file_rows = file_rows
        self._streams = [each for each in (history, events, labels) if each is not None]
        self._starts = np.cumsum([0, *map(len, self._streams)])
        self._order = np.empty(0, np.int64)
        if len(self._streams) > 1:
            times = np.concatenate([each.times for each in self._streams])
            self._order = np.argsort(times, kind="stable")
            self.times = times[self._order]
            self.kinds = np.concatenate([each.kinds for each in self._streams])[self._order]
            places = [file_rows if each is events else np.full(len(each), -1) for each in self._streams]
            self.file_rows = np.concatenate(places)[self._order]
        self.history = 0 if history is None else int(np.argmax(self.file_rows >= 0))

    def __len__(self) -> int:
        return len(self.times)

    def slice(self, offset: int = 0, length: int | None = None) -> pa.RecordBatch:
        end = len(self) if length is None else min(offset + length, len(self))
        return self.take(np.arange(offset, end))

    def take(self, rows: np.ndarray) -> pa.RecordBatch:
        if len(self._streams) == 1:
            return self.ontology.arranged(self._streams[0].take(rows))
        rows = self._order[rows]
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        parts = [
            stream.take(rows[owners == index] - self._starts[index])
            for index, stream in enumerate(self._streams)
        ]
        places = np.argsort(np.argsort(owners, kind="stable"), kind="stable")
        return self.ontology.arranged(pa.concat_batches(parts).take(places))

    def batches(self, size: int = 8192) -> Iterator[pa.RecordBatch]:
        """The rows after the history."""
        return self._batches(self.history, len(self), size)

    def history_batches(self, size: int = 8192) -> Iterator[pa.RecordBatch]:
        """For `Engine.replay`."""
        return self._batches(0, self.history, size)

    def _batches(self, first: int, end: int, size: int) -> Iterator[pa.RecordBatch]:
        # Nesting has a fixed cost, which small batches share.
        step = size * max(1, 8192 // size)
        for offset in range(first, end, step):
            block = self.slice(offset, min(step, end - offset))
            for start in range(0, len(block), size):
                yield block.slice(start, size)
