import json
import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphtide_schemas import codec
from graphtide_schemas.columns import EVENTS
from graphtide_schemas.event_ids import Fetched
from graphtide_schemas.formats import INTERACTION, BadRecord
from graphtide_schemas.json_lines import prediction_lines
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.queries import Answer, Query, Question, Ranked, Wait
from graphtide_schemas.records import DeadLetter, GraphEvent, Interaction, Label, Partner
from tests.support.records import NOON, events, prediction, prediction_batch, predictions, seeded

GOOD = [
    Interaction.between("a", "b", "mail", {"size": 3, "topic": "x", "words": [0.5, 1]}, time=1, event_id="i"),
    GraphEvent(Kind.ADD_EDGE, "a", "b", "knows", {"close": True}, time=2, event_id="e"),
    GraphEvent(Kind.UPDATE_NODE, "a", attributes={"age": 4}, time=3, stream="s", sequence=7),
    Label("a", "fraud", "yes", time=4, event_id="l"),
]


@seeded
@given(st.lists(events(), max_size=6), st.integers(0, 3))
def test_columns_and_fastavro_agree_on_events(records, start):
    values = [codec.encode(record) for record in records]
    assert [codec.decode(value) for value in values] == records

    batch, positions, refused = codec.decode_events(values)
    assert (positions.tolist(), refused) == (list(range(len(records))), [])
    assert batch.schema == EVENTS
    assert batch == codec.to_batch(records)

    ids = batch["event_id"].to_pylist()
    named = [codec.encode(replace(each, event_id=name)) for each, name in zip(records, ids, strict=True)]
    assert codec.encode_events(batch.slice(min(start, len(batch)))) == named[start:]


@seeded
@given(st.lists(predictions, min_size=2, max_size=4))
def test_columns_and_fastavro_agree_on_predictions(records):
    batch = prediction_batch(records)
    values = [codec.encode(record) for record in records]
    assert codec.encode_predictions(batch) == values
    assert codec.encode_predictions(batch.slice(1)) == values[1:]
    assert codec.decode_predictions(values).events == batch
    assert [codec.decode(value) for value in values] == records


@pytest.mark.parametrize(
    "record",
    [
        Query(Question.INTENSITY, (Entity("a", "b"),), Kind.ADD_NODE, "r", 5, 3, 60.0, "q"),
        Query(Question.NEXT_NODE, query_id="q"),
        Answer("q", Question.BELIEF, "v", (Ranked(0.5, (Entity("a", "b"),), "n"),), Wait(1, 2, 3, 4, 0.5)),
        Answer("q", Question.EMBEDDING, "v", attributes={"a": False, "b": [1.0]}, embedding=(1.0, 2.0)),
        Answer("q", Question.BELIEF, "v", value=0.0, causes=(Ranked(1.0),), flags=("x", "y"), error="why"),
        DeadLetter("topic", 1, 2, "why", None, b"\xff"),
    ],
)
def test_other_records_come_back_the_same(record):
    assert codec.decode(codec.encode(record)) == record


def damaged(value, chance):
    body = bytearray(value)
    place = chance.randrange(10, len(body))
    match chance.randrange(5):
        case 0:
            body[place] = chance.randrange(256)
        case 1:
            del body[place:]
        case 2:
            body[place:place] = chance.randbytes(chance.randint(1, 4))
        case 3:
            body[place : place + 1] = b"\xfe" + b"\xff" * 8 + b"\x01"  # a length or count of 2**63 - 1
        case 4:
            body += chance.choice([b"\0", value, value[10:]])
    return bytes(body)


def test_a_damaged_body_affects_no_other_row():
    chance = random.Random(0)
    good = [codec.encode(record) for record in GOOD]
    values = [damaged(chance.choice(good), chance) if row % 2 else good[row // 2 % 4] for row in range(3000)]

    batch, positions, refused = codec.decode_events(values)

    batch.validate(full=True)
    assert sorted([*positions, *(position for position, _ in refused)]) == list(range(len(values)))
    assert batch.filter(positions % 2 == 0) == codec.to_batch(GOOD * 375)
    # Some damage leaves a valid record, which fastavro must read the same.
    survivors = [codec.decode(values[position]) for position in positions[positions % 2 == 1]]
    assert 0 < len(survivors) < len(refused)
    assert batch.filter(positions % 2 == 1) == codec.to_batch(survivors)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (None, "the value is null"),
        (b"", "single-object encoding"),
        (b'{"source": "a"}', "single-object encoding"),
        (b"\xc3\x01" + bytes(20), "unknown schema, of fingerprint 0000000000000000"),
        (b"\0\0\0\0\x01abc", "registry.url is not set"),
        (INTERACTION.header, "not a valid graphtide.Interaction"),
        (codec.encode(GOOD[0]) + b"\0", "not a valid graphtide.Interaction"),
        (codec.encode(GOOD[0]).replace(b"mail", b"ma\xffl"), "not UTF-8"),
        (codec.encode(prediction("p")), "graphtide.Prediction does not belong"),
        (INTERACTION.header + bytes(1_000_000), "1,000,010 bytes, and the limit is 1,000,000"),
    ],
    ids=range(10),
)
def test_an_unreadable_value_is_refused_with_its_reason(value, reason):
    batch, positions, refused = codec.decode_events([codec.encode(GOOD[0]), value, codec.encode(GOOD[1])])
    assert (batch, positions.tolist()) == (codec.to_batch(GOOD[:2]), [0, 2])
    ((position, given_reason),) = refused
    assert position == 1 and reason in given_reason


