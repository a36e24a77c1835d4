"""The stream's clock: it never turns back, and a wrong timestamp cannot hold it in the future."""

from typing import NamedTuple

import numpy as np

from graphtide.compiled.kernels import kernel
from graphtide_schemas.kinds import MICROSECONDS

LATE, FUTURE = 1, 2
BEFORE_ALL = -(2**60)
_LEAST_LEAP = 3600 * MICROSECONDS
_GAPS_IN_A_LEAP = 1000
_CONFIRMATIONS = 3

_NOW, _SKEW, _USUAL_GAP, _SUPPORT, _AHEAD, _BEHIND = range(6)


class Timeline(NamedTuple):
    """Maps event times to clock times, which differ only after a late or wrong timestamp.

    A leap is a step of over an hour and over 1,000 usual gaps. The clock takes one when three events
    in a row agree on it. If more events in a row then fall a leap behind than have supported the
    clock since, it was wrong, and it carries on from their time.
    """

    values: np.ndarray

    @classmethod
    def start(cls, usual_gap: int) -> "Timeline":
        return cls(np.array([BEFORE_ALL, 0, usual_gap, 0, 0, 0], np.int64))

    @property
    def now(self) -> int:
        return int(self.values[_NOW])

    @property
    def skew(self) -> int:
        """Clock time less event time."""
        return int(self.values[_SKEW])

    def within_reach(self, times: np.ndarray) -> np.ndarray:
        """Another shard's event times on this clock, at most a leap ahead. The clock does not move."""
        return (
            times if self.now == BEFORE_ALL else np.minimum(times + self.skew, self.now + _leap(self.values))
        )

    def place(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Advance over `times`; returns the clock time and the LATE or FUTURE flag of each."""
        placed, flags = np.array(times, np.int64), np.zeros(len(times), np.uint8)
        _place(self.values, placed, flags)
        return placed, flags


@kernel
def _leap(clock: np.ndarray) -> int:
    return max(_LEAST_LEAP, _GAPS_IN_A_LEAP * min(clock[_USUAL_GAP], 2**50))


@kernel
def _place(clock: np.ndarray, times: np.ndarray, flags: np.ndarray) -> None:
    for event in range(len(times)):
        if clock[_NOW] == BEFORE_ALL:
            clock[_NOW] = times[event]
        step = times[event] + clock[_SKEW] - clock[_NOW]
        leap = _leap(clock)
        clock[_AHEAD] = clock[_AHEAD] + 1 if step > leap else 0
        clock[_BEHIND] = clock[_BEHIND] + 1 if step < -leap else 0
        if clock[_BEHIND] > clock[_SUPPORT]:
            clock[_SKEW] -= step
            clock[_SUPPORT], clock[_BEHIND] = clock[_BEHIND], 0
        elif clock[_AHEAD] >= _CONFIRMATIONS:
            clock[_NOW] += step
            clock[_SUPPORT], clock[_AHEAD] = clock[_AHEAD], 0
            clock[_USUAL_GAP] += leap // _GAPS_IN_A_LEAP
        elif step > leap:
            flags[event] = FUTURE
        elif step < 0:
            flags[event] = LATE
        else:
            clock[_NOW] += step
            clock[_SUPPORT] += 1
            if step:
                clock[_USUAL_GAP] += (step - clock[_USUAL_GAP]) // 256
        times[event] = clock[_NOW]
