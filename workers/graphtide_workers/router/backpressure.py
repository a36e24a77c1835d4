"""Back-pressure: how far a router is ahead of the slowest shard."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from graphtide_workers.control.progress import Progress
from graphtide_workers.inbox.messages import EARLIEST

_BYTES_AHEAD = 64 << 20


class _Block(NamedTuple):
    sent: np.ndarray  # to each shard, up to and with this block
    measure: int


class Backpressure:
    """Counts the rows sent to each shard that it has not applied, in its log or its merge buffer."""

    def __init__(self, router: int, progress: Progress, limit: int, note: dict[str, Any]) -> None:
        self.sent = np.array(note["sent"])
        self._router = router
        self._progress = progress
        self._limit = limit
        self._applied = np.zeros_like(self.sent)
        # Of the blocks that may not have been applied: the latest due time of each that no newer one
        # outlasts, and the bytes of each.
        self._latest = deque([_Block(self.sent, note.get("due", EARLIEST))])
        self._sizes = deque([_Block(self.sent, note.get("bytes", 0))])
        self._bytes = self._sizes[0].measure

    def note(self) -> dict[str, Any]:
        return {"sent": self.sent.tolist(), "due": self.latest_due, "bytes": self._bytes}

    def room(self) -> int:
        """How many rows may be sent now. None, rather than a few, so that blocks stay large."""
        if self._is_far_ahead():
            self._applied = np.array(self._progress.applied_from(self._router))
            self._drop_applied(self._latest)
            self._bytes -= sum(block.measure for block in self._drop_applied(self._sizes))
        return 0 if self._is_far_ahead() else self._limit - self._rows_ahead()

    def add(self, counts: list[int], rows: pa.RecordBatch) -> None:
        if len(rows):
            self.sent = self.sent + counts
            latest = int(rows["due"].to_numpy().max())
            while self._latest and self._latest[-1].measure <= latest:
                self._latest.pop()
            self._latest.append(_Block(self.sent, latest))
            self._sizes.append(_Block(self.sent, rows.nbytes))
            self._bytes += self._sizes[-1].measure

    @property
    def latest_due(self) -> int:
        """Of the rows that may not have been applied."""
        return self._latest[0].measure if self._latest else EARLIEST

    def _drop_applied(self, blocks: deque[_Block]) -> list[_Block]:
        dropped = []
        while blocks and np.all(blocks[0].sent <= self._applied):
            dropped.append(blocks.popleft())
        return dropped

    def _is_far_ahead(self) -> bool:
        return self._rows_ahead() > self._limit // 2 or self._bytes > _BYTES_AHEAD

    def _rows_ahead(self) -> int:
        return int((self.sent - self._applied).max())
