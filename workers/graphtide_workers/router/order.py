"""Put a router's lanes into one order.

Each lane keeps its own, so that one offset says how far it has passed. Of the lanes' first rows, the one that
is due first goes next, and a row that names a predecessor waits for it. A lane that is empty holds the others
back only if it has a backlog.

Events overtake the queries that are over their share. A query with a time that is still to come keeps its
place instead, if events have earned it that: each earns it for one query.
"""

import time
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.compiled.kernels import kernel
from graphtide.state.ownership import digests
from graphtide_workers.inbox.lanes import FIRST_SOURCE_LANE
from graphtide_workers.inbox.messages import EARLIEST, QUERY_LANE, joined
from graphtide_workers.router.lane import Lane

PATIENCE_SECONDS = 5.0  # for a predecessor, after the last sign of its stream: its producer may have died
_STALE_SECONDS = 2.0
_STREAMS_KEPT = 10_000
_STREAMS_NOTED = 32
_MOST_PLACES = 64
_QUERIES = slice(QUERY_LANE, FIRST_SOURCE_LANE)
_SOURCES = slice(FIRST_SOURCE_LANE, None)
_PLACES = np.dtype([("earned", np.int64), ("last_event_due", np.int64)])


class _Rows(NamedTuple):
    due: np.ndarray
    tie: np.ndarray
    stream: np.ndarray  # an index into _Streams; -1 for none
    sequence: np.ndarray
    after_stream: np.ndarray
    after_sequence: np.ndarray
    arrived: np.ndarray
    has_time: np.ndarray


class _Lanes(NamedTuple):
    cursors: np.ndarray  # each lane's next row
    ends: np.ndarray
    holds: np.ndarray  # whether the others must stop when it runs out


class _Streams(NamedTuple):
    passed: np.ndarray  # the highest sequence so far
    seen: np.ndarray  # when the latest of those rows arrived


class Order:
    def __init__(self, noted: list[list[int]]) -> None:
        # By a digest of the stream, the most recent last. A collision can only end a wait early.
        self._streams = {digest: (passed, 0.0) for digest, passed in noted}
        self._places = np.array([(_MOST_PLACES, EARLIEST)], _PLACES)

    def noted(self) -> list[list[int]]:
        """The latest streams' progress, so that the next owner does not wait for what has passed."""
        latest = zip(range(_STREAMS_NOTED), reversed(self._streams.items()), strict=False)
        return [[digest, passed] for _, (digest, (passed, _)) in latest][::-1]

    def keeps_place(self, queries: Lane) -> bool:
        """Whether later events have to wait for the first of these queries."""
        return bool(_keeps_place(self._places, queries.rows["has_time"][0].as_py(), queries.queue.due[0]))

    def next_rows(self, lanes: list[Lane], limit: int, queries: int = 0) -> pa.RecordBatch:
        """Up to `limit` rows that may pass now, of which `queries` may be queries, with the column `due`.

        The caller advances the lanes.
        """
        lengths = np.array([min(lane.settled, limit + 1) for lane in lanes])
        lengths[_QUERIES] = np.minimum(lengths[_QUERIES], queries + 1)
        if lengths[_SOURCES].sum() > 2 * limit:
            lengths[_SOURCES] = _within_reach(lanes[_SOURCES], lengths[_SOURCES], limit)
        heads = [lane.rows.slice(0, length) for lane, length in zip(lanes, lengths, strict=True)]
        waiting = joined(heads)
        due = np.concatenate([lane.queue.due[: len(head)] for lane, head in zip(lanes, heads, strict=True)])
        ends = np.cumsum(lengths)
        rows, names = _as_arrays(waiting, due)
        known = [self._streams.pop(name, (-1, 0.0)) for name in names]
        streams = _Streams(np.array([each[0] for each in known], int), np.array([each[1] for each in known]))

        heard = min((lane.heard for lane in lanes if not len(lane.rows)), default=time.time())
        holds = np.array([lane.has_backlog or lane.heard < time.time() - _STALE_SECONDS for lane in lanes])
        order = np.empty(limit, np.int64)
        cursors = _Lanes(ends - lengths, ends, holds)
        order = order[
            : _merge(rows, streams, cursors, self._places, queries, heard - PATIENCE_SECONDS, order)
        ]

        self._streams.update(zip(names, zip(*(each.tolist() for each in streams), strict=True), strict=True))
        while len(self._streams) > _STREAMS_KEPT:
            del self._streams[next(iter(self._streams))]
        in_place = np.array_equal(order, np.arange(len(order)))
        chosen = waiting.slice(0, len(order)) if in_place else waiting.take(order)
        return chosen.append_column("due", pa.array(rows.due[order]))


