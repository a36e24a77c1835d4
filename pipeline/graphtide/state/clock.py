"""The stream's clock. It never turns back, and the majority of events decide where it stands.

An ordinary step is believed at once. A leap is a step far beyond the stream's habits: its events are held at
the clock's time until they outvote those that agree with the clock. Once a stream has shown wrong times,
smaller steps count as leaps too. If the clock believed a time that the majority then contradicts, it carries
on from theirs, with a skew between its time and theirs.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from graphtide.compiled.kernels import inlined, inner, kernel
from graphtide.tables.columns import Column
from graphtide_schemas.kinds import MICROSECONDS

LATE = 1
FUTURE = 2
BEFORE_ALL = -(2**60)

FIELDS = (
    "now",
    "skew",  # clock time less event time
    "usual_gap",  # between timestamps
    "longest_gap",  # that has lately been believed
    "steps",  # ordinary ones, ever
    "events",
    "strays",  # events in a row that were far from the clock, during which time has passed unseen
    "candidate",  # the time of the latest event that voted for a leap
    "votes_ahead",  # such events, less those that have since agreed with the clock or named another time
    "peak_ahead",  # the most that those votes have reached
    "least_ahead",  # the shortest of their leaps
    "wrong_step",  # the shortest step that has lately proved wrong, or 0
    "wrong_votes",  # the most votes that a wrong leap has lately had
    "wrong_at",  # the number of the event that last proved one wrong
    "votes_behind",
    "support",  # events that have agreed with the clock since it last leapt
    "pause_from",  # the clock's time before its latest long step
    "pause_support",  # events that have agreed with it since
    "disorder",  # a decayed count of events that were behind the clock, yet in order with the majority
    "late",
    "future",
)
(
    NOW,
    SKEW,
    USUAL_GAP,
    _LONGEST_GAP,
    _STEPS,
    _EVENTS,
    _STRAYS,
    _CANDIDATE,
    _VOTES_AHEAD,
    _PEAK_AHEAD,
    _LEAST_AHEAD,
    _WRONG_STEP,
    _WRONG_VOTES,
    _WRONG_AT,
    _VOTES_BEHIND,
    _SUPPORT,
    _PAUSE_FROM,
    _PAUSE_SUPPORT,
    _DISORDER,
    _LATE_EVENTS,
    _FUTURE_EVENTS,
) = range(len(FIELDS))

_JURY = 7  # the latest events, whose median time is the majority's
COLUMNS = (Column("clock", "int64", (FIELDS,)), Column("latest_times", "int64", (_JURY,)))

_HOUR = 3600 * MICROSECONDS
_YEAR = 365 * 24 * _HOUR
_LEAST_LONG_STEP = 30 * MICROSECONDS
_GAPS_IN_A_LONG_STEP = 8
_GAPS_IN_A_LEAP = 1000
# The lead in votes that a leap needs. The less likely it is, the more harm a wrong one would do.
_LEAST_VOTES = 3
_VOTES_FOR_A_LONG_STEP = 8
_VOTES_FOR_A_LEAP = 32
_VOTES_FOR_YEARS = 1024
_MOST_STRAYS = 512
_WARY_EVENTS = 65_536  # for how long a wrong time is remembered
_NEIGHBOURS = 63
_ONE_DISORDER = 4096  # which also sets how slowly it decays
_MUCH_DISORDER = 8 * _ONE_DISORDER


class Placed(NamedTuple):
    times: np.ndarray  # on the clock
    flags: np.ndarray  # LATE, FUTURE or 0
    believed: np.ndarray  # the same moments, as a producer with a right clock would state them


class Clock(NamedTuple):
    """Maps event times to clock times, which differ only after a late or wrong timestamp."""

    values: np.ndarray  # [FIELDS]
    latest_times: np.ndarray  # [_JURY], as stated: a circular buffer

    @classmethod
    def start(cls, usual_gap: int) -> "Clock":
        """`usual_gap` stands until the stream has shown its own."""
        clock = cls(*(column.blank(1)[0] for column in COLUMNS))
        clock.values[NOW] = BEFORE_ALL
        clock.values[USUAL_GAP] = usual_gap
        return clock

    @property
    def now(self) -> int:
        return int(self.values[NOW])

    @property
    def skew(self) -> int:
        """Clock time less event time."""
        return int(self.values[SKEW])

    def counts(self) -> dict[str, int]:
        return {
            "late_events": int(self.values[_LATE_EVENTS]),
            "future_events": int(self.values[_FUTURE_EVENTS]),
        }

    def within_reach(self, times: np.ndarray) -> np.ndarray:
        """Another shard's event times on this clock, at most a leap ahead. The clock does not move."""
        if self.now == BEFORE_ALL:
            return times
        return np.minimum(times + self.skew, self.now + _greatest_step(self.values))

    def place(self, times: np.ndarray, timed: np.ndarray | None = None) -> Placed:
        """Advances over `times`. Rows not marked in `timed` have no say, as labels may bear any time."""
        placed = Placed(
            np.array(times, np.int64), np.zeros(len(times), np.uint8), np.empty(len(times), np.int64)
        )
        _place(self, np.ones(len(times), bool) if timed is None else timed, placed)
        return placed


