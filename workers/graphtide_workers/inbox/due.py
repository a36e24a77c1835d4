"""When a row is due in a merge by time. The majority decides, so a wrong clock holds no other row back."""

from typing import Any

import numpy as np
import pyarrow as pa

from graphtide.compiled.kernels import kernel
from graphtide_workers.inbox.messages import LATEST, QUERY_LANE, joined

JURY_ROWS = 4096  # a longer burst of wrong times is believed
_MOST_BYTES = 8 << 20


def by_majority(times: np.ndarray) -> np.ndarray:
    """Times that never fall. The most that are in order stay, and each other one takes the one before it."""
    if np.all(times[:-1] <= times[1:]):
        return times
    due = np.array(times, np.int64)
    _keep_longest_rise(due, np.empty(len(due), np.int64), np.empty(len(due), np.int64))
    return due


def merge_times(rows: pa.RecordBatch) -> np.ndarray:
    """For one router's rows. It could not judge its newest, so they are judged again by those that followed.

    Queries have no vote, and none is due after an event that follows it.
    """
    due = rows["due"].to_numpy()
    if np.all(due[:-1] <= due[1:]):
        return due
    is_event = rows["lane"].to_numpy() != QUERY_LANE
    events = np.full(len(due), LATEST)
    events[is_event] = by_majority(due[is_event])
    next_event = np.minimum.accumulate(events[::-1])[::-1]
    return np.maximum.accumulate(np.where(is_event, events, np.minimum(due, next_event)))


class DueQueue:
    """Rows that pass in their own order, and when each is due, as judged by the rows before and after it."""

    def __init__(self, schema: pa.Schema, before: int = JURY_ROWS, after: int = JURY_ROWS) -> None:
        self.rows = pa.RecordBatch.from_pylist([], schema)
        self.due = np.empty(0, np.int64)
        self._before = before
        self._after = after
        self._passed_times = np.empty(0, np.int64)
        self._bytes = 0

    @property
    def is_full(self) -> bool:
        return len(self.rows) > 3 * self._after or self._bytes > _MOST_BYTES

    def add(self, rows: pa.RecordBatch) -> None:
        self.rows = joined([self.rows, rows])
        self._bytes = self.rows.nbytes
        times = np.concatenate([self._passed_times, self.rows["time"].to_numpy()])
        self.due = by_majority(times)[len(self._passed_times) :]

    def settled(self, more_is_coming: bool) -> int:
        """How many of the first rows may pass. The others wait for the rows that will judge them."""
        if not more_is_coming:
            return len(self.rows)
        return max(len(self.rows) - self._after, (len(self.rows) + 1) // 2 if self.is_full else 0)

    def take(self, count: int) -> pa.RecordBatch:
        taken = self.rows.slice(0, count)
        if count:
            times = np.concatenate([self._passed_times, taken["time"].to_numpy()])
            self._passed_times = times[max(0, len(times) - self._before) :]
            self.rows = self.rows.slice(count)
            self.due = self.due[count:]
            self._bytes = self.rows.nbytes if len(self.rows) else 0
        return taken


@kernel
def _keep_longest_rise(times: Any, ends: Any, before: Any) -> None:
    """Patience sorting for the longest subsequence that never falls; every time outside it is overwritten.

    `ends[n]` is the row with the lowest time that ends a rise of n + 1 rows, and `before[row]` the row ahead
    of it in its rise.
    """
    longest = 0
    for row in range(len(times)):
        low = longest if longest and times[ends[longest - 1]] <= times[row] else 0
        high = longest
        while low < high:
            middle = (low + high) // 2
            if times[ends[middle]] <= times[row]:
                low = middle + 1
            else:
                high = middle
        ends[low] = row
        before[row] = ends[low - 1] if low else -1
        longest = max(longest, low + 1)

    kept = ends[longest - 1]
    for row in range(len(times) - 1, -1, -1):
        if row < kept and before[kept] >= 0:
            kept = before[kept]
        times[row] = times[kept]
