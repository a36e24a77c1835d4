"""Labels come no earlier than they were known, and never as an attribute."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from graphtide.config.ontology import Ontology
from graphtide.files import FileError, read_events
from graphtide_schemas.kinds import Kind
from tests.support.files import attributes, entities

ROWS = 400
DAY = 86_400
START = datetime(2024, 3, 1, 8, tzinfo=UTC)
random = np.random.default_rng(0)
IS_FRAUD = random.random(ROWS) < 0.1
TIMES = pl.Series([START + timedelta(minutes=10 * row) for row in range(ROWS)])
PAYMENTS = pl.DataFrame(
    {
        "paid_at": TIMES,
        "payment_id": [f"p{row}" for row in range(ROWS)],
        "card": [f"c{each}" for each in random.integers(20, size=ROWS)],
        "shop": [f"s{each}" for each in random.integers(15, size=ROWS)],
        "amount": random.uniform(1, 100, ROWS).round(2),
    }
)
LABELS = pl.DataFrame({"entity": PAYMENTS["payment_id"], "label": IS_FRAUD.astype(int)})
PLAIN = PAYMENTS.select(time="paid_at", source="card", target="shop", amount="amount")


def told(events):
    """Each labelled entity's class, and how many seconds after the start it came."""
    rows = events.slice().filter(events.kinds == Kind.LABEL).to_pylist()
    return {
        row["participants"][0]["id"]: (row["attributes"][0]["text"], row["time"] / 1e6 - START.timestamp())
        for row in rows
    }


def inputs(events):
    return {name for row in attributes(events) for name in row} - {"value"}


LEAKS = {
    "a copy": IS_FRAUD.astype(int),
    "its opposite": ~IS_FRAUD,
    "words": np.where(IS_FRAUD, random.choice(["stolen", "cloned"], ROWS), "settled"),
    "all but three": IS_FRAUD ^ (np.arange(ROWS) < 3),
    "filled for fraud only": pl.Series(np.where(IS_FRAUD, random.random(ROWS), np.nan)),
    "zero unless fraud": IS_FRAUD * random.random(ROWS),
}


@pytest.mark.parametrize("leak", LEAKS)
@pytest.mark.parametrize("labels", [LABELS, LABELS.filter(label=1)], ids=["both classes", "a list"])
def test_an_attribute_that_all_but_equals_the_label_is_left_out(leak, labels):
    frame = PAYMENTS.with_columns(status=LEAKS[leak])
    events = read_events(frame, labels=labels, guess=True)
    assert inputs(events) == {"amount"}
    assert "--keep-column status" in events.notes[0]
    assert inputs(read_events(frame, events.ontology, scoring=True)) == {"amount"}
    assert inputs(read_events(frame, labels=labels, guess=True, keep=["status"])) == {"amount", "status"}


def test_strong_attributes_and_chance_are_not_leaks():
    strong = {
        "amount": PAYMENTS["amount"] + 500 * IS_FRAUD,
        "abroad": IS_FRAUD | (random.random(ROWS) < 0.05),
        **{f"kind_{each}": random.integers(20, size=ROWS) for each in range(30)},
    }
    for rows in (12, 40, ROWS):
        frame = PAYMENTS.with_columns(**strong).drop(["abroad"] * (rows < ROWS)).head(rows)
        events = read_events(frame, labels=LABELS, time="paid_at", roles=["card", "shop", "payment_id"])
        assert not events.notes


def test_a_numeric_label_leaks_in_any_unit():
    loss = random.exponential(50, ROWS)
    frame = PAYMENTS.with_columns(cents=(loss * 100).round())
    assert inputs(read_events(frame, labels=LABELS.with_columns(label=loss), guess=True)) == {"amount"}


def test_a_declared_attribute_that_leaks_is_refused_by_name():
    frame = PAYMENTS.with_columns(status=IS_FRAUD)
    drafted = read_events(frame, guess=True).ontology
    with pytest.raises(FileError, match="--ignore status"):
        read_events(frame, drafted, LABELS)
    assert inputs(read_events(frame, drafted, LABELS, ignore=["status"])) == {"amount"}


@pytest.mark.parametrize("name", ["isFraud", "Is Laundering", "label", "state_label"])
def test_a_column_named_like_a_label_is_no_input(name):
    assert inputs(read_events(PLAIN.with_columns(pl.Series(name, IS_FRAUD)))) == {"amount"}


@pytest.mark.parametrize("name", ["reported_at", "label_time", "event_timestamp", "cutoff_time", "Eingang"])
def test_a_label_counts_from_when_it_was_reported(saved, name):
    labels = LABELS.with_columns((TIMES + timedelta(days=7)).dt.to_string("%F %T").alias(name))
    events = read_events(PAYMENTS, labels=saved(labels.write_csv()), guess=True)
    assert [time for _, time in told(events).values()] == [7 * DAY + 600 * row for row in range(ROWS)]


