"""The anomaly score without verdicts: what it finds, what it says, and how often it alerts."""

import re

import numpy as np
import polars as pl
import pytest

from graphtide.config.options import Outputs
from graphtide.engine import Engine
from graphtide.files import read_events
from graphtide.model import Model
from graphtide_schemas.codec import to_batch
from tests.support.logins import NOW, SCORE_ONLY, login, merged, office, ordinary, scores_of, spray


def steady(count, seed=0):
    """An unchanging stream, in which rare senders and recipients keep turning up."""
    random = np.random.default_rng(seed)
    chances = 1 / np.arange(1, 1001)
    sources, targets = random.choice(1000, (2, count), p=chances / chances.sum())
    return pl.DataFrame(
        {"source": sources, "target": 1000 + targets, "time": random.exponential(10, count).cumsum()}
    )


def scored(frame):
    """In the order of the frame's rows."""
    events = read_events(frame)
    engine = Engine(Model.untrained(), SCORE_ONLY)
    anomaly = np.empty(len(frame))
    anomaly[events.file_rows] = np.concatenate([engine.process(each)["anomaly"] for each in events.batches()])
    return anomaly


def test_an_unchanging_stream_alerts_once_in_a_thousand_at_any_age():
    anomaly = scored(steady(100_000))
    for age in (1000, 3000, 10_000):
        assert np.mean(anomaly[:age] >= 0.999) < 0.003
    for later in np.split(anomaly[10_000:], 3):
        assert 0.0005 < np.mean(later >= 0.999) < 0.002
        assert np.mean(later >= 0.9) == pytest.approx(0.1, rel=0.25)


def test_a_flood_as_long_as_all_that_came_before_neither_becomes_the_norm_nor_hides_the_rest():
    usual = steady(20_000)
    middle, end = usual["time"][10_000], usual["time"][-1]
    flood = pl.DataFrame({"source": 500, "target": 1003, "time": np.linspace(middle, end, 30_000)})
    anomaly = scored(pl.concat([usual, flood], how="vertical_relaxed"))
    assert anomaly[20_500:].min() > 0.999
    during = anomaly[10_000:20_000]
    assert 0.005 < np.mean(during >= 0.99) < 0.03


def test_a_change_that_reaches_everyone_is_learned():
    frame = steady(40_000)
    quicker = pl.min_horizontal("time", 100_000 + (pl.col("time") - 100_000) / 20)
    assert np.mean(scored(frame.with_columns(time=quicker))[30_000:] >= 0.999) < 0.005


def test_a_nightly_job_stops_alerting():
    usual = steady(60_000).with_columns(pl.col("time") * 3)
    times = (86_400 * np.arange(1, 20)[:, None] + 5 * np.arange(40)).ravel()
    job = pl.DataFrame({"source": 5000, "target": np.tile(1000 + np.arange(40), 19), "time": times})
    nights = scored(pl.concat([usual, job], how="vertical_relaxed"))[60_000:].reshape(19, 40)
    assert nights[0].max() > 0.99 and np.mean(nights[-5:] >= 0.999) < 0.1


def test_a_spray_is_an_alert_about_its_host_though_each_user_comes_once():
    attack = spray(NOW + 100, "ws66")
    predictions = office().process(merged(ordinary(NOW, NOW + 300, 1), attack))
    assert scores_of(predictions, attack)[5:].min() > 0.999
    last = next(each for each in predictions.to_pylist() if each["event_id"] == attack[-1].event_id)
    assert last["entities"][last["about"]]["id"] == "ws66"
    assert re.fullmatch(
        r"from_host ws66 failed with (3[89]|40) new \w+s in 1 h; usually none", last["reasons"][0]
    )


def test_a_server_that_starts_a_login_is_named_with_its_new_role():
    (prediction,) = office().process([login(NOW + 1, 3, "srv2", "srv3")])
    assert prediction.anomaly > 0.99
    assert any(
        each.startswith("from_host srv2 has had that role in only 1 of its") for each in prediction.reasons
    )


def test_a_first_meeting_of_two_roles_after_the_anchor_counts():
    engine = office()
    # The user has come to both servers, and from both hosts, but these two have not met.
    habits = [
        login(NOW + 4000 * step, 3, *pair) for step in range(9) for pair in [("ws3", "srv2"), ("vpn", "srv3")]
    ]
    engine.replay(merged(ordinary(NOW, NOW + 36_000, 1), habits))
    engine.outputs = Outputs(0, False, reasons_above=0)
    known, new = (
        engine.what_if(to_batch([login(NOW + 36_000, 3, "vpn", each)])) for each in ("srv3", "srv2")
    )
    assert new["anomaly"][0].as_py() > known["anomaly"][0].as_py()
    assert any(
        "vpn" in each and "srv2" in each and "first time" in each for each in new["reasons"][0].as_py()
    )
