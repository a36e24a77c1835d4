"""The past of a node or a pair: decayed counters, plain values, attribute statistics and an embedding.

Every record has two versions: as it stands, and as it stood before its latest timestamp. Reading at
time t picks the one from strictly before t, so events that share a timestamp cannot foretell each other.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from graphtide.compiled.kernels import inlined, inner
from graphtide.compiled.simd import LANES
from graphtide_schemas.kinds import MICROSECONDS

LATEST = 0
EARLIER = 1

# Constants, so that the cell's loops compile to straight vector code.
EMBEDDING = LANES  # the width of Z, Eq. 5
MEMORY = 8  # the width of u, Eq. 7
STATE = EMBEDDING + MEMORY

# A counter is its count decayed at each of these time constants, then its total, then seconds since it fired.
DECAY_SECONDS = (10.0, 120.0, 3600.0, 86_400.0, 864_000.0, 8_640_000.0)
COUNTER_PARTS = (*(f"{seconds:.0f}s" for seconds in DECAY_SECONDS), "total", "since")
TOTAL = COUNTER_PARTS.index("total")
SINCE = COUNTER_PARTS.index("since")
COUNTER = len(COUNTER_PARTS)
NEVER = 1e9

STATISTIC_NAMES = ("latest", "recent", "mean")  # of each attribute
STATISTICS = len(STATISTIC_NAMES)
_LAST, _RECENT, _MEAN = range(STATISTICS)
_RECENT_EVENTS = 4
_MEAN_EVENTS = 256


def counter_fields(name: str) -> tuple[str, ...]:
    return tuple(f"{name}.{part}" for part in COUNTER_PARTS)


@dataclass(frozen=True)
class Fields:
    """The named numbers in a record's history. Models read the counters and the values."""

    counters: tuple[str, ...]
    values: tuple[str, ...]
    hidden: tuple[str, ...]

    @cached_property
    def readable(self) -> tuple[str, ...]:
        return (*(field for name in self.counters for field in counter_fields(name)), *self.values)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return (*self.readable, *self.hidden)

    def __getitem__(self, name: str) -> int:
        """Where a value is, or where a counter starts."""
        return COUNTER * self.counters.index(name) if name in self.counters else self.names.index(name)


class Records(NamedTuple):
    times: np.ndarray  # [rows, version]: the clock time of each version
    history: np.ndarray  # [rows, version, Fields.names], decayed to that time
    marks: np.ndarray  # [rows, version, blocks, STATISTICS, tracked attribute columns]
    embedding: np.ndarray  # [rows, version, STATE]: Z, then u
    row: np.ndarray  # [rows, version]: where the embedding is in the log of the walk in progress, else 0
    unsaved: np.ndarray
    counters: int  # how many start each history


@inlined
def version_before(records: Records, slot: int, time: int) -> int:
    return EARLIER if records.times[slot, LATEST] >= time else LATEST


@inlined
def value_before(records: Records, slot: int, time: int, field: int) -> float:
    return records.history[slot, version_before(records, slot, time), field]


# Both cut off early: what is left is far below one event, and denormal numbers are slow.
@inlined
def decay(exponent: Any) -> Any:
    return math.exp(-exponent) if exponent < 16 else np.float32(0)


@inlined
def decayed(count: Any, share: Any) -> Any:
    return count * share if count * share > 1e-7 else np.float32(0)


@inlined
def read_counters(records: Records, slot: int, version: int, time: int, count: int, out: np.ndarray) -> None:
    """Writes a record's first `count` counters, as they will stand at `time` if nothing happens, to `out`."""
    history = records.history[slot, version]
    elapsed = np.float32(max(time - records.times[slot, version], 0) / MICROSECONDS)
    for scale in range(len(DECAY_SECONDS)):
        share = decay(elapsed * np.float32(1 / DECAY_SECONDS[scale]))
        for first in range(0, count * COUNTER, COUNTER):
            out[first + scale] = decayed(history[first + scale], share)
    for first in range(0, count * COUNTER, COUNTER):
        out[first + TOTAL] = history[first + TOTAL]
        out[first + SINCE] = history[first + SINCE] + elapsed if history[first + TOTAL] else np.float32(NEVER)


@inner
def advance(records: Records, slot: int, time: int) -> None:
    """Brings a record to `time`, keeping what it was as the earlier version. Call it before any change."""
    records.unsaved[slot] = True
    if records.times[slot, LATEST] == time:
        return
    history = records.history[slot]
    for field in range(history.shape[1]):
        history[EARLIER, field] = history[LATEST, field]
    marks = records.marks[slot]
    for block in range(marks.shape[1]):
        for statistic in range(STATISTICS):
            for column in range(marks.shape[3]):
                marks[EARLIER, block, statistic, column] = marks[LATEST, block, statistic, column]
    for column in range(STATE):
        records.embedding[slot, EARLIER, column] = records.embedding[slot, LATEST, column]
    records.row[slot, EARLIER] = records.row[slot, LATEST]
    records.times[slot, EARLIER] = records.times[slot, LATEST]
    read_counters(records, slot, EARLIER, time, records.counters, history[LATEST])
    records.times[slot, LATEST] = time


@inlined
def fire(records: Records, slot: int, counter: int) -> None:
    for field in range(counter, counter + SINCE):
        records.history[slot, LATEST, field] += 1
    records.history[slot, LATEST, counter + SINCE] = 0


@inlined
def note_marks(marks: np.ndarray, count: float, values: np.ndarray, present: np.ndarray) -> None:
    """Folds an item's `count`th event into one block of statistics. What it lacks is carried forward."""
    for column in range(marks.shape[1]):
        if present[column]:
            value = values[column]
            marks[_LAST, column] = value
            marks[_RECENT, column] += (value - marks[_RECENT, column]) / min(count + 1, _RECENT_EVENTS)
            marks[_MEAN, column] += (value - marks[_MEAN, column]) / min(count + 1, _MEAN_EVENTS)


@inner
def blank(records: Records, slot: int) -> None:
    """Empties the latest version of a record that has been advanced."""
    records.history[slot, LATEST] = 0
    records.marks[slot, LATEST] = 0
    records.embedding[slot, LATEST] = 0
    records.row[slot, LATEST] = 0
