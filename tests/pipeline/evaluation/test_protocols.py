"""Each protocol against figures worked out by hand, with stand-ins whose scores are known."""

from datetime import datetime
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from graphtide.evaluation import ranking, recommenders
from graphtide.evaluation.anomalies import measure_anomalies
from graphtide.evaluation.attributes import endpoint_history
from graphtide.evaluation.deletions import at_risk, edge_lives, windows
from graphtide.evaluation.lists import follow_ups
from graphtide.evaluation.results import area_under_curve, mean_of
from graphtide.evaluation.timeline import CannotEvaluate, Period, Timeline
from graphtide.evaluation.trials import Trials
from graphtide.evaluation.waits import measure_waits
from tests.support.streams import rows_as_events

DAY = 86_400


class Spy:
    """Scores each candidate by a table, and notes what it had been shown at each question."""

    def __init__(self, scores):
        self.scores, self.seen, self.asked = scores, [], []
        self.probe = SimpleNamespace(partner_scores=self.partner_scores)

    def replay(self, batch, alerts):
        self.seen += batch["time"].to_pylist()

    def partner_scores(self, events, candidates):
        self.asked.append((events, list(self.seen)))
        return np.array(
            [[self.scores(name) for name in candidates.field("id").to_pylist()]] * len(events), float
        )


def trials_of(rows, start, **options):
    return Trials(Timeline(rows_as_events(rows)), Period(start, len(rows)), **options)


def test_ranks_leave_out_the_source_and_its_other_true_targets_and_share_ties():
    earlier = [("x", name, 1) for name in "abcde"]
    trials = trials_of([*earlier, ("a", "c", 2), ("a", "b", 2), ("a", "a", 3), ("x", "e", 3)], 5)
    scores = {"a": 9, "b": 8, "c": 5, "d": 5, "e": np.nan}
    card = ranking.rank_with(Spy(scores.get), trials, recall=False).card
    assert card.ranks[[0, 1, 3]].tolist() == [2.5, 2, 5]  # a rival's NaN counts against the model too
    scores["e"] = 1
    card = ranking.rank_with(Spy(scores.get), trials, recall=False).card
    assert card.ranks.tolist() == [1.5, 1, 1, 5]
    assert card.mrr().value == pytest.approx((1 / 1.5 + 1 + 1 + 1 / 5) / 4)


@pytest.mark.parametrize("every", [1, 3])
def test_a_question_sees_all_earlier_events_and_nothing_else(every):
    random = np.random.default_rng(0)
    times = np.sort(random.integers(40, size=300))
    rows = [(f"n{random.integers(4)}", f"n{random.integers(9)}", int(time), 7.5) for time in times]
    timeline = Timeline(rows_as_events(rows, ("source", "target", "time", "amount")))
    spy, trials = Spy(len), Trials(timeline, timeline.split()["test"], every)
    ranking.rank_with(spy, trials, recall=False)
    for events, seen in spy.asked:
        (time,) = set(events["time"].to_pylist())
        assert seen == timeline.times[timeline.times < time].tolist()
        assert not len(events["attributes"].flatten())
    distinct = set(zip(trials.sources, timeline.times[trials.rows], strict=True))
    assert sum(len(events) for events, _ in spy.asked) == len(distinct) < len(trials)


def test_a_scorer_that_knows_nothing_is_at_chance():
    random = np.random.default_rng(1)
    trials = trials_of([("x", f"n{random.integers(50)}", time) for time in range(3000)], 1000)
    card = ranking.rank_with(Spy(lambda name: 0), trials, recall=False).card
    assert card.mrr().value == pytest.approx(1 / 25.5)
    assert card.ap().value == pytest.approx(0.5)


def test_recency_prefers_own_partners_then_the_latest_target():
    rows = [("a", "b", 1), ("a", "c", 2), ("x", "d", 3), ("x", "e", 4), *(("a", name, 5) for name in "d")]
    assert recommenders.recency(trials_of(rows, 4)).ranks.tolist() == [4]
    assert recommenders.recency(trials_of([*rows[:4], ("a", "b", 5)], 4)).ranks.tolist() == [2]


def test_a_new_partner_is_ranked_among_the_known_targets_that_its_source_has_not_chosen():
    earlier = [*(("x", name, 1) for name in "bcde"), ("a", "b", 2)]
    trials = trials_of([*earlier, ("a", "b", 3), ("a", "d", 4), ("a", "f", 5)], 5)
    card = ranking.rank_with(Spy({"f": 9, "b": 8, "c": 7, "d": 6, "e": 5}.get), trials, recall=False).card
    assert trials.is_new.tolist() == [False, True, False]
    assert (card.ranks[1], card.new_partner_mrr().value) == (4, 1 / 2)


