"""The flat table, from made-up predictions."""

import csv
import io

import polars as pl
import pytest

from graphtide import GraphtideError, Participant
from graphtide.config.ontology import Ontology
from graphtide.frames.flat import flat_table
from graphtide.frames.writing import PredictionWriter
from graphtide_schemas.codec import encode
from graphtide_schemas.records import Belief, NextTime, Partner
from tests.support.examples import run_command
from tests.support.records import NOON, prediction, prediction_batch
from tests.support.topics import client_settings, write_values

ONTOLOGY = Ontology.model_validate(
    {
        "entities": {"card": {}, "payment": {"transient": True}},
        "interactions": {"pay": {"roles": {"card": {"type": "card"}, "time": {"many": True}}}},
        "targets": {
            "fraud": {"entity": "payment", "classes": ["fraud", "genuine"]},
            "tier": {"entity": "card", "classes": ["a", "b", "c"]},
            "spend": {"entity": "card"},
        },
    }
)
BELIEFS = (
    Belief("card", "c1", "fraud", "genuine", 0.5, {"fraud": 0.5, "genuine": 0.5}),
    Belief(
        "payment", "p1", "fraud", "genuine", 0.75, {"fraud": 0.25, "genuine": 0.75}, 0.25, ("large", "new")
    ),
    Belief("card", "c1", "tier", "b", 0.5, {"a": 0.25, "b": 0.5, "c": 0.25}),
    Belief("card", "c1", "spend", None, 12.0, {}),
)
FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", " =1", "\uff1d1"]


def written(format, batches, ontology=None):
    writer = PredictionWriter(file := io.BytesIO(), format, ontology)
    for batch in batches:
        writer.write(prediction_batch(batch))
    writer.close()
    return file.getvalue()


def test_each_column():
    full = prediction(
        "e1",
        beliefs=BELIEFS,
        reasons=("new pair", "burst"),
        next_partners=(Partner("shop", "s2", 0.5), Partner("shop", "s3", 0.25)),
        next_time=NextTime(9, 8, 1, 20),
    )
    members = [("card", "card", "c1"), ("time", "node", "x"), ("time", "node", "y"), ("till", "node", "t")]
    full.entities = tuple(Participant(*each) for each in members)
    first, second = flat_table(
        prediction_batch([prediction("-"), full, prediction("e2")])[1:], ONTOLOGY
    ).to_dicts()
    assert first == {
        "event_id": "e1",
        "time": NOON,
        "kind": "interaction",
        "relation": "",
        "card": "c1",
        "time_id": "x|y",
        "others": "till t",
        "risk": 0.25,
        "risk_reasons": "large; new",
        "belief_tier": "b",
        "probability_tier": 0.5,
        "belief_spend": 12,
        "anomaly": 0.5,
        "intensity": 0.25,
        "reasons": "new pair; burst",
        "next_partner": "s2",
        "next_partner_probability": 0.5,
        "next_time_median": 8,
        "next_time_low": 1,
        "next_time_high": 20,
        "flags": "",
        "model_version": "v1",
    }
    assert [second[name] for name in ("card", "risk", "next_partner", "next_time_low")] == [None] * 4


def test_no_text_becomes_a_formula_in_csv_and_parquet_keeps_it():
    texts = [*FORMULAS, "-12.5", 'a;=1,"b"']
    batches = [[prediction(text, anchor=text, reasons=(text,))] for text in texts]
    content = written("csv", batches).decode()
    rows = list(csv.DictReader(io.StringIO(content, newline="")))
    for column in ("event_id", "source", "reasons"):
        assert [row[column] for row in rows] == [f"'{each}" for each in FORMULAS] + texts[-2:]
    assert pl.read_parquet(written("parquet", batches))["source"].to_list() == texts
    hostile = Ontology.model_validate({"interactions": {"x": {"roles": {"=1": {}}}}})
    assert b'"\'=1"' in written("csv", [], hostile)


def test_no_predictions_give_an_empty_table():
    assert pl.read_parquet(written("parquet", [], ONTOLOGY)).shape == (0, 22)


def test_subscribe_writes_the_same_table(broker, prefix, tmp_path, monkeypatch):
    settings = client_settings(broker.bootstrap, prefix)
    monkeypatch.setenv("GRAPHTIDE_TOPICS__PREFIX", prefix)
    records = [prediction("e1", beliefs=BELIEFS), prediction("=e2")]
    write_values(settings, settings.topics.predictions, map(encode, records))
    command = ["subscribe", "--bootstrap", broker.bootstrap, "--idle", 0]
    with pytest.raises(GraphtideError, match="Give --model"):
        run_command(*command, "--out", tmp_path / "live.parquet")
    (tmp_path / "ontology.toml").write_text(ONTOLOGY.to_toml())
    monkeypatch.setenv("GRAPHTIDE_ONTOLOGY", str(tmp_path / "ontology.toml"))
    run_command(*command, "--out", tmp_path / "live.parquet")
    assert pl.read_parquet(tmp_path / "live.parquet").equals(flat_table(prediction_batch(records), ONTOLOGY))
    assert run_command(*command, "--csv").stdout_bytes == written("csv", [records], ONTOLOGY)
    with pytest.raises(GraphtideError, match="exists already"):
        run_command(*command, "--out", tmp_path / "live.parquet")
