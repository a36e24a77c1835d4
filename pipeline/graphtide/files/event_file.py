"""A file's events and labels as one source, in time order."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from graphtide.config.ontology import Ontology
from graphtide.files.rows import Rows


class EventFile:
    """An EventSource. A label comes after the events that share its time.

    `times` and `kinds` describe each row. `file_rows` is its position among the file's rows of data, which
    aligns it with a truth file, or -1 for a row of the labels file. `label_positions` gives, for each of
    those in turn, its position in the labels file.
    """

    def __init__(
        self,
        events: Rows,
        labels: Rows | None,
        ontology: Ontology,
        file_rows: np.ndarray,
        label_positions: np.ndarray,
    ) -> None:
        self.ontology, self.label_positions = ontology, label_positions
        self.stream = events.stream
        self.times, self.kinds, self.file_rows = events.times, events.kinds, file_rows
        self._events, self._labels = events, labels
        self._order = np.empty(0, np.int64)
        if labels is not None:
            times = np.concatenate([events.times, labels.times])
            self._order = np.argsort(times, kind="stable")
            self.times = times[self._order]
            self.kinds = np.concatenate([events.kinds, labels.kinds])[self._order]
            self.file_rows = np.concatenate([file_rows, np.full(len(labels), -1)])[self._order]

    def __len__(self) -> int:
        return len(self.times)

    def slice(self, offset: int = 0, length: int | None = None) -> pa.RecordBatch:
        end = len(self) if length is None else min(offset + length, len(self))
        return self.take(np.arange(offset, end))

    def take(self, rows: np.ndarray) -> pa.RecordBatch:
        if self._labels is None:
            return self.ontology.anchor_first(self._events.take(rows))
        rows = self._order[rows]
        is_label = rows >= len(self._events)
        parts = [self._events.take(rows[~is_label]), self._labels.take(rows[is_label] - len(self._events))]
        places = np.where(is_label, len(parts[0]) + np.cumsum(is_label), np.cumsum(~is_label)) - 1
        return self.ontology.anchor_first(pa.concat_batches(parts).take(places))

    def batches(self, size: int = 8192) -> Iterator[pa.RecordBatch]:
        # Nesting has a fixed cost, which small batches share.
        step = size * max(1, 8192 // size)
        for offset in range(0, len(self), step):
            block = self.slice(offset, step)
            for start in range(0, len(block), size):
                yield block.slice(start, size)
