import json
import logging
import socket
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pyarrow as pa
import pytest
from prometheus_client.parser import text_string_to_metric_families

from graphtide.config.settings import Settings
from graphtide.engine import Engine
from graphtide.model import Model
from graphtide_schemas.codec import to_batch
from graphtide_schemas.columns import PREDICTIONS
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.kinds import Kind
from graphtide_schemas.records import Interaction
from graphtide_workers.app.monitor import Monitor
from graphtide_workers.control.progress import Lag
from graphtide_workers.monitoring.accuracy import LiveAccuracy
from graphtide_workers.monitoring.metrics import CATALOGUE, Readings
from graphtide_workers.runtime.logs import log_to_stderr
from graphtide_workers.runtime.status import (
    LONG_WORK_SECONDS,
    STUCK_SECONDS,
    RouterStatus,
    ShardStatus,
    WorkerStatus,
)
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]


def get(url, **headers):
    try:
        with urlopen(Request(url, headers=headers)) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def monitor(status=None, **web):
    return Monitor(Settings(web={"port": 0, **web}), status or WorkerStatus(), lambda: Lag([7], [0, 5]))


def test_probes_tell_a_starting_worker_from_a_stuck_one():
    status = WorkerStatus(shards={1: ShardStatus(state="replaying")}, assigned=True)
    with monitor(status) as running:
        assert get(f"{running.url}/healthz")[0] == 200
        assert get(f"{running.url}/readyz") == (503, "shard 1 is replaying\n")
        status.shards[1].state = "running"
        assert get(f"{running.url}/readyz")[0] == 200
        status.shards[1].stepped -= STUCK_SECONDS + 1
        assert get(f"{running.url}/healthz") == (503, "shard 1 has stopped stepping\n")


def test_compiling_and_restoring_are_not_stuck_for_a_long_while():
    shard, status = ShardStatus(), WorkerStatus(is_warming_up=True)
    status.assignment_changed -= STUCK_SECONDS + 1
    assert (status.stuck(), status.unready()) == ([], ["it is loading its kernels"])
    status = WorkerStatus(shards={1: shard}, assigned=True)
    with shard.computing():
        shard.stepped -= STUCK_SECONDS + 1
        assert (status.stuck(), status.unready()) == ([], ["shard 1 is opening"])
        shard.stepped -= LONG_WORK_SECONDS
        assert status.stuck() == ["shard 1 has stopped stepping"]


