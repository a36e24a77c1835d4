"""What is remembered about each node and pair: decayed counters, attribute statistics and an embedding.

Every record has two versions: as it stands, and as it stood before its latest timestamp. Reading at
time t picks the one from strictly before t, so events that share a timestamp cannot foretell each other.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from graphtide.compiled.kernels import grown, inlined, inner
from graphtide.state.layout import STATE
from graphtide_schemas.kinds import MICROSECONDS

LATEST, EARLIER = 0, 1

# A counter is its count decayed at each of these time constants, then its total, then seconds since it fired.
DECAY_SECONDS = (10.0, 120.0, 3600.0, 86_400.0, 864_000.0, 8_640_000.0)
TOTAL, SINCE, COUNTER = 6, 7, 8
NEVER = 1e9

# Columns of a node's history: five counters, then plain values. INTRODUCED and ATTRACTED count first contacts
# made and received, and OWN node events and deletions. TURNS counts the timestamps at which it has sent.
SENT, RECEIVED, INTRODUCED, OWN, ATTRACTED = 0, 8, 16, 24, 32
DEGREE, ALIVE, DECLARED, TURNS, NODE_HISTORY = range(40, 45)
# Columns of a pair's history: one counter; whether a lasting edge joins the two; the source's turn at their
# last event; and their count decayed over its turns, which a change of pace leaves as it is.
DECAY_TURNS = (2.0, 8.0, 32.0, 128.0)
LIVE, LAST_TURN, BY_TURNS, PAIR_HISTORY = 8, 9, 10, 14
_TURNS_MASK = 2**23 - 1  # they wrap before float32 would stop counting

# Blocks of a node's attribute statistics; a pair has the first alone. Each holds latest, recent and mean.
OWN_MARKS, SENT_MARKS, RECEIVED_MARKS = 0, 1, 2
STATISTICS = 3


class Records(NamedTuple):
    times: np.ndarray  # [slots, 2]: the clock time of each version
    history: np.ndarray  # [slots, 2, columns], decayed to that time
    marks: np.ndarray  # [slots, 2, blocks, STATISTICS, tracked attribute columns]
    embedding: np.ndarray  # [slots, 2, STATE]: Z, then u
    row: np.ndarray  # [slots, 2]: where the embedding is on the tape of the walk in progress, else 0

    @classmethod
    def empty(cls, columns: int, blocks: int, tracked: int) -> "Records":
        return cls(
            np.zeros((0, 2), np.int64),
            np.zeros((0, 2, columns), np.float32),
            np.zeros((0, 2, blocks, STATISTICS, tracked), np.float32),
            np.zeros((0, 2, STATE), np.float32),
            np.zeros((0, 2), np.int32),
        )

    def grown(self, slots: int) -> "Records":
        return Records(*(grown(array, slots) for array in self))


@inlined
def version_before(records: Records, slot: int, time: int) -> int:
    return EARLIER if records.times[slot, LATEST] >= time else LATEST


# Both cut off early: what is left is far below one event, and denormal numbers are slow.
@inlined
def _decay(exponent: Any) -> Any:
    return math.exp(-exponent) if exponent < 16 else np.float32(0)


@inlined
def _decayed(count: Any, decay: Any) -> Any:
    return count * decay if count * decay > 1e-7 else np.float32(0)


@inlined
def read_counters(records: Records, slot: int, version: int, time: int, count: int, out: np.ndarray) -> None:
    """Write a record's first `count` counters, as they will stand at `time` if nothing happens, to `out`."""
    history = records.history[slot, version]
    elapsed = np.float32(max(time - records.times[slot, version], 0) / MICROSECONDS)
    for scale in range(len(DECAY_SECONDS)):
        decay = _decay(elapsed * np.float32(1 / DECAY_SECONDS[scale]))
        for first in range(0, count * COUNTER, COUNTER):
            out[first + scale] = _decayed(history[first + scale], decay)
    for first in range(0, count * COUNTER, COUNTER):
        out[first + TOTAL] = history[first + TOTAL]
        out[first + SINCE] = history[first + SINCE] + elapsed if history[first + TOTAL] else np.float32(NEVER)


@inner
def advance(records: Records, slot: int, time: int) -> None:
    """Bring a record to `time`, keeping what it was as the earlier version."""
    if records.times[slot, LATEST] == time:
        return
    history, marks = records.history[slot], records.marks[slot]
    for column in range(history.shape[1]):
        history[EARLIER, column] = history[LATEST, column]
    for block in range(marks.shape[1]):
        for statistic in range(STATISTICS):
            for column in range(marks.shape[3]):
                marks[EARLIER, block, statistic, column] = marks[LATEST, block, statistic, column]
    for column in range(STATE):
        records.embedding[slot, EARLIER, column] = records.embedding[slot, LATEST, column]
    records.row[slot, EARLIER] = records.row[slot, LATEST]
    records.times[slot, EARLIER] = records.times[slot, LATEST]
    read_counters(records, slot, EARLIER, time, history.shape[1] // COUNTER, history[LATEST])
    records.times[slot, LATEST] = time


@inlined
def fire(records: Records, slot: int, counter: int) -> None:
    for column in range(counter, counter + SINCE):
        records.history[slot, LATEST, column] += 1
    records.history[slot, LATEST, counter + SINCE] = 0


@inlined
def take_turn(node: np.ndarray) -> None:
    """Call before firing SENT, on the latest history of a node that has been advanced."""
    if node[SENT + SINCE] or not node[SENT + TOTAL]:
        node[TURNS] = (int(node[TURNS]) + 1) & _TURNS_MASK


@inlined
def read_turns(pair: np.ndarray, turn: float, out: np.ndarray) -> int:
    """Write a pair's counts as of its source's `turn` to `out`. Returns the turns since its last event."""
    passed = int(turn - pair[LAST_TURN]) & _TURNS_MASK
    for scale in range(len(DECAY_TURNS)):
        out[scale] = _decayed(pair[BY_TURNS + scale], _decay(np.float32(passed / DECAY_TURNS[scale])))
    return passed


@inlined
def note_turn(pair: np.ndarray, turn: float) -> None:
    if read_turns(pair, turn, pair[BY_TURNS:]) or not pair[BY_TURNS]:
        for column in range(BY_TURNS, PAIR_HISTORY):
            pair[column] += 1
    pair[LAST_TURN] = turn


@inlined
def note_marks(marks: np.ndarray, count: float, values: np.ndarray, present: np.ndarray) -> None:
    """Fold an item's `count`th event into one block of statistics. What it lacks is carried forward."""
    for column in range(marks.shape[1]):
        if present[column]:
            marks[0, column] = values[column]
            marks[1, column] += (values[column] - marks[1, column]) / min(count + 1, 4)
            marks[2, column] += (values[column] - marks[2, column]) / min(count + 1, 256)


@inner
def erase(records: Records, slot: int) -> None:
    """Blank the latest version of a record that has been advanced."""
    records.history[slot, LATEST] = 0
    records.marks[slot, LATEST] = 0
    records.embedding[slot, LATEST] = 0
    records.row[slot, LATEST] = 0
