"""Which predictions are alerts, what they carry, and their size."""

import io
import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphtide.cases.alerts import alerts_among
from graphtide.cases.encoding import ALERT_BYTES, encode_alerts, fit_case
from graphtide.cases.scored_file import read_predictions
from graphtide.config.cases import CaseOptions
from graphtide.config.ontology import Ontology
from graphtide_schemas.cases import Case
from graphtide_schemas.codec import decode, decode_alerts, encode, to_batch
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.formats import SINGLE_OBJECT
from graphtide_schemas.json_lines import prediction_lines
from graphtide_schemas.records import Belief, Interaction, Label, Participant
from graphtide_workers.kafka.limits import LEAST_BYTES
from tests.support.cases import alert
from tests.support.records import NOON, prediction, prediction_batch, predictions, seeded

ONTOLOGY = Ontology.model_validate(
    {
        "entities": {"payment": {"transient": True}},
        "targets": {"chargeback": {"entity": "payment", "classes": ["no", "yes"]}},
    }
)


def alerts_of(records, events=None, **options):
    found = alerts_among(prediction_batch(records), events, CaseOptions(**options), ONTOLOGY)
    return [decode(each) for each in encode_alerts(found)] if found else []


def risk(entity_type, entity_id, value, *reasons):
    return Belief(entity_type, entity_id, "fraud", "yes", value, {}, value, reasons)


def test_an_alert_comes_from_anomaly_or_from_risk_and_is_about_a_lasting_entity():
    paid = (Participant("payment", "payment", "p1"), Participant("card", "card", "c1"))
    records = [
        prediction("usual", anomaly=0.998, beliefs=(risk("shop", "corner", 0.49),)),
        prediction("odd", anomaly=0.9999, reasons=("odd",), beliefs=(risk("shop", "corner", 0.25, "no"),)),
        prediction(
            "risky", reasons=("no",), beliefs=(risk("node", "alice", 0.6), risk("shop", "corner", 0.99))
        ),
        replace(
            prediction("both", anomaly=0.999, reasons=("odd",)),
            entities=paid,
            beliefs=(risk("payment", "p1", 0.9, "large"),),
        ),
        prediction("certain", anomaly=1.0, about=1),
        prediction("broken", anomaly=math.nan),
    ]
    found = [
        (each.event_id, each.about.id, round(each.severity, 2), each.reasons) for each in alerts_of(records)
    ]
    assert found == [
        ("odd", "alice", 4.0, ("odd",)),
        ("risky", "corner", 5.0, ()),
        ("both", "c1", 3.95, ("large", "odd")),
        ("certain", "corner", 16.0, ()),
    ]
    assert [each.event_id for each in alerts_of(records, min_anomaly=1)] == ["risky", "both"]
    assert [each.event_id for each in alerts_of(records, min_risk=1)] == ["odd", "both", "certain"]
    assert alerts_of(records, per_day=0) == []


def test_the_risk_of_a_next_payment_raises_no_alert_but_says_whose_case_a_risky_payment_is():
    parties = [("card", "c1", 0.6), ("terminal", "t1", 0.99), ("payment", "p1", 0.9)]
    entities = tuple(Participant(kind, kind, name) for kind, name, _ in parties)
    beliefs = tuple(risk(*each)._replace(target="chargeback") for each in parties)
    records = [
        replace(prediction("usual", beliefs=beliefs[:2]), entities=entities),
        replace(prediction("risky", beliefs=beliefs), entities=entities),
        replace(prediction("odd", anomaly=1, beliefs=beliefs[:2]), entities=entities),
    ]
    found = [(each.event_id, each.about.id, each.risk) for each in alerts_of(records)]
    assert found == [("risky", "t1", pytest.approx(0.9)), ("odd", "c1", None)]


def test_an_alert_has_the_attributes_of_its_own_event():
    events = to_batch(
        [
            Label("a", "fraud", "yes", time=NOON, event_id="e"),
            Interaction.between("a", "b", "", {"amount": 1}, time=0, event_id="e"),
            Interaction.between("a", "b", "", {"amount": 2}, time=NOON, event_id="e"),
        ]
    )
    assert alerts_of([prediction("e", anomaly=1)], events)[0].attributes == {"amount": 2}


@seeded
@given(st.lists(predictions, min_size=1, max_size=5))
def test_a_scored_file_gives_the_alerts_of_its_predictions(records):
    records = [replace(each, time=NOON, about=each.about % len(each.entities)) for each in records]
    expected = [
        each.event_id
        for each in records
        if each.anomaly >= 0.999 or any((belief.risk or 0) >= 0.5 for belief in each.beliefs)
    ]
    assert [each.event_id for each in alerts_of(records)] == expected
    (read,) = read_predictions(io.BytesIO(prediction_lines(prediction_batch(records)).encode()), "file")
    found = alerts_among(read, None, CaseOptions(), ONTOLOGY)
    assert list(decode_alerts(encode_alerts(found) if found else [])[0].values()) == alerts_of(records)


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", b'{"source": "a", "time": "2026-01-01"}\n'])
def test_another_file_is_refused_with_the_command_that_makes_the_right_one(content):
    with pytest.raises(GraphtideError, match=r"(?s)events\.csv does not hold predictions.*graphtide score"):
        list(read_predictions(io.BytesIO(content), "events.csv"))


def test_the_largest_event_makes_a_small_alert_and_a_case_fits_the_smallest_topic():
    crowd = tuple(Participant("r" * 1024, "t" * 1024, f"{number:04}" * 1024) for number in range(100))
    attributes = {"note": "x" * 60_000, "vector": [0.5] * 9000}
    events = to_batch([Interaction("", crowd[:1], attributes, time=NOON, event_id=each) for each in "ab"])
    reasons = ("rare", f"met {crowd[-1].id}")
    records = [
        prediction("a", anomaly=1),
        replace(prediction("b", anomaly=1, reasons=reasons), entities=crowd),
    ]
    wordy, crowded = alerts_of(records, events)
    assert (wordy.attributes, wordy.flags) == ({"note": "x" * 200}, ("truncated",))
    assert len(encode(wordy)) < ALERT_BYTES and len(encode(crowded)) < 17_000
    assert crowded.entities == crowd[:1] and reasons[1] not in crowded.reasons

    case = Case("case-1", crowded.about, NOON, NOON, 5, 100, crowded, (crowded,) * 100)
    value = fit_case(case, SINGLE_OBJECT, LEAST_BYTES)
    assert len(value) < LEAST_BYTES and decode(value).alerts and decode(value).alert_count == 100


def test_what_is_no_alert_is_told_apart():
    good = alert("a")
    values = [b"junk", encode(good), encode(prediction("p")), encode(replace(good, severity=math.nan))]
    alerts, refused = decode_alerts(values)
    assert (alerts, sorted(refused)) == ({1: good}, [0, 2, 3])
