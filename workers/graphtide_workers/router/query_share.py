"""Queries go to the shards in rounds of a bounded cost, so that no number of them keeps an event waiting."""

import numpy as np

from graphtide_workers.control.progress import Progress

_ROUND_SECONDS = 0.25  # of the shards' time
_FIRST_ROUND = 4
_LARGEST_ROUND = 128


class QueryShare:
    """A round begins when the last has been answered. While queries wait, each may be twice the last."""

    def __init__(self, router: int, progress: Progress) -> None:
        self._router = router
        self._progress = progress
        self._size = _FIRST_ROUND
        self._left = _FIRST_ROUND
        self._is_in_demand = False
        self._sent = np.zeros(1, np.int64)  # to each shard, counting all rows up to the latest query
        self._spent_before = 0.0

    def allowance(self) -> int:
        """How many may be sent now. Ask only while some wait."""
        if self._left:
            return self._left
        if np.any(self._progress.applied_from(self._router) < self._sent):
            self._is_in_demand = True
            return 0
        # Other routers' queries count too, so that together they keep to the share.
        spent = self._progress.query_seconds()
        affordable = int(self._size * _ROUND_SECONDS / max(spent - self._spent_before, 1e-6))
        wanted = min(2 * self._size, _LARGEST_ROUND) if self._is_in_demand else _FIRST_ROUND
        self._size = self._left = max(1, min(wanted, affordable))
        self._spent_before = spent
        self._is_in_demand = False
        return self._left

    def add(self, queries: int, sent: np.ndarray, more_wait: bool) -> None:
        if queries:
            self._left -= queries
            self._sent = sent
            self._is_in_demand |= more_wait
