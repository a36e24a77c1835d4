"""Records to test with: fixed ones, and strategies that draw any valid one."""

from datetime import UTC, datetime

import pyarrow as pa
from hypothesis import settings
from hypothesis import strategies as st

from graphtide_schemas.columns import PREDICTIONS
from graphtide_schemas.fields import to_fields
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.records import (
    Belief,
    GraphEvent,
    Interaction,
    Label,
    NextTime,
    Participant,
    Partner,
    Prediction,
)

NOON = datetime(2026, 5, 1, 12, tzinfo=UTC)

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)

_texts = st.text(max_size=6)
_ids = st.text(min_size=1, max_size=6)
_types = st.sampled_from(["node", "card", "gerät"])
_floats = st.floats(-65536, 65536, width=32)
_times = st.datetimes(timezones=st.just(UTC))
_entities = st.builds(Entity, _types, _ids)
_values = st.one_of(st.floats(-1e38, 1e38), st.booleans(), _texts, st.lists(_floats, max_size=3))
_attributes = st.dictionaries(_ids, _values, max_size=3)


def _tuples(items, fewest=0):
    return st.lists(items, min_size=fewest, max_size=3).map(tuple)


_participants = _tuples(st.builds(Participant, _texts, _types, _ids), 1)


@st.composite
def events(draw):
    shared = {"time": draw(_times), "event_id": draw(st.none() | _ids)}
    if draw(st.booleans()):
        shared |= {"stream": draw(_ids), "sequence": draw(st.integers(0, 2**63 - 1))}
    kind = draw(st.sampled_from(Kind))
    if kind == Kind.INTERACTION:
        return Interaction(draw(_texts), draw(_participants), draw(_attributes), **shared)
    if kind == Kind.LABEL:
        return Label(draw(_entities), draw(_ids), draw(st.none() | _ids | _floats), **shared)
    ends = draw(_entities), draw(_entities) if "EDGE" in kind.name else None
    return GraphEvent(kind, *ends, draw(_texts), draw(_attributes), draw(st.booleans()), **shared)


predictions = st.builds(
    Prediction,
    _ids,
    _times,
    st.sampled_from([kind for kind in Kind if kind != Kind.LABEL]),
    _texts,
    _participants,
    _floats,
    _floats,
    _ids,
    _tuples(_texts),
    _tuples(st.builds(Partner, _types, _ids, _floats)),
    st.none() | st.builds(NextTime, _floats, _floats, _floats, _floats),
    _tuples(
        st.builds(
            Belief,
            _types,
            _ids,
            _ids,
            st.none() | _ids,
            _floats,
            st.dictionaries(_ids, _floats),
            st.none() | _floats,
            _tuples(_ids),
        )
    ),
    _tuples(_texts),
    _tuples(_tuples(_floats)),
    st.integers(0, 9999),
)


def prediction(event_id, anchor="alice", kind=Kind.INTERACTION, anomaly=0.5, **more):
    entities = (Participant("source", "node", anchor), Participant("target", "shop", "corner"))
    return Prediction(event_id, NOON, kind, "", entities, 0.25, anomaly, "v1", **more)


def prediction_batch(records):
    rows = [to_fields(each)[1] | {"kind": each.kind} for each in records]
    return pa.RecordBatch.from_pylist(rows, PREDICTIONS)
