"""Back-pressure: how far a router is ahead of the slowest shard."""

from collections import deque

import numpy as np

from graphtide_workers.control.progress import Progress
from graphtide_workers.inbox.messages import EARLIEST


class Lead:
    """Counts the rows sent to each shard that it has not applied, in its log or its merge buffer."""

    def __init__(self, router: int, progress: Progress, limit: int, sent: list[int], latest_due: int) -> None:
        self.sent = np.array(sent)
        self._router = router
        self._progress = progress
        self._limit = limit
        self._applied = np.zeros_like(self.sent)
        # `sent` after a block and the time of its latest row, for each open block that no newer one outlasts.
        self._blocks = deque([(self.sent, latest_due)])

    def room(self) -> int:
        """How many rows may be sent now. None, rather than a few, so that blocks stay large."""
        if self._ahead() > self._limit // 2:
            self._applied = np.array(self._progress.applied_from(self._router))
            while self._blocks and np.all(self._blocks[0][0] <= self._applied):
                self._blocks.popleft()
        return self._limit - self._ahead() if self._ahead() <= self._limit // 2 else 0

    def add(self, counts: list[int], due: np.ndarray) -> None:
        if len(due):
            self.sent = self.sent + counts
            latest = int(due.max())
            while self._blocks and self._blocks[-1][1] <= latest:
                self._blocks.pop()
            self._blocks.append((self.sent, latest))

    @property
    def latest_due(self) -> int:
        """Of the rows that may not have been applied."""
        return self._blocks[0][1] if self._blocks else EARLIEST

    def _ahead(self) -> int:
        return int((self.sent - self._applied).max())
