import json

import pyarrow as pa
from typer.testing import CliRunner

from graphtide.model import Model
from graphtide.online import OnlineSettings
from graphtide_schemas.codec import to_batch
from graphtide_schemas.records import Interaction
from graphtide_workers.cli import build_app
from graphtide_workers.control.deployment import join
from graphtide_workers.runtime.process import variables_for
from graphtide_workers.trainer.agent import TrainerAgent
from tests.support.workers import drain, nudged, publish, read_predictions, running, wait_for, worker_settings


def habits(first, count):
    pairs = ((n, f"u{n * 7 % 23}", f"v{n * 7 % 23 % 11}") for n in range(first, first + count))
    return to_batch(Interaction.between(a, b, time=60 * n, event_id=f"e{n:05}") for n, a, b in pairs)


def test_a_cold_start_learns_switches_every_shard_and_keeps_its_progress(broker, prefix, tmp_path):
    settings = worker_settings(broker, prefix, tmp_path, shards=2)
    online = OnlineSettings(first_round=1000, effort=0.1)
    with running(settings) as worker:
        publish(settings, habits(0, 1200))
        drain(worker)
        agent, models = TrainerAgent(worker.pipeline, online), worker.pipeline.store.models
        wait_for(worker, lambda: agent.step() or agent.trainer.last_report, "a round of learning")
        agent.follower.close()
        learned = models.live().version
        shards = worker.status.shards.values()
        wait_for(worker, lambda: {shard.model_version for shard in shards} == {learned}, "the switch")
        publish(settings, habits(1200, 100))
        drain(worker)

        restarted, followed = TrainerAgent(worker.pipeline, online), []
        wait_for(
            worker,
            lambda: followed.append(restarted.follower.poll()) or restarted.follower.is_caught_up,
            "it",
        )
        restarted.follower.close()
    assert agent.trainer.last_report["events"] == 1200, "each event once, though both shards have most"
    assert restarted.trainer.last_report == agent.trainer.last_report
    assert pa.concat_batches(followed)["event_id"] == habits(1200, 100)["event_id"]
    predictions = read_predictions(settings).sort_by("event_id").to_pylist()
    assert all("warming_up" in each["flags"] for each in predictions[:1200])
    assert {(each["model_version"], "warming_up" in each["flags"]) for each in predictions[1200:]} == {
        (learned, False)
    }


def test_a_workers_own_trainer_process_promotes_a_model(broker, prefix, tmp_path):
    settings = worker_settings(broker, prefix, tmp_path, worker={"train": True})
    with running(settings) as worker:
        first, status = worker.pipeline.live_version, worker.status
        publish(settings, habits(0, OnlineSettings().first_round))
        drain(worker)
        wait_for(worker, lambda: status.shards[0].model_version != first, "the switch")
        publish(settings, habits(5000, 1))
        drain(worker)
        newest = worker.pipeline.store.models.all()[0]
        assert (newest.origin, newest.replaced, status.trainer.restarts) == ("trainer", first, 0)
    last = read_predictions(settings).sort_by("event_id").to_pylist()[-1]
    assert (last["model_version"], "warming_up" in last["flags"]) == (newest.version, False)


def test_the_models_commands(broker, prefix, tmp_path):
    settings = worker_settings(broker, prefix, tmp_path)
    first, second = Model.untrained(), nudged(Model.untrained(), 0)
    join(settings, first)
    second.save(tmp_path / "second")

    def models(*arguments):
        command = ["models", *map(str, arguments)]
        return (
            CliRunner()
            .invoke(build_app(), command, env=variables_for(settings), catch_exceptions=False)
            .stdout
        )

    def statuses():
        return {
            row["version"]: row["status"] for row in map(json.loads, models("list", "--json").splitlines())
        }

    assert models("import", tmp_path / "second").strip() == second.version
    assert statuses() == {first.version: "live", second.version: ""}
    models("promote", second.version)
    models("export", tmp_path / "exported")
    assert (tmp_path / "exported").read_bytes() == second.to_bytes()
    models("rollback")
    assert statuses() == {first.version: "held", second.version: ""}
    models("rollback", "--lift")
    assert statuses()[first.version] == "live"