def in_order(times: np.ndarray) -> np.ndarray:
    """Marks the times of a stream that lie among their neighbours', so that wrong ones set no time scale."""
    typical = median_filter(times.astype(np.float64), _NEIGHBOURS, mode="nearest")
    padded = np.pad(typical, _NEIGHBOURS, constant_values=(-np.inf, np.inf))
    low = padded[: len(times)]
    high = padded[2 * _NEIGHBOURS :]
    # At the ends there is nothing beyond, but times in order are their own medians.
    sound = np.where(np.isinf(low), times >= typical, times >= low) & np.where(
        np.isinf(high), times <= typical, times <= high
    )
    return sound if sound.any() else ~sound


@kernel
def _place(clock: Clock, timed: np.ndarray, placed: Placed) -> None:
    for row in range(len(timed)):
        if timed[row]:
            placed.flags[row] = _hear(clock, placed.times[row])
            clock.values[_LATE_EVENTS] += placed.flags[row] == LATE
            clock.values[_FUTURE_EVENTS] += placed.flags[row] == FUTURE
        placed.times[row] = clock.values[NOW]
        placed.believed[row] = clock.values[NOW] - clock.values[SKEW]


@inlined
def _hear(clock: Clock, stated: int) -> int:
    """Takes one event's time into account, and returns its flag."""
    values = clock.values
    if values[NOW] == BEFORE_ALL:
        values[NOW] = stated
        values[_PAUSE_FROM] = BEFORE_ALL
    clock.latest_times[values[_EVENTS] % _JURY] = stated
    values[_EVENTS] += 1
    if values[_EVENTS] > values[_WRONG_AT] + _WARY_EVENTS:
        values[_WRONG_STEP] = 0
        values[_WRONG_VOTES] = 0

    step = stated + values[SKEW] - values[NOW]
    if step > _leap(values):
        _vote_ahead(clock, step)
    elif step < -_long_step(values):
        _vote_behind(clock)
    else:
        _agree(values)

    step = stated + values[SKEW] - values[NOW]
    values[_DISORDER] -= values[_DISORDER] // _ONE_DISORDER
    if step > _leap(values):
        return FUTURE
    if step < 0:
        return LATE if step < -_long_step(values) or _is_late(clock, stated) else 0
    if step:
        values[_STEPS] += 1
        values[USUAL_GAP] += (step // (1 + values[_STRAYS]) - values[USUAL_GAP]) // 256
        _advance(values, step)
    return 0


@kernel
def _greatest_step(values: np.ndarray) -> int:
    """The longest step that is ever believed at once."""
    return max(_HOUR, _GAPS_IN_A_LEAP * min(values[USUAL_GAP], 2**50))


@inlined
def _long_step(values: np.ndarray) -> int:
    """A step up to this long is always believed: were it wrong, the stream would soon catch up."""
    return max(_LEAST_LONG_STEP, _GAPS_IN_A_LONG_STEP * min(values[USUAL_GAP], 2**50))


@inlined
def _habitual_step(values: np.ndarray) -> int:
    """The longest step that fits the stream's habits."""
    habit = max(_GAPS_IN_A_LEAP * min(values[USUAL_GAP], 2**50), 4 * values[_LONGEST_GAP])
    return min(habit, _greatest_step(values))


@inlined
def _leap(values: np.ndarray) -> int:
    """The longest step that is believed at once, as things stand."""
    leap = _habitual_step(values)
    if values[_WRONG_STEP]:
        leap = min(leap, values[_WRONG_STEP] // 16)
    unseen = min(values[_STRAYS], _MOST_STRAYS) * min(values[USUAL_GAP], 2**50) * 3 // 2
    return max(leap, _long_step(values) + unseen)


@inner
def _majority_time(clock: Clock, jury: int) -> int:
    """The median of the latest `jury` stated times."""
    heard = clock.values[_EVENTS]
    jury = min(jury, _JURY, heard)
    median = -BEFORE_ALL
    for candidate in range(heard - jury, heard):
        time = clock.latest_times[candidate % _JURY]
        not_later = 0
        for other in range(heard - jury, heard):
            not_later += clock.latest_times[other % _JURY] <= time
        if 2 * not_later > jury:
            median = min(median, time)
    return median


@inlined
def _advance(values: np.ndarray, step: int) -> None:
    if step > _long_step(values):
        values[_PAUSE_FROM] = values[NOW]
        values[_PAUSE_SUPPORT] = 1
    values[NOW] += step
    values[_STRAYS] = 0
    values[_LONGEST_GAP] = max(min(step, _HOUR), values[_LONGEST_GAP] - values[_LONGEST_GAP] // 1024)


@inlined
def _agree(values: np.ndarray) -> None:
    values[_SUPPORT] += 1
    values[_PAUSE_SUPPORT] += 1
    values[_VOTES_BEHIND] = max(values[_VOTES_BEHIND] - 1, 0)
    if values[_VOTES_AHEAD] == 1:
        _prove_wrong(values, values[_LEAST_AHEAD], values[_PEAK_AHEAD])
    values[_VOTES_AHEAD] = max(values[_VOTES_AHEAD] - 1, 0)


@inner
def _prove_wrong(values: np.ndarray, step: int, votes: int) -> None:
    values[_WRONG_STEP] = min(values[_WRONG_STEP] or step, step)
    values[_WRONG_VOTES] = max(values[_WRONG_VOTES], votes)
    values[_WRONG_AT] = values[_EVENTS]


@inner
def _vote_ahead(clock: Clock, step: int) -> None:
    values = clock.values
    values[_STRAYS] += 1
    is_first = not values[_VOTES_AHEAD]
    proposed = values[_CANDIDATE] - values[NOW]
    if not is_first and not proposed // 2 <= step <= 2 * proposed:
        values[_VOTES_AHEAD] -= 1
        return
    values[_CANDIDATE] = values[NOW] + step
    values[_VOTES_AHEAD] += 1
    values[_PEAK_AHEAD] = 1 if is_first else max(values[_PEAK_AHEAD], values[_VOTES_AHEAD])
    values[_LEAST_AHEAD] = step if is_first else min(values[_LEAST_AHEAD], step)

    leap = _majority_time(clock, values[_VOTES_AHEAD]) + values[SKEW] - values[NOW]
    if leap <= _leap(values) or values[_VOTES_AHEAD] < _votes_needed(values, leap):
        return
    if 0 < values[SKEW] <= leap:
        # The stream is back where the clock had once gone before it, so that stretch is not passed twice.
        leap -= values[SKEW]
        values[SKEW] = 0
    if leap > _greatest_step(values):
        values[USUAL_GAP] += _greatest_step(values) // _GAPS_IN_A_LEAP
    _advance(values, leap)
    values[_SUPPORT] = values[_PAUSE_SUPPORT] = values[_VOTES_AHEAD]
    values[_VOTES_AHEAD] = 0


@inlined
def _votes_needed(values: np.ndarray, leap: int) -> int:
    votes = _VOTES_FOR_A_LEAP if leap > _habitual_step(values) else _VOTES_FOR_A_LONG_STEP
    if leap > _YEAR:
        votes = _VOTES_FOR_YEARS
    # A young clock has no habits to defend.
    return max(min(votes, values[_STEPS]), _LEAST_VOTES, 2 * values[_WRONG_VOTES])


@inner
def _vote_behind(clock: Clock) -> None:
    """Events from within the latest pause need only outnumber those since. Older ones are a backfill."""
    values = clock.values
    values[_STRAYS] += 1
    values[_VOTES_BEHIND] += 1
    if values[_VOTES_BEHIND] < _LEAST_VOTES:
        return
    time = _majority_time(clock, values[_VOTES_BEHIND]) + values[SKEW]
    denies_pause = time >= values[_PAUSE_FROM] - _long_step(values)
    support = values[_PAUSE_SUPPORT] if denies_pause else values[_SUPPORT]
    excess = values[NOW] - time
    if values[_VOTES_BEHIND] > support and excess > _long_step(values):
        _prove_wrong(values, excess, min(support, _VOTES_FOR_YEARS))
        values[SKEW] += excess
        values[_PAUSE_FROM] = values[NOW]
        values[_PAUSE_SUPPORT] = values[_SUPPORT] = max(values[_SUPPORT], values[_VOTES_BEHIND])
        values[_VOTES_BEHIND] = 0


@inner
def _is_late(clock: Clock, stated: int) -> bool:
    """For an event behind the clock. If a few events often run ahead of the rest, the rest are not late."""
    if stated < _majority_time(clock, _JURY):
        return True
    clock.values[_DISORDER] += _ONE_DISORDER
    return clock.values[_DISORDER] < _MUCH_DISORDER
