"""Verdicts from the command line: to real workers, and from a file."""

import json

import numpy as np
import polars as pl
import pyarrow.compute as pc
import pytest
from typer.testing import CliRunner

from graphtide import Publisher
from graphtide.files import FileError
from graphtide_workers.cli import build_app
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.runtime.process import variables_for
from tests.support.examples import run_command
from tests.support.logins import office, ordinary, stale_password
from tests.support.workers import (
    assert_equals_clean_replay,
    drain,
    publish,
    running,
    wait_for,
    worker_settings,
    world,
    world_model,
)


def test_a_verdict_reaches_every_shard_survives_a_restart_and_is_withdrawn(broker, prefix, tmp_path):
    settings = worker_settings(broker, prefix, tmp_path, shards=2)
    events = world().events
    first, second = events.slice(0, 600).filter(pc.equal(events["relation"][:600], "login"))["event_id"][-2:]

    def wait_for_verdicts(worker, count):
        wait_for(
            worker,
            lambda: [each.sizes.get("verdicts") for each in worker.status.shards.values()] == [count] * 2,
            "verdicts",
        )

    def verdict(*arguments):
        CliRunner().invoke(
            build_app(), ["verdict", *arguments], env=variables_for(settings), catch_exceptions=False
        )

    with running(settings, world_model()) as worker:
        publish(settings, events.slice(0, 600))
        drain(worker)
        verdict(str(first), "attack")
        with Publisher(settings) as publisher:
            publisher.verdict(str(second), "benign")
        wait_for_verdicts(worker, 2)
        publish(settings, events.slice(600, 200))
        drain(worker)
    with running(settings) as worker:
        verdict(str(first), "withdraw")
        wait_for_verdicts(worker, 1)
        publish(settings, events.slice(800, 200))
        drain(worker)
    assert_equals_clean_replay(Pipeline.existing(settings))


@pytest.fixture
def logins(tmp_path, monkeypatch):
    """Files in the working folder. Returns the events, and the rows of a stale password that is no attack."""
    monkeypatch.chdir(tmp_path)
    stale = stale_password(100_000, 5, count=100)
    events = sorted([*ordinary(0, 120_000), *stale], key=lambda each: each.time)
    rows = [
        {
            "event_id": each.event_id,
            "time": each.time,
            **{role: name for role, _, name in each.participants},
            **each.attributes,
        }
        for each in events
    ]
    frame = pl.DataFrame(rows)
    frame.write_csv("logins.csv")
    frame.select(anomalous=~pl.col("success") & (pl.col("user") != "u5")).write_csv("truth.csv")
    office().model.save("model")
    return frame, frame["event_id"].is_in([each.event_id for each in stale]).arg_true().to_numpy()


ROLES = ("--role", "user:user", "--role", "from_host:host", "--role", "to_host:host")


def scores(*verdicts):
    with open("verdicts.csv", "w") as file:
        print(*verdicts, sep="\n", file=file)
    given = ("--verdicts", "verdicts.csv") if verdicts else ()
    lines = run_command("score", "logins.csv", "-m", "model", *ROLES, *given).stdout.splitlines()
    return np.array([json.loads(line)["anomaly"] for line in lines])


def test_a_verdict_in_a_file_counts_after_its_event_or_from_its_time(logins):
    frame, stale = logins
    judged, given, withdrawn = stale[[30, 50, 70]].tolist()
    event_id = frame["event_id"][judged]
    plain = scores()
    at_once = scores("event_id,verdict", f"{event_id},Benign", "other,attack")
    assert np.flatnonzero(at_once != plain)[0] == judged + 1
    assert at_once[stale[31:]].max() < plain[stale[31:]].min()
    timed = scores(
        "event_id,verdict,time",
        f"{event_id},withdraw,{frame['time'][withdrawn]}",
        f"{event_id},benign,{frame['time'][given]}",
    )
    assert np.flatnonzero(timed != plain).tolist() == list(range(given + 1, withdrawn + 1))

    with pytest.raises(FileError, match=r"verdicts.csv, line 3: 'bad' in column 'verdict' is not attack"):
        scores("event_id,verdict", f"{event_id},attack", f"{event_id},bad")
    with pytest.raises(FileError, match=r"No event has an id that verdicts.csv names, such as 'other'"):
        scores("event_id,verdict", "other,attack")


def test_evaluate_measures_verdicts_also_away_from_the_judged_entities(logins):
    frame, stale = logins
    pl.DataFrame({"event_id": frame["event_id"][stale[10:12]], "verdict": "benign"}).write_csv("verdicts.csv")
    arguments = (
        "--truth",
        "truth.csv",
        "--verdicts",
        "verdicts.csv",
        "--test-from",
        "0.5",
        "--measure",
        "anomaly_ap",
    )
    figures = json.loads(
        run_command("evaluate", "logins.csv", "--model", "model", *ROLES, *arguments, "--json").stdout
    )
    assert figures["anomaly_ap"] > figures["anomaly_ap_baseline_without_verdicts"]
    tested = frame[len(frame) // 2 :]
    others = tested.filter(pl.col("user") != "u5")
    assert [figures[f"anomaly_ap{each}_samples"] for each in ("", "_other_anchors", "_other_entities")] == [
        len(tested) - 2,
        len(others),
        len(others.filter(pl.col("to_host") != "srv16")),
    ]