def test_two_times_are_not_guessed_between_and_columns_can_be_mapped():
    labels = PAYMENTS.select(
        case=pl.int_range(ROWS),
        original="payment_id",
        time=TIMES,
        reported=TIMES + timedelta(days=2),
        outcome=np.where(IS_FRAUD, "fraud", "genuine"),
    )
    given = {}
    for name, column in (
        ("label-time", "reported"),
        ("label-column", "outcome"),
        ("label-entity", "original"),
    ):
        with pytest.raises(FileError, match=f"--{name}"):
            read_events(PAYMENTS, labels=labels, guess=True, **given)
        given[name.replace("-", "_")] = column
    events = read_events(PAYMENTS, labels=labels, guess=True, **given)
    assert told(events)["p1"] == ("genuine", 2 * DAY + 600)
    assert events.ontology.targets["outcome"].entity == "payment"


def test_names_for_a_labels_file_leave_the_events_alone():
    labels = LABELS.select("entity", outcome="label", paid_at=TIMES + timedelta(days=1))
    events = read_events(PAYMENTS, labels=labels, label_column="outcome", label_time="paid_at", guess=True)
    assert told(events)["p0"][1] == DAY
    assert len(read_events(PAYMENTS, events.ontology)) == ROWS


def test_no_label_precedes_its_event_and_an_untimed_one_waits_as_long_as_any(saved):
    labels = saved("entity,label,reported\np1,fraud,2024-03-01\np2,fraud,2024-03-04 08:20\np3,genuine,\n")
    expected = {"p1": ("fraud", 600), "p2": ("fraud", 3 * DAY + 1200), "p3": ("genuine", 3 * DAY + 1800)}
    assert told(read_events(PAYMENTS, labels=labels, guess=True)) == expected


def test_the_case_of_a_class_does_not_matter(saved):
    labels = saved("entity,label\np1,fraud\np2,Fraud\np3,fraud\n")
    events = read_events(PAYMENTS, labels=labels, guess=True)
    assert events.ontology.targets["label"].classes == ("fraud", "not fraud")
    assert told(events)["p2"][0] == "fraud"
    later = read_events(PAYMENTS, events.ontology, saved("entity,label\np5,FRAUD\n"))
    assert told(later)["p5"][0] == "fraud"


def test_a_stray_cell_among_numbers_is_not_a_class(saved):
    text = LABELS.write_csv()
    for first in ("NaN", "n/a", "0.0", "0e0"):
        events = read_events(PAYMENTS, labels=saved(text.replace("p0,0", f"p0,{first}")), guess=True)
        assert events.ontology.targets["label"].classes == ("0", "1")
    for broken in (text.replace("p0,0", "p0,#DIV/0!"), f"{text}Total,{IS_FRAUD.sum()}"):
        with pytest.raises(FileError, match="is unlike the others"):
            read_events(PAYMENTS, labels=saved(broken), guess=True)


def test_a_bare_list_of_ids_is_one_class(saved):
    events = read_events(PAYMENTS, labels=saved("payment_id,reported_at\np1,2024-03-02 08:00\n"), guess=True)
    assert told(events) == {"p1": ("listed", DAY)}
    with pytest.raises(FileError, match="no header"):
        read_events(PAYMENTS, labels=saved("p1\np2\n"), guess=True)


def test_labels_from_a_column_equal_those_from_a_file():
    frame = PAYMENTS.with_columns(outcome=LABELS["label"])
    events = read_events(frame, label_column="outcome", label_delay=DAY, guess=True)
    assert told(events) == told(read_events(PAYMENTS, labels=LABELS, label_delay=DAY, guess=True))
    assert inputs(events) == {"amount"}
    with pytest.raises(FileError, match="--label-column"):
        read_events(frame, labels=frame, guess=True)


def test_a_model_takes_its_label_column_from_the_history_alone():
    frame = PAYMENTS.with_columns(outcome=LABELS["label"])
    ontology = read_events(frame, label_column="outcome", label_delay="1h", guess=True).ontology
    events = read_events(frame[300:], ontology, history=frame[:300], scoring=True)
    assert list(told(events)) == PAYMENTS["payment_id"][:300].to_list()
    assert inputs(events) == {"amount"}
    # As in training, the last hour's labels are not known yet when the history ends.
    assert events.history == 600 - 6
    assert sum(map(len, events.batches(7))) == 100 + 6


def test_labels_may_name_event_ids():
    events = read_events(PLAIN.with_columns(event_id=PAYMENTS["payment_id"]), labels=LABELS)
    first = PLAIN.row(0, named=True)
    assert entities(events)[:2] == [
        [f"node:{first['source']}", f"node:{first['target']}", "event:p0"],
        ["event:p0"],
    ]
    assert events.slice(0, 1)["event_id"].to_pylist() == ["p0"]
    assert events.ontology.is_transient("event")
    assert events.ontology.interactions["interaction"].roles["event"].attributes == ("amount",)


def test_events_without_ids_get_the_same_ones_however_the_file_is_cut(saved):
    frame = PLAIN.with_columns(pl.col("time").dt.truncate("1d"), outcome=IS_FRAUD)
    whole = read_events(frame, label_column="outcome")
    assert [label == "true" for label, _ in told(whole).values()] == IS_FRAUD.tolist()
    ontology = Ontology.load(saved(whole.ontology.to_toml(), "ontology.toml"))
    cut = read_events(frame[150:], ontology, history=frame[:150])
    assert entities(cut) == entities(whole)
