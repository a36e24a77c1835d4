import json

from typer.testing import CliRunner

from graphtide_workers.cli import build_app
from tests.support.examples import run_command
from tests.support.streams import habitual_rows


def test_json_and_report(tmp_path):
    file, report = tmp_path / "events.csv", tmp_path / "report.html"
    file.write_text(
        "source,target,time\n" + "".join(f"{a},{b},{time}\n" for a, b, time in habitual_rows(800))
    )
    result = CliRunner().invoke(build_app(), ["evaluate", str(file), "--json", "--report", str(report)])
    assert result.exit_code == 0, result.output
    figures = json.loads(result.stdout)
    assert {"mrr", "ap", "wait_mae", "wait_coverage", "mrr_baseline_recency"} <= figures.keys()
    assert all(isinstance(figure, int | float) for figure in figures.values())
    assert figures["mrr_low"] < figures["mrr"] < figures["mrr_high"]
    page = report.read_text()
    assert all(
        f"<h2>{heading}</h2>" in page for heading in ("Summary", "Accuracy", "Calibration", "Learning curve")
    )
    assert "http" not in page
    assert "<figcaption>Next partner: rank</figcaption>" in page and "the model is better on" in page


def test_a_history_is_not_measured(tmp_path):
    rows = [f"{a},{b},{time}\n" for a, b, time in habitual_rows(800)]
    for name, part in (("earlier.csv", rows[:700]), ("later.csv", rows[700:])):
        (tmp_path / name).write_text("".join(["source,target,time\n", *part]))
    arguments = ["evaluate", tmp_path / "later.csv", "--history", tmp_path / "earlier.csv", "--json"]
    for share, samples in (("0", 100), ("0.5", 50)):
        figures = json.loads(run_command(*arguments, "--measure", "mrr", "--test-from", share).stdout)
        assert figures["mrr_samples"] == samples


def test_labels_that_were_reported_late_are_measured_as_they_happen(tmp_path):
    rows = [f"{time},{a},{b},e{row}" for row, (a, b, time) in enumerate(habitual_rows(800))]
    (tmp_path / "events.csv").write_text("\n".join(["time,source,target,event_id", *rows]))
    labels = [f"e{row},{row % 7 == 0},{time + 50}" for row, (_, _, time) in enumerate(habitual_rows(800))]
    (tmp_path / "labels.csv").write_text("\n".join(["event_id,label,reported_at", *labels]))
    files = [tmp_path / "events.csv", "--labels", tmp_path / "labels.csv"]
    figures = json.loads(run_command("evaluate", *files, "--measure", "belief_ap", "--json").stdout)
    assert figures["belief_ap_samples"] == 120


def test_the_report_cannot_replace_the_events(tmp_path):
    (file := tmp_path / "events.csv").write_text("source,target,time\n")
    result = CliRunner().invoke(build_app(), ["evaluate", str(file), "--report", str(file)])
    assert result.exit_code == 2
    assert file.read_text() == "source,target,time\n"
