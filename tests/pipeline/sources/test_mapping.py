"""Records in their producers' shapes, as events and labels."""

import json
import random

import pyarrow as pa
import pytest

from graphtide import GraphtideError, Settings
from graphtide.config.ontology import Ontology
from graphtide.config.source_topics import SourceSettings
from graphtide.files import read_events
from graphtide.sources.reader import SourceReader
from graphtide.sources.records import Parser

COLUMNS = {"time": "paid_at", "source": "card", "target": "shop", "event_id": "id"}
PAYMENT = {"id": "p1", "paid_at": "2026-03-01T10:00:00Z", "card": "c1", "shop": 7, "amount": 12.5}
TEN_O_CLOCK = 1_772_359_200_000_000
STAMP = 1_800_000_000_000
FRAUD = {"entities": {"card": {}}, "targets": {"fraud": {"entity": "card", "classes": ["no", "yes"]}}}


def read(records, ontology=None, columns=COLUMNS, **source):
    values = [json.dumps(each).encode() if isinstance(each, dict | list) else each for each in records]
    source = SourceSettings(topic="t", columns=columns, **source)
    reader = SourceReader(source, Ontology.model_validate(ontology or {}))
    return reader.read(Parser(Settings(), "json").parse(values), [STAMP] * len(values))


def attributes(event):
    return {
        each.pop("name"): next(value for value in each.values() if value is not None)
        for each in event["attributes"]
    }


def test_a_topic_and_a_file_of_the_same_records_give_the_same_events(tmp_path):
    records = [
        PAYMENT | {"id": f"p{n}", "card": {"id": f"c{n % 3}", "Bank": " x "}, "online": n > 2, "at": [n, 1.5]}
        for n in range(6)
    ]
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    columns = COLUMNS | {"source": "card_id"}
    file = read_events(path, **columns)
    expected = file.slice(0, 6).drop_columns(["stream", "sequence"])
    for ontology, given in ((None, columns), (None, columns | {"source": "card.id"}), (file.ontology, {})):
        assert read(records, ontology, given).events.select(expected.schema.names).equals(expected)


@pytest.mark.parametrize("seed", range(3))
def test_what_a_record_becomes_does_not_depend_on_its_neighbours(seed):
    odd = {
        "paid_at": [
            1772359200,
            1772359200000,
            1772359200.5,
            "1772359200",
            "2026-03-01 10:00",
            "13/01/2026",
            "02/01/2026",
            "soon",
            "2026-02-30T10:00:00Z",
            "2026-03-01 10:00:00.25",
            "2026-03-01T10:00:00.5+02:00",
            None,
            [1],
            {"a": 1},
            1e300,
            True,
        ],
        "card": [7, 7.0, "7.0", "a|b", 2**70, "", None, ["a", "b"], [{"id": 3}], {"id": 1}, 1.5],
        "amount": [1, "12", "1,5", "NA", "x", True, None, [1], 1e60],
        "note": [1, 2.5, "1", True, [1, 2], ["a"], [], {"deep": {"er": 1}}, None],
        "op": ["add_edge", "nonsense", None],
        "id": [5, None, ""],
    }
    chance = random.Random(seed)
    records = [
        PAYMENT | {name: chance.choice(odd[name]) for name in chance.sample(sorted(odd), 2)}
        for _ in range(60)
    ]
    records += [b"{", b"", None, b"[1]", b'{"card": "\xff"}', {}]
    ontology = {"columns": {"attributes": {"amount": "number"}}}
    together = read(records, ontology)
    alone = [read([each], ontology) for each in records]
    refused = dict(together.refused)
    for position, (record, each) in enumerate(zip(records, alone, strict=True)):
        assert (position in refused) == bool(each.refused), (record, refused.get(position), each.refused)
    assert together.events.to_pylist() == pa.concat_batches([each.events for each in alone]).to_pylist()
    assert 10 < len(together.events) < 55


def test_each_refusal_names_its_cause():
    records = [PAYMENT | {"paid_at": "soon"}, b"{", PAYMENT, PAYMENT | {"card": None}, b"\0\0\0\0\1\2", None]
    events, positions, refused = read([*records, b"\0\0\0\0\1" + json.dumps(PAYMENT).encode()])
    assert positions.tolist() == [2, 6]
    assert events["time"].to_pylist() == [TEN_O_CLOCK] * 2
    assert attributes(events.to_pylist()[0]) == {"amount": 12.5}
    causes = ["'soon' in column 'paid_at'", "not valid JSON", "'card' should name", 'format = "avro"', "null"]
    assert all(cause in reason for cause, (_, reason) in zip(causes, refused, strict=True))


def test_records_with_fields_of_their_own_are_read_in_groups():
    records = [PAYMENT | {f"key{n}": n} for n in range(400)] + [PAYMENT | {f"k{n}": n for n in range(5000)}]
    events, _, refused = read(records)
    assert attributes(events.to_pylist()[399]) == {"amount": 12.5, "key399": 399}
    assert refused == [(400, "it has more than 4,000 fields")]


def test_a_label_in_the_events_is_no_attribute():
    (event,) = read([PAYMENT | {"fraud": "yes"}], {"columns": {"label_column": "fraud"}}).events.to_pylist()
    assert attributes(event) == {"amount": 12.5}


def test_labels_take_their_class_and_else_kafkas_time():
    records = [{"who": 1, "is": "YES", "time": "2026-03-01T10:00Z"}, {"who": 2, "is": "no"}]
    records += [{"who": 3, "is": "maybe"}, {"who": 4}, {"is": "no"}]
    events, _, refused = read(records, FRAUD, {"label_entity": "who", "label_column": "is"}, labels=True)
    assert [
        (each["time"], each["relation"], each["participants"][0], attributes(each))
        for each in events.to_pylist()
    ] == [
        (TEN_O_CLOCK, "fraud", {"role": "node", "type": "card", "id": "1"}, {"value": "yes"}),
        (STAMP * 1000, "fraud", {"role": "node", "type": "card", "id": "2"}, {"value": "no"}),
    ]
    assert [position for position, _ in refused] == [2, 3, 4]


def test_settings_that_could_not_work_are_refused():
    with pytest.raises(GraphtideError, match="no target 'label' is declared"):
        read([], labels=True)
    with pytest.raises(GraphtideError, match=r"registry\.url"):
        Parser(Settings(), "avro")
    for topics, cause in ((["a", "a"], "listed twice"), (["graphtide.labels"], "own topics")):
        with pytest.raises(ValueError, match=cause):
            Settings(sources=[{"topic": each} for each in topics])