@pytest.mark.parametrize("rule", [recommenders.transitions, recommenders.ease])
def test_the_recommenders_prefer_what_went_with_the_sources_choice_to_what_is_popular(rule):
    pairs = ["xb", "xc", "yb", "yc", "pd", "qd", "rd", "sd", "ab", "ac"]
    trials = trials_of([(*pair, time) for time, pair in enumerate(pairs)], 9)
    assert (rule(trials).new_ranks.tolist(), recommenders.popularity(trials).new_ranks.tolist()) == ([1], [2])


def test_a_list_is_judged_by_its_sources_events_at_their_next_time():
    rows = [
        ("a", "b", 0),
        ("a", "c", 0),
        ("b", "a", 5),
        ("a", "d", 9),
        ("a", "b", 9),
        ("b", "c", 10),
        ("c", "a", 11),
    ]
    timeline = Timeline(rows_as_events(rows))
    forecasts, targets = follow_ups(timeline, Period(3, 7))
    assert (forecasts.tolist(), [timeline.entity(code).id for code in targets]) == (
        [1, 1, 2],
        ["d", "b", "c"],
    )


def test_the_split_keeps_timestamps_whole():
    timeline = Timeline(rows_as_events([("a", "b", row // 4 * DAY) for row in range(100)]))
    assert timeline.split() == {"validation": Period(72, 88), "test": Period(88, 100)}
    assert timeline.split(datetime(1970, 1, 11))["test"] == Period(40, 100)
    for start in (0.999, 1.5, datetime(1960, 1, 1), datetime(2000, 1, 1)):
        with pytest.raises(CannotEvaluate, match="test period"):
            timeline.split(start)


def test_a_wait_is_forecast_at_the_last_event_of_the_previous_timestamp():
    timeline = Timeline(
        rows_as_events(
            [("a", "b", 0), ("a", "c", 0), ("b", "a", 5), ("a", "b", 9), ("a", "b", 9), ("b", "a", 104)]
        )
    )
    median = np.array([1000.0, 9, 9, 1000, 1000, 1000])
    forecasts = {"low": median / 2, "median": median, "high": median * 2}
    error, coverage, _ = measure_waits(timeline, Period(3, 6), forecasts, baselines=False)
    assert error.value == pytest.approx(np.log(10) / 2)
    assert (coverage.value, coverage.estimate.samples) == (0.5, 2)


def test_edges_at_risk_are_those_live_before_the_day():
    rows = [
        *(("add_edge", *pair, 0) for pair in ("ab", "bc", "cd", "de")),
        ("delete_edge", "a", "b", DAY),
        ("add_edge", "a", "b", 2 * DAY),
        ("add_edge", "x", "y", 3 * DAY),
        ("delete_edge", "x", "y", 3 * DAY),
        ("delete_node", "c", None, 3 * DAY),
    ]
    timeline = Timeline(rows_as_events(rows, ("op", "source", "target", "time")))
    days = windows(timeline, Period(4, len(rows)))
    assert days == [Period(4, 5), Period(5, 6), Period(6, 9)]
    edges = at_risk(timeline, edge_lives(timeline), days[-1]).sort("source")
    assert edges["gone"].to_list() == [False, True, True, False]
    assert (edges["age"] // 10**6 // DAY).to_list() == [1, 3, 3, 3]


def test_the_attribute_baseline_reads_no_value_from_its_own_time_on():
    rows = [("a", "b", 1, 2.0), ("b", "a", 2, 4.0), ("a", "b", 2, 8.0), ("a", "b", 3, 16.0)]
    timeline = Timeline(rows_as_events(rows, ("source", "target", "time", "rating")))
    places, values = timeline.numbers["rating"]
    features, changed = (endpoint_history(timeline, places, each) for each in (values, values * [1, 5, 5, 5]))
    np.testing.assert_array_equal(features[:3], changed[:3])
    assert features[3, :4].tolist() == [2, 5, 2, 8]


def test_auc_matches_scikit_learn_and_its_interval_covers():
    random, covered = np.random.default_rng(0), 0
    for _ in range(200):
        truth = np.arange(300) < 44
        scores = random.normal(truth, 1)
        estimate = area_under_curve(truth, scores)
        covered += estimate.low <= 0.76025 <= estimate.high
    assert 0.9 < covered / 200 < 0.99
    assert area_under_curve(truth, scores.round()).value == pytest.approx(
        roc_auc_score(truth, scores.round())
    )
    assert mean_of(np.ones(1), ceiling=1) == (1, 1, 1, 1)


def test_a_truth_without_anomalies_in_the_period_is_refused():
    timeline = Timeline(rows_as_events([("a", "b", time) for time in range(10)]))
    with pytest.raises(CannotEvaluate, match="0 of the 3 events"):
        list(measure_anomalies(timeline, Period(7, 10), np.zeros(10), np.arange(10) < 2))


def test_an_empty_stream_is_refused():
    with pytest.raises(CannotEvaluate, match="no events"):
        Timeline(pa.record_batch({"time": pa.array([], pa.int64())}))
