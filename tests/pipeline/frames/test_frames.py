"""Fitting and scoring as a notebook does."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import average_precision_score

import graphtide
from graphtide import Engine, GraphtideError, Interaction, Label, Participant, Query, Question
from tests.support.examples import code_blocks

ROWS = 1500
LATER = 1200


def payments():
    """Two shops are compromised throughout, and nothing else tells."""
    random = np.random.default_rng(0)
    shops = random.integers(20, size=ROWS)
    return pd.DataFrame(
        {
            "paid_at": pd.date_range("2024-03-01", periods=ROWS, freq="h"),
            "card": [f"c{each}" for each in random.integers(40, size=ROWS)],
            "shop": [f"s{each}" for each in shops],
            "amount": random.uniform(1, 100, ROWS),
            "is_fraud": (shops < 2).astype(int),
        }
    )


FRAME = payments()
EARLIER = FRAME[:LATER]
RECENT = FRAME[LATER:]


@pytest.fixture(scope="module")
def notebook():
    (code,) = [each for each in code_blocks("README.md", "python") if "graphtide.fit" in each]
    names = {"earlier": EARLIER, "recent": RECENT}
    exec(code.replace('"7d"', '"7d", effort=0.01'), names)
    return names


@pytest.fixture
def model(notebook):
    return notebook["model"]


@pytest.fixture
def scores(notebook):
    return notebook["scores"]


def assert_same(first, second):
    for column in ("risk", "anomaly", "intensity"):
        np.testing.assert_allclose(np.asarray(first[column]), np.asarray(second[column]), rtol=1e-4)


def test_the_readmes_notebook(scores):
    assert average_precision_score(RECENT["is_fraud"], scores["risk"]) > 0.9


def test_the_manuals_examples(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(graphtide, "fit", lambda *_, **__: model, raising=False)
    names = {"earlier": EARLIER, "recent": RECENT}
    for code in code_blocks("docs/python.md", "python"):
        exec(code, names)
    assert graphtide.Model.load("payments.safetensors").version == model.version
    assert average_precision_score(RECENT["is_fraud"], names["risks"]) > 0.9


def test_pandas_keeps_its_index_and_order(model, scores):
    shuffled = RECENT.sample(frac=1, random_state=0)
    again = model.score(shuffled.set_axis([f"r{each // 2}" for each in shuffled.index]), history=EARLIER)
    assert again.index.to_list() == [f"r{each // 2}" for each in shuffled.index]
    assert again["card"].to_list() == shuffled["card"].to_list()
    assert_same(again, scores.loc[shuffled.index])


def test_polars_keeps_its_order_and_its_empty_rows(model, scores):
    backwards = pl.from_pandas(RECENT).reverse()
    again = model.score(pl.concat([backwards.clear(1), backwards]).lazy(), history=pl.from_pandas(EARLIER))
    assert isinstance(again, pl.DataFrame)
    assert set(again.row(0)) == {None}
    assert_same(again[1:].reverse(), scores)


def test_the_scored_rows_own_labels_are_never_read(model, scores):
    assert_same(model.score(RECENT.assign(is_fraud=1), history=EARLIER), scores)
    unlabelled = FRAME.drop(columns="is_fraud")
    assert_same(
        model.score(unlabelled[LATER:], history=unlabelled[:LATER], labels=EARLIER["is_fraud"]), scores
    )
    assert not np.allclose(model.score(RECENT, history=unlabelled[:LATER])["risk"], scores["risk"], rtol=0.1)


def test_a_series_of_labels_is_aligned_by_its_index(model):
    features = EARLIER.drop(columns="is_fraud")
    again = graphtide.fit(features, EARLIER["is_fraud"][::-1], label_delay=7 * 86_400, effort=0.01)
    assert again.version == model.version
    with pytest.raises(GraphtideError, match="index is not the frame's"):
        graphtide.fit(features, FRAME["is_fraud"][-LATER:])
    with pytest.raises(GraphtideError, match="no column 'fraud'"):
        graphtide.fit(features, "fraud")


def test_features_count_what_came_before(model):
    table = model.features(RECENT[::-1], history=EARLIER)
    assert table.index.equals(RECENT.index[::-1])
    table = table.sort_index()
    for name, columns in {
        "card.sent.total": ["card"],
        "shop.received.total": ["shop"],
        "shop.forward.events.total": ["card", "shop"],
    }.items():
        assert table[name].to_list() == FRAME.groupby(columns).cumcount()[LATER:].to_list()
    visits = FRAME.groupby("shop").cumcount()[LATER:] + 1
    np.testing.assert_allclose(table["event.shop.ever.log_events"], np.log1p(visits), rtol=1e-4)
    means = FRAME.groupby("card")["amount"].transform(lambda amounts: amounts.expanding().mean())[LATER:]
    assert means.corr(table["event.card.ever.amount.mean"]) > 0.8
    np.testing.assert_allclose(table["event.shop.is_fraud.long.share_of_1"], RECENT["is_fraud"], atol=0.01)


def test_no_feature_knows_the_future_or_a_label_before_its_time(model):
    whole = model.features(FRAME)
    changed = FRAME.assign(is_fraud=FRAME["is_fraud"].where(FRAME.index < 1000, 1 - FRAME["is_fraud"]))
    again = model.features(changed[:1300])
    week = 7 * 24
    np.testing.assert_allclose(again[: 1001 + week], whole[: 1001 + week], rtol=1e-4, atol=1e-6)
    assert not np.allclose(again[1001 + week :], whole[1001 + week : 1300], atol=0.01)


def test_an_engine_takes_frames_rows_and_records(model):
    expected = model.score(FRAME[:103])
    engine = Engine(model)
    engine.replay(FRAME[:50])
    assert_same(engine.process(FRAME[50:100]), expected[50:100])
    assert_same(engine.process(FRAME.iloc[100].to_dict()), expected.iloc[100])

    def record(row):
        parties = [Participant(role, role, FRAME[role][row]) for role in ("card", "shop")]
        parties.append(Participant("event", "event", f"e{row}"))
        time = FRAME["paid_at"][row].tz_localize(UTC)
        return Interaction("interaction", parties, {"amount": FRAME["amount"][row]}, time=time)

    assert engine.process(record(101)).intensity == pytest.approx(expected["intensity"][101], rel=1e-4)
    (last,) = engine.process([record(102)])
    assert last.beliefs[-1].classes["1"] == pytest.approx(expected["risk"][102], rel=1e-4)
    assert engine.process(Label(("event", "e102"), "is_fraud", "1", time=last.time)) is None
    with pytest.raises(GraphtideError, match="empty id"):
        engine.process(Interaction.between("", "s1"))


def test_a_querys_time_in_seconds_is_not_taken_for_now(model):
    engine = Engine(model)
    engine.replay(FRAME[:50])
    later = datetime(2024, 4, 1, tzinfo=UTC)
    card = [graphtide.Entity("card", "c1")]
    assert engine.answer(Query(Question.NEXT_TIME, card, time=later)).error is None
    assert "microseconds" in engine.answer(Query(Question.NEXT_TIME, card, time=int(later.timestamp()))).error
