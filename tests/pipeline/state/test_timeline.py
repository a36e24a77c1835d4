import numpy as np
import pytest

from graphtide.state.timeline import FUTURE, LATE, Timeline

SECOND, YEAR = 10**6, 365 * 86_400


def place(seconds):
    times, flags = Timeline.start(SECOND).place(np.array(seconds) * SECOND)
    return (times // SECOND).tolist(), flags.tolist()


def test_a_late_event_never_turns_the_clock_back():
    assert place([10, 20, 15, 21]) == ([10, 20, 20, 21], [0, 0, LATE, 0])


def test_one_far_future_timestamp_makes_no_other_event_late():
    assert place([10, 11, 50 * YEAR, 12, 13]) == ([10, 11, 11, 12, 13], [0, 0, FUTURE, 0, 0])


def test_a_real_pause_is_believed_once_three_events_agree():
    assert place([10, YEAR, YEAR + 1, YEAR + 2, YEAR + 3])[0] == [10, 10, 10, YEAR + 2, YEAR + 3]


@pytest.mark.parametrize("wrong", [[YEAR], [1, 2, *[YEAR] * 10]])
def test_the_clock_recovers_from_wrong_timestamps_that_it_believed(wrong):
    times, flags = place([*wrong, *range(10, 50)])
    assert flags[-25:] == [0] * 25
    assert np.diff(times[-25:]).tolist() == [1] * 24


def test_a_backfill_does_not_move_a_settled_clock():
    times, flags = place([*range(YEAR, YEAR + 100), *range(50), YEAR + 100])
    assert (times[-1], flags[-2:]) == (YEAR + 100, [LATE, 0])
