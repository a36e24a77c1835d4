"""Drop what a producer sent again: a high-water mark for each stream and input partition."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.compiled.kernels import kernel
from graphtide_workers.inbox.messages import QUERY_LANE

STREAMS_KEPT = 100_000
_UNSEEN = -(2**63)


class Resends:
    """A shard sees a stream's rows in their partition's order, so every shard drops the same ones."""

    def __init__(self, marks: dict[str, int] | None = None) -> None:
        self.marks = marks or {}  # the longest unused first

    def drop(self, router: int, rows: pa.RecordBatch) -> pa.RecordBatch:
        if rows["stream"].null_count == len(rows):
            return rows
        numbered = np.flatnonzero(pc.and_(rows["stream"].is_valid(), rows["sequence"].is_valid()))
        streams = pc.dictionary_encode(rows["stream"].take(numbered))
        codes = streams.indices.to_numpy().astype(np.int64) * QUERY_LANE + rows["lane"].to_numpy()[numbered]
        groups = pc.dictionary_encode(codes)
        names = streams.dictionary.to_pylist()
        keys = [
            f"{router} {code % QUERY_LANE} {names[code // QUERY_LANE]}"
            for code in groups.dictionary.to_pylist()
        ]

        marks = np.array([self.marks.pop(key, _UNSEEN) for key in keys], np.int64)
        is_new = np.ones(len(rows), bool)
        _raise_marks(
            groups.indices.to_numpy(), rows["sequence"].take(numbered).to_numpy(), numbered, marks, is_new
        )
        self.marks.update(zip(keys, marks.tolist(), strict=True))
        while len(self.marks) > STREAMS_KEPT:
            del self.marks[next(iter(self.marks))]
        return rows if is_new.all() else rows.filter(is_new)


@kernel
def _raise_marks(groups: Any, sequences: Any, rows: Any, marks: Any, is_new: Any) -> None:
    for index, row in enumerate(rows):
        is_new[row] = sequences[index] > marks[groups[index]]
        marks[groups[index]] = max(marks[groups[index]], sequences[index])
