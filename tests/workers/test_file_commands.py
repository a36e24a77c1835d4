"""init, train, score and demo, run as the manual shows them."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from graphtide.config.ontology import Ontology
from graphtide_schemas.errors import GraphtideError
from tests.support.examples import code_blocks, run_command

ROWS = 600


def run(line):
    return run_command(*shlex.split(line))


def as_process(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The manual's files, continued."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    payments, chargebacks = code_blocks("docs/your-data.md", "csv")
    for row in range(ROWS - payments.count("\n") + 1):
        card, shop = random.integers(25), random.integers(12)
        time = np.datetime64("2024-03-02T00:00") + np.timedelta64(row, "h")
        payments += f"{time},p{row + 9},c{card},s{shop},{row % 90}.5\n"
        chargebacks += f"p{row + 9},fraud\n" * int(shop == 3)
    Path("payments.csv").write_text(payments)
    Path("chargebacks.csv").write_text(chargebacks)


def test_the_manual_takes_a_file_to_predictions():
    for line in code_blocks("docs/your-data.md", "sh")[0].splitlines():
        result = run(line.removeprefix("graphtide ") + " --effort 0.02" * (" train " in line))
    predictions = [json.loads(line) for line in result.stdout.splitlines()]
    assert len(predictions) == ROWS
    assert [each["id"] for each in predictions[0]["entities"]] == ["c7", "p1", "s2"]
    assert any(belief["type"] == "payment" for belief in predictions[-1]["beliefs"])

    small = run(line.removeprefix("graphtide ") + " --batch-size 7").stdout.splitlines()
    intensities = [json.loads(each)["intensity"] for each in small]
    np.testing.assert_allclose(intensities, [each["intensity"] for each in predictions], rtol=1e-4)

    run(line.removeprefix("graphtide ") + " --out scores.parquet")
    table = pl.read_parquet("scores.parquet")
    assert table["payment_id"].to_list() == [each["entities"][1]["id"] for each in predictions]
    beliefs = [next(one for one in each["beliefs"] if one["type"] == "payment") for each in predictions]
    np.testing.assert_allclose(table["risk"], [each["classes"][0]["probability"] for each in beliefs])
    as_csv = pl.read_csv(run(line.removeprefix("graphtide ") + " --csv").stdout.encode(), schema=table.schema)
    assert as_csv.equals(table)


def test_scoring_after_a_history_gives_the_end_of_scoring_the_whole():
    header, *rows = Path("payments.csv").read_text().splitlines(keepends=True)
    Path("earlier.csv").write_text("".join([header, *rows[:500]]))
    Path("later.csv").write_text("".join([header, *rows[500:]]))
    labels = "--labels chargebacks.csv --label-delay 2d"
    roles = "--time paid_at --role card --role shop --role payment_id"
    run(f"train earlier.csv {roles} {labels} --effort 0.02 --out model")

    def scores(files):
        lines = map(json.loads, run(f"score {files} -m model {labels}").stdout.splitlines())
        return np.array(
            [(each["intensity"], each["anomaly"], each["beliefs"][-1]["value"]) for each in lines]
        )

    whole = scores("payments.csv")
    np.testing.assert_allclose(scores("later.csv --history earlier.csv"), whole[500:], rtol=1e-4)
    assert not np.allclose(scores("later.csv"), whole[500:], rtol=0.1)
    with pytest.raises(GraphtideError, match=r"payments.csv, line 601: the history must end before"):
        scores("later.csv --history payments.csv")


def test_the_manuals_library_example_and_ontology(capsys):
    exec(code_blocks("docs/your-data.md", "python")[0], {})
    assert capsys.readouterr().out == f"{ROWS} payment\n"
    Path("manual.toml").write_text(code_blocks("docs/ontology.md", "toml")[0])
    drafted = run("init payments.csv --ontology manual.toml --labels chargebacks.csv --out again.toml")
    assert "card: card c7" in drafted.stderr
    assert Ontology.load("again.toml") == Ontology.load("manual.toml")


def test_no_input_is_overwritten():
    before = Path("payments.csv").read_text()
    for line in (
        "init payments.csv --out payments.csv",
        "train payments.csv --out ./payments.csv",
        "score payments.csv -m model --out payments.csv",
    ):
        with pytest.raises(GraphtideError, match="another --out"):
            run(line)
    assert Path("payments.csv").read_text() == before


def test_an_error_is_one_plain_line():
    Path("bad.csv").write_text("source,target,time\n[b]\x1b[2J,x,1\na,b,[/red]\x1b[2J\n")
    done = as_process("-m", "graphtide_workers.cli", "init", "bad.csv")
    assert done.returncode == 1
    assert done.stderr.startswith("error: bad.csv, line 3: '[/red]\\x1b[2J' in column 'time'")
    assert done.stderr.count("\n") == 1


def test_help_imports_nothing_heavy():
    done = as_process("-X", "importtime", "-m", "graphtide_workers.cli", "--help")
    assert "demo" in done.stdout
    assert not re.search(
        r"\| +(torch|numpy|pyarrow|polars|faust|pydantic|confluent_kafka)$", done.stderr, re.M
    )


def test_the_demo_gives_what_scoring_the_file_gives():
    labels = "--labels chargebacks.csv --label-delay 2d"
    arguments = shlex.split(f"demo payments.csv {labels} --effort 0.02 --out live.jsonl --save-model model")
    done = as_process("-m", "graphtide_workers.cli", *arguments)
    assert done.returncode == 0, done.stderr
    assert re.search(r"mean reciprocal rank +0\.\d+ +recency", done.stdout)
    assert "belief  payment" in done.stdout
    live = [json.loads(line) for line in Path("live.jsonl").read_text().splitlines()]
    scored = [json.loads(line) for line in run(f"score payments.csv -m model {labels}").stdout.splitlines()]
    assert [each["event_id"] for each in live] == [each["event_id"] for each in scored]
    for value in (lambda each: each["intensity"], lambda each: each["beliefs"][-1]["value"]):
        np.testing.assert_allclose(list(map(value, live)), list(map(value, scored)), rtol=1e-3)
