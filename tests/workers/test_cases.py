"""Cases on the real broker: through failures, and from the command line, live and for a file."""

import json
from contextlib import closing

import pytest
from typer.testing import CliRunner

from graphtide.store.case_filing import CaseFiling
from graphtide.store.database import StoreUnavailable
from graphtide_schemas.codec import decode, encode
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.json_lines import prediction_lines
from graphtide_workers.cases.keeper import CaseKeeper
from graphtide_workers.cli import build_app
from graphtide_workers.control.deployment import join
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.runtime.process import variables_for
from graphtide_workers.runtime.status import KeeperStatus
from tests.support.cases import alert, announcements, assert_cases_exactly_once, every_case, verdicts_sent
from tests.support.topics import expire, read_messages, write_values
from tests.support.workers import (
    drain,
    publish,
    read_predictions,
    running,
    wait_for,
    worker_settings,
    world,
    world_model,
)


def command(settings, *arguments, **more):
    arguments = list(map(str, arguments))
    return CliRunner().invoke(
        build_app(), arguments, env=variables_for(settings), catch_exceptions=False, **more
    )


def listed(settings, *arguments, **more):
    lines = command(settings, "cases", "--json", "--top", 1000, *arguments, **more).stdout.splitlines()
    return list(map(json.loads, lines))


@pytest.fixture(scope="module")
def served(broker, tmp_path_factory):
    """The database fails just after Kafka has taken the first cases, and the worker is replaced."""
    folder = tmp_path_factory.mktemp("cases")
    settings = worker_settings(broker, "cases", folder, cases={"min_anomaly": 0.95, "per_day": 4})
    note_announced = CaseFiling.note_announced
    failures = [StoreUnavailable("gone")]

    def fail_once(filing, revision):
        if failures:
            raise failures.pop()
        note_announced(filing, revision)

    with pytest.MonkeyPatch.context() as patch, running(settings, world_model()) as worker:
        patch.setattr(CaseFiling, "note_announced", fail_once)
        publish(settings, world().events.slice(0, 1500))
        drain(worker)
        filing = worker.pipeline.store.case_filing
        wait_for(worker, lambda: filing.progress().announced, "the keeper to go on")
        assert worker.status.keeper.restarts == 1 and not worker.status.unready()
    with running(settings) as worker:
        publish(settings, world().events.slice(1500))
        drain(worker)
    with closing(Pipeline.existing(settings)) as pipeline:
        yield settings, assert_cases_exactly_once(pipeline), pipeline


def test_cases_come_from_anomaly_and_from_risk_with_their_events_attributes(served):
    alerts = [decode(each.value()) for each in read_messages(served[0], served[0].topics.alerts)]
    assert any(each.anomaly < 0.95 for each in alerts) and any((each.risk or 0) < 0.5 for each in alerts)
    assert any(each.relation == "login" and "success" in each.attributes for each in alerts)
    assert not any(case.entity.type == "email" for case in served[1].values())
    assert any(case.displaced for case in served[1].values())


def test_a_scored_file_has_the_workers_cases(served, tmp_path):
    def without_attributes(cases):
        return json.loads(json.dumps(cases), object_hook=lambda fields: fields | {"attributes": None})

    settings = served[0]
    lines = "".join(map(prediction_lines, read_predictions(settings).to_batches()))
    world_model().save(tmp_path / "model.safetensors")
    live = listed(settings)
    assert [each["severity"] for each in live] == sorted((each["severity"] for each in live), reverse=True)
    assert len(live) == sum(not case.displaced for case in served[1].values())
    of_file = listed(settings, "-", "--model", tmp_path / "model.safetensors", input=lines)
    assert without_attributes(of_file) == without_attributes(live)
    with pytest.raises(GraphtideError, match="Give --model"):
        listed(settings, "-", input=lines)

    first = live[0]
    assert first["case_id"] in command(settings, "cases", "-n", 1).stdout
    assert first["alerts"][-1]["event_id"] in command(settings, "cases", "--case", first["case_id"]).stdout


def test_a_verdict_on_a_case_is_one_on_each_of_its_events(served):
    settings, cases, pipeline = served
    case = max(cases.values(), key=lambda each: each.severity)
    command(settings, "verdict", case.case_id, "attack")
    assert verdicts_sent(settings) == [(each.event_id, "attack") for each in case.alerts]
    assert [each["case_id"] for each in listed(settings, "--state", "attack")] == [case.case_id]
    step(pipeline)
    assert announcements(settings)[case.case_id][-1].verdict == "attack"
    command(settings, "verdict", case.case_id, "withdraw")
    assert verdicts_sent(settings)[len(case.alerts) :] == [(each.event_id, None) for each in case.alerts]
    assert listed(settings, "--state", "attack") == []
    with pytest.raises(GraphtideError, match="There is no case"):
        command(settings, "verdict", "case-aaaaaaaaaaaa", "benign")


def step(pipeline):
    keeper = CaseKeeper(pipeline, KeeperStatus(), None)
    keeper.step()
    keeper.close(cleanly=True)


def test_the_keeper_passes_over_junk_and_alerts_that_have_expired(broker, prefix, tmp_path, caplog):
    settings = worker_settings(broker, prefix, tmp_path)
    topic = settings.topics.alerts
    with closing(join(settings, None)) as pipeline:
        write_values(settings, topic, [encode(alert("lost"))])
        expire(settings, [topic])
        write_values(settings, topic, [b"junk", None, *[encode(alert("kept"))] * 2500])
        step(pipeline)
        assert [(each.entity.id, each.alert_count) for each in every_case(pipeline.store.cases).values()] == [
            ("kept", 2500)
        ]
    assert "dropped offsets 0 to 1" in caplog.text and f"{topic}/0@1 is passed over" in caplog.text
