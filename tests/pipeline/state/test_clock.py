import numpy as np
import pytest

from graphtide.state.clock import FUTURE, LATE, Clock, in_order

SECOND, YEAR = 10**6, 365 * 86_400


def place(seconds):
    times, flags, _ = Clock.start(SECOND).place(np.array(seconds) * SECOND)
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


def steady(gap, count, random):
    return np.round((YEAR + random.exponential(gap, count).cumsum()) * SECOND).astype(np.int64)


def wrong_by(random, count):
    """From a minute to a century, either way."""
    seconds = np.exp(random.uniform(np.log(60), np.log(100 * YEAR), count)) * random.choice([-1, 1], count)
    return (seconds * SECOND).astype(np.int64)


@pytest.mark.parametrize("gap", [0.001, 0.05, 1, 60, 3600])
@pytest.mark.parametrize("burst", [1, 3, 20])
@pytest.mark.parametrize("error", [None, 60, 3300, -3300, 75 * YEAR])
def test_a_tenth_of_wrong_times_leaves_the_others_on_time(gap, burst, error):
    random = np.random.default_rng(burst)
    true = steady(gap, 30_000, random)
    # Any single event may be wrong. Long bursts in a row from one clock would be a majority.
    bursts = np.flatnonzero(random.random(len(true) // burst) < 0.1)
    bursts = bursts[(np.diff(bursts, prepend=-9) > 2) | (burst < 20)]
    errors = np.zeros((len(true) // burst, burst), np.int64)
    errors[bursts] = (wrong_by(random, len(bursts)) if error is None else error * SECOND + 0 * bursts)[
        :, None
    ]
    errors = np.append(np.zeros(600, np.int64), errors.ravel()[600:])
    placed, flags, _ = Clock.start(round(gap * SECOND)).place(true + errors)
    right = errors == 0
    assert np.mean(flags[right] == LATE) < 0.01 and np.mean(flags[right] == FUTURE) < 0.02
    # Time passes on the clock as it does for the majority.
    passed = np.diff(placed[right][::200]) / np.diff(true[right][::200])
    assert np.median(passed) == pytest.approx(1, abs=0.02)
    assert (placed[-1] - placed[0]) / (true[-1] - true[0]) < 1.1


@pytest.mark.parametrize("wrong_share", [0, 0.1])
def test_a_weekend_counts_on_a_busy_stream(wrong_share):
    random = np.random.default_rng(0)
    times = steady(0.05, 10_000, random)
    times[5000:] += 2 * 86_400 * SECOND
    is_wrong = (random.random(len(times)) < wrong_share) & (np.arange(len(times)) > 100)
    clock = Clock.start(SECOND // 20)
    placed, flags, _ = clock.place(times + is_wrong * wrong_by(random, len(times)))
    np.testing.assert_array_equal(placed[5100:][~is_wrong[5100:]], times[5100:][~is_wrong[5100:]])
    assert clock.counts() == {"late_events": (flags == LATE).sum(), "future_events": (flags == FUTURE).sum()}


def test_a_believed_wrong_step_is_soon_given_up():
    times = steady(5, 3000, np.random.default_rng(0))
    times[1000] += 3300 * SECOND
    placed, flags, _ = Clock.start(5 * SECOND).place(times)
    assert np.count_nonzero(flags) <= 3
    np.testing.assert_array_equal(np.diff(placed[1005:]), np.diff(times[1005:]))


def test_wrong_times_set_no_time_scale():
    random = np.random.default_rng(0)
    times = steady(0.05, 5000, random)
    assert in_order(times).all()
    is_wrong = random.random(len(times)) < 0.1
    is_wrong[[0, -1]] = False
    sound = in_order(times + is_wrong * wrong_by(random, len(times)))
    assert not sound[is_wrong].any() and sound.mean() > 0.88