def test_metrics_follow_the_status():
    shard = ShardStatus(events=12, model_version="v1", sizes={"bytes": 99}, latency=0.03)
    shard.snapshot_at = time.monotonic() - 40
    status = WorkerStatus(routers={0: RouterStatus(dead_letters=3)}, shards={1: shard})
    with monitor(status) as running:
        running.record(1, None, predictions([]))
        wait_until(lambda: running.readings.lag, "the lag to be read")
        families = text_string_to_metric_families(get(f"{running.url}/metrics")[1])
    found = {
        (sample.name.removeprefix("graphtide_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }
    assert found["events_total", "1"] == 12
    assert found["dead_letters_total", "0"] == 3
    assert (found["input_lag_records", "0"], found["shard_lag_rows", "1"]) == (7, 5)
    assert (found["state_bytes", "1"], found["model_info", "1", "v1"]) == (99, 1)
    assert found["latency_seconds_sum", "1"] == 0.03
    assert found["snapshot_age_seconds", "1"] >= 40


def test_the_engines_counts_of_wrong_times_are_exported():
    times = [*range(1000, 1200), 10**9, 10**9, 0, 1200]
    engine = Engine(Model.untrained())
    engine.replay(to_batch(Interaction.between("a", "b", time=each) for each in times))
    readings = Readings(WorkerStatus(shards={0: ShardStatus(sizes=engine.sizes(), snapshot_at=0)}))
    found = {
        entry.name: dict(entry.read(readings))[0,]
        for entry in CATALOGUE
        if entry.labels == ("shard",) and entry.name != "shard_lag_rows"
    }
    assert (found["future_events_total"], found["late_events_total"]) == (2, 1)
    assert None not in found.values()


def test_flagged_predictions_are_counted():
    readings = Readings(WorkerStatus())
    events = to_batch(
        Interaction.between("a", "b", attributes={"new": 1.0} if at else {}, time=at) for at in range(4)
    )
    for _ in range(2):
        readings.activity.record(Engine(Model.untrained()).process(events))
        readings.activity.digest()
    (entry,) = (each for each in CATALOGUE if each.name == "flagged_total")
    assert dict(entry.read(readings)) == {
        ("unknown_attribute",): 6,
        ("unknown_entity",): 2,
        ("warming_up",): 8,
    }


def test_the_manual_lists_every_metric():
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert [entry.name for entry in CATALOGUE if f"`{entry.name}`" not in manual] == []


def test_a_token_guards_all_but_probes_and_metrics():
    with monitor(token="sésame") as running:
        for path in ("/", "/entity?id=1", "/api/overview", "/api/entity?id=1", "/static/style.css"):
            assert get(running.url + path)[0] == 401
        assert get(running.url, Authorization="Bearer wrong")[0] == 401
        assert get(running.url, Authorization="Basic !")[0] == 401
        assert get(running.url, Authorization="Basic bWU6c8Opc2FtZQ==")[0] == 200
        assert get(f"{running.url}/metrics")[0] == 200


def test_without_a_token_the_dashboard_is_for_loopback_only(monkeypatch):
    assert Settings().web.host == "127.0.0.1"
    with monitor() as running:
        assert get(running.url)[0] == 200
        assert get(running.url, Host="rebound.example")[0] == 403
    listen = socket.create_server
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: listen(("127.0.0.1", 0)))
    with monitor(host="0.0.0.0") as running:
        assert get(running.url) == (403, "Off loopback the dashboard needs a token: set web.token.")
        assert get(f"{running.url}/healthz")[0] == 200
    with monitor(host="0.0.0.0", token="sesame") as running:
        assert get(running.url, Host="dashboard.example")[0] == 401
        assert get(running.url, Host="dashboard.example", Authorization="Bearer sesame")[0] == 200


def test_only_the_default_port_gives_way():
    with monitor() as first:
        port = int(first.url.rpartition(":")[2])
        with pytest.raises(GraphtideError, match=f"web.port {port}"), monitor(port=port):
            pass
        settings = Settings(web=type(Settings().web).model_construct(set(), port=port))
        with Monitor(settings, WorkerStatus(), lambda: None) as second:
            assert second.url != first.url
            assert get(f"{second.url}/healthz")[0] == 200


def predictions(rows):
    def entities(names):
        return [{"type": "node", "id": name} for name in names]

    return pa.RecordBatch.from_pylist(
        [
            {
                "time": seconds * 1_000_000,
                "kind": Kind.INTERACTION,
                "relation": "",
                "entities": entities(parties),
                "next_partners": entities(listed),
                "next_time": {"low": 5, "high": 15},
            }
            for seconds, parties, listed in rows
        ],
        PREDICTIONS,
    )


@pytest.mark.parametrize("size", [1, 2, 6])
def test_each_forecast_is_judged_by_its_anchors_next_event(size):
    batch = predictions(
        [
            (0, "ab", "cb"),
            (1, "xb", "q"),
            (10, "ac", "bd"),  # listed first, in time
            (12, "aed", "b"),  # listed second, too soon
            (20, "xb", "b"),  # a repeat that was not listed, too late
            (20, "xb", "b"),  # a repeat that was listed first, with no wait to judge
        ]
    )
    accuracy = LiveAccuracy()
    for start in range(0, len(batch), size):
        accuracy.observe(batch.slice(start, size))
    assert accuracy.shares() == pytest.approx(
        {"partner_first": 0.5, "partner_listed": 0.75, "partner_repeated": 0.5, "wait_covered": 1 / 3}
    )


def test_logs_are_json_lines_without_secrets(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    kafka = {"username": "me", "password": "hunter2"}
    log_to_stderr(Settings(kafka=kafka, database_url="postgresql://me:p%40ss@db/x", web={"token": 'to"ken'}))
    log = logging.getLogger("graphtide_workers.test")
    log.info("two\nlines, %s", 'to"ken', extra={"shard": 3})
    log.error("failed", exc_info=ValueError("hunter2, p@ss and p%40ss"))
    logging.captureWarnings(False)
    first, second = map(json.loads, capsys.readouterr().err.splitlines())
    assert (first["level"], first["message"], first["shard"]) == ("info", "two\nlines, ***", 3)
    assert second["exception"] == "ValueError: ***, *** and ***"
