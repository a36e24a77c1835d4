import math

import pyarrow as pa
import pytest

from graphtide_schemas import validation as limits
from graphtide_schemas.codec import decode_query, encode, to_batch
from graphtide_schemas.columns import EVENTS
from graphtide_schemas.formats import BadRecord
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.queries import Query, Question
from graphtide_schemas.records import Interaction
from graphtide_schemas.validation import refusals

(GOOD,) = to_batch([Interaction.between("a", "b", attributes={"x": 1, "v": [1, 2]}, time=1)]).to_pylist()
ALICE = {"role": "payer", "type": "node", "id": "alice"}
LABEL = {"kind": Kind.LABEL, "relation": "fraud", "participants": [ALICE], "attributes": []}


def among_good_rows(changes):
    return pa.RecordBatch.from_pylist([GOOD | changes, GOOD, GOOD | changes, GOOD], EVENTS).slice(1)


def with_payer(**changes):
    return {"participants": [ALICE | {"role": "payee"}, ALICE | changes]}


def with_value(**value):
    return {"attributes": [{"name": "first", "vector": []}, {"name": "x"} | value]}


def numbered(count):
    return {"attributes": [{"name": str(index), "number": 1} for index in range(count)]}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"time": limits.LATEST_TIME + 1}, "outside the years 1 to 9999"),
        ({"time": limits.EARLIEST_TIME - 1}, "outside the years 1 to 9999"),
        ({"time": None}, "time is missing"),
        ({"participants": None}, "participants is missing"),
        ({"kind": 8}, "kind is unknown"),
        ({"event_id": "é" * 2049}, "event_id is longer than 4,096 bytes"),
        ({"relation": "r" * 1025}, "relation is longer than 1,024 bytes"),
        ({"stream": "s"}, "both a stream and a sequence"),
        ({"sequence": 1}, "both a stream and a sequence"),
        ({"stream": "", "sequence": 1}, "both a stream and a sequence"),
        ({"stream": ""}, "both a stream and a sequence"),
        ({"stream": "s", "sequence": -1}, "sequence is negative"),
        ({"participants": []}, "no participants"),
        ({"participants": [ALICE] * 10_001}, "more than 10,000 participants"),
        ({"kind": Kind.ADD_EDGE, "participants": [ALICE]}, "needs a target"),
        ({"kind": Kind.ADD_NODE}, "names one entity"),
        (with_payer(id=""), "participant 'payer' has an empty id"),
        (with_payer(id=None), "participant 'payer' has an empty id"),
        (with_payer(id="i" * 4097), "more than 4,096 bytes in its id"),
        (with_payer(type=""), "has an empty type"),
        (with_payer(type="a\x1fb"), "control character in its type"),
        (with_payer(role=None), "has no role"),
        (with_value(number=math.nan), "attribute 'x' is NaN"),
        (with_value(number=-math.inf), "attribute 'x' is NaN, infinite"),
        (with_value(number=1e39), "beyond 1e38"),
        (with_value(vector=[1, math.nan]), "attribute 'x' holds a NaN"),
        (with_value(vector=[None]), "attribute 'x' holds a NaN"),
        (with_value(vector=[0] * 16_385), "more than 16,384 numbers"),
        (with_value(text="t" * 65_537), "longer than 65,536 bytes"),
        (with_value(), "exactly one value"),
        (with_value(number=1, text="1"), "exactly one value"),
        (with_value(name="", number=1), "empty name"),
        (with_value(name="first", number=1), "attribute 'first' is given twice"),
        (numbered(2001), "more than 2,000 attributes"),
        (LABEL | {"relation": ""}, "names no target"),
        (LABEL | {"attributes": [{"name": "value", "boolean": True}]}, "one class or one number"),
        (LABEL | {"attributes": [{"name": "value", "text": ""}]}, "one class or one number"),
    ],
)
def test_only_the_invalid_row_is_refused(changes, reason):
    ((row, given),) = refusals(among_good_rows(changes))
    assert row == 1 and reason in given


@pytest.mark.parametrize(
    "changes",
    [
        {"time": limits.LATEST_TIME},
        {"time": limits.EARLIEST_TIME},
        {"participants": [ALICE] * 10_000},
        {"stream": "s", "sequence": 0},
        with_payer(id="\x1f" * 4096),
        with_value(vector=[0] * 16_384),
        with_value(text=""),
        numbered(2000),
        LABEL,
        LABEL | {"attributes": [{"name": "value", "number": 0}]},
    ],
)
def test_a_row_at_a_limit_is_accepted(changes):
    assert refusals(among_good_rows(changes)) == []


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"query_id": ""}, "query_id"),
        ({"top": 0}, "top must be"),
        ({"top": 10_001}, "top must be"),
        ({"horizon": math.nan}, "horizon"),
        ({"time": 2**62}, "outside the years"),
        ({"entities": (Entity("node", ""),)}, "empty id"),
    ],
)
def test_an_invalid_query_is_refused(changes, reason):
    with pytest.raises(BadRecord, match=reason):
        decode_query(encode(Query(Question.NEXT_NODE, **{"query_id": "q"} | changes)))


def test_an_event_is_no_query():
    with pytest.raises(BadRecord, match="expected a Query, not Interaction"):
        decode_query(encode(Interaction.between("a", "b")))