def _within_reach(sources: list[Lane], lengths: np.ndarray, limit: int) -> np.ndarray:
    """How many of each one's rows could be among the next `limit`, and one more. None has a predecessor."""
    dues = [lane.queue.due[:length] for lane, length in zip(sources, lengths, strict=True)]
    last = np.partition(np.concatenate(dues), limit)[limit]
    return np.minimum(lengths, [np.searchsorted(due, last, "right") + 1 for due in dues])


def _as_arrays(waiting: pa.RecordBatch, due: np.ndarray) -> tuple[_Rows, list[int]]:
    named = pc.dictionary_encode(pa.concat_arrays([waiting["stream"], waiting["after_stream"]]))
    stream, after_stream = np.split(_filled(named.indices), 2)
    sequence = _filled(waiting["sequence"])
    tie = np.where(waiting["lane"].to_numpy() == QUERY_LANE, EARLIEST, sequence)
    after = (after_stream, _filled(waiting["after_sequence"]))
    has_time = waiting["has_time"].fill_null(False).to_numpy(zero_copy_only=False)
    rows = _Rows(due, tie, stream, sequence, *after, waiting["arrived"].to_numpy().copy(), has_time)
    return rows, digests(named.dictionary.to_pylist()).tolist()


def _filled(integers: pa.Array) -> np.ndarray:
    return np.array(integers.fill_null(-1) if integers.null_count else integers, np.int64)


@kernel
def _merge(rows: Any, streams: Any, lanes: Any, places: Any, queries: int, overdue: float, order: Any) -> int:
    """Fills `order` with the rows that pass, and returns how many do."""
    cursors, ends, holds = lanes
    count = 0
    while count < len(order):
        for lane in range(len(ends)):
            if holds[lane] and cursors[lane] == ends[lane]:
                return count
        lane = _first_due(rows, streams, cursors, ends, overdue, False)
        if lane < 0:
            lane = _first_due(rows, streams, cursors, ends, overdue, True)
        if lane < 0:
            return count
        row = cursors[lane]
        if lane != QUERY_LANE:
            places[0].earned = min(places[0].earned + 1, _MOST_PLACES)
            places[0].last_event_due = rows.due[row]
        elif queries:
            queries -= 1
            places[0].earned = max(places[0].earned - 1, 0)
        elif _keeps_place(places, rows.has_time[row], rows.due[row]):
            return count
        else:
            ends[lane] = row
            holds[lane] = False
            continue
        order[count] = row
        count += 1
        cursors[lane] += 1
        stream = rows.stream[row]
        if stream >= 0:
            streams.passed[stream] = max(streams.passed[stream], rows.sequence[row])
            streams.seen[stream] = rows.arrived[row]
    return count


@kernel
def _keeps_place(places: Any, has_time: bool, due: int) -> bool:
    return has_time and places[0].earned > 0 and due > places[0].last_event_due


@kernel
def _first_due(rows: Any, streams: Any, cursors: Any, ends: Any, overdue: float, last_resort: bool) -> int:
    """The lane whose first row goes next, or -1. As a last resort, a row stops waiting if that is in vain."""
    best = -1
    for lane in range(len(ends)):
        row = cursors[lane]
        if row == ends[lane]:
            continue
        after = rows.after_stream[row]
        waits = after >= 0 and streams.passed[after] < rows.after_sequence[row]
        if waits and not (last_resort and _waits_in_vain(rows, streams, cursors, ends, overdue, lane)):
            continue
        first = cursors[max(best, 0)]
        if best < 0 or (rows.due[row], rows.tie[row]) < (rows.due[first], rows.tie[first]):
            best = lane
    return best


@kernel
def _waits_in_vain(rows: Any, streams: Any, cursors: Any, ends: Any, overdue: float, lane: int) -> bool:
    """Its predecessor is lost, or lanes wait on each other in a ring, as when producers' batches cross."""
    row = cursors[lane]
    awaited = _lane_of_predecessor(rows, cursors, ends, row)
    if awaited < 0:
        return max(rows.arrived[row], streams.seen[rows.after_stream[row]]) < overdue
    for _ in range(len(ends)):
        if awaited >= 0 and awaited != lane:
            awaited = _lane_of_predecessor(rows, cursors, ends, cursors[awaited])
    return awaited == lane


@kernel
def _lane_of_predecessor(rows: Any, cursors: Any, ends: Any, row: int) -> int:
    for lane in range(len(ends)):
        for other in range(cursors[lane], ends[lane]):
            if (
                rows.stream[other] == rows.after_stream[row]
                and rows.sequence[other] == rows.after_sequence[row]
            ):
                return lane
    return -1