def test_text_may_not_borrow_bytes_from_the_next_record():
    halves = [codec.encode(GOOD[0]).replace(b"mail", half) for half in (b"mai\xc3", b"\xa9ail")]
    assert [position for position, _ in codec.decode_events(halves).refused] == [0, 1]


def test_an_id_is_the_producers_own_else_the_origin_else_the_place_in_kafka():
    own = replace(GOOD[0], stream="s", sequence=1)
    values = [codec.encode(own), None, codec.encode(GOOD[2]), codec.encode(replace(GOOD[0], event_id=None))]
    batch = codec.decode_events(values, Fetched("topic", 2, [10, 11, 13, 17])).events
    assert batch["event_id"].to_pylist() == ["i", "s:7", "topic/2@17"]


def test_an_attribute_without_a_value_is_missing():
    fields = {"time": 1, "participants": [{"role": "r", "id": "a"}]}
    attributes = [{"name": "unknown"}, {"name": "size", "number": 2}]
    values = [INTERACTION.header + INTERACTION.write(fields | {"attributes": attributes})] * 2
    for row in codec.decode_events(values).events["attributes"].to_pylist():
        assert [(each["name"], each["number"]) for each in row] == [("size", 2)]


def test_numpy_values_are_attributes_of_their_sort():
    given_values = {"n": np.int64(3), "b": np.True_, "t": np.str_("x"), "v": np.ones(2)}
    record = codec.decode(codec.encode(Interaction.between("a", "b", attributes=given_values)))
    assert record.attributes == {"n": 3.0, "b": True, "t": "x", "v": [1.0, 1.0]}
    assert record.attributes["b"] is True


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (Interaction.between("a", "b", time=NOON.replace(tzinfo=None)), "has no zone"),
        (Interaction.between("a", "b", time=float("nan")), "NaN"),
        (Interaction.between("a", "b", time=1.7e12), "outside the years"),
        (Interaction.between(7, "b"), "ids and names are strings"),
        (Interaction.between("a", "\ud800"), "ids and names are strings"),
        (Interaction.between("a", "b", attributes={"x": {"y": 1}}), "attribute 'x' is not a number"),
        (GraphEvent(Kind.LABEL, "a"), "a graph event's kind"),
        (Label("a", "fraud", True), "a class, as a string, or a number"),
        ({"source": "a"}, "expected a GraphEvent"),
    ],
    ids=range(9),
)
def test_a_misused_record_names_the_cause(record, reason):
    with pytest.raises(BadRecord, match=reason):
        codec.to_batch([GOOD[0], record])


def test_predictions_are_keyed_by_their_anchor():
    batch = prediction_batch([prediction("0"), prediction("1", "bob"), prediction("2", "é")])
    assert codec.prediction_keys(batch.slice(1)) == [b"node\x1fbob", "node\x1fé".encode()]


def test_json_lines_keep_text_and_spell_out_time_and_kind():
    record = prediction("007", 'a"\n\x1b', next_partners=(Partner("node", "NA", 0.5),))
    lines = prediction_lines(prediction_batch([prediction("0"), record]).slice(1))
    (line,) = map(json.loads, lines.splitlines())
    assert (line["event_id"], line["time"]) == ("007", "2026-05-01T12:00:00.000000Z")
    assert (line["kind"], line["entities"][0]["id"]) == ("interaction", 'a"\n\x1b')
    assert line["next_partners"] == [{"type": "node", "id": "NA", "probability": 0.5}]
    assert prediction_lines(prediction_batch([])) == ""


def test_a_dead_letter_says_how_much_was_cut():
    letter = DeadLetter("topic", 0, 0, "why", b"key", b"0123456789")
    assert letter.cut_to(13) == letter
    assert letter.cut_to(5) == replace(letter, value=b"01", omitted_bytes=8)
    assert letter.cut_to(2) == replace(letter, key=b"ke", value=b"", omitted_bytes=11)
