"""A real upgrade: a release's worker and trainer stop, the inputs expire, and today's carry on.

python -m tests.upgrade.run
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa

from graphtide import Client, Entity, Query, Question
from graphtide.client.dead_letters import read_dead_letters
from graphtide.online import OnlineSettings
from graphtide_workers.broker import LocalBroker
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.operations.reshard import reshard
from graphtide_workers.runtime.process import WorkerProcess
from tests.support.topics import expire, write_values
from tests.support.workers import predicted_ids, publish, read_predictions, worker_settings

RELEASE = "9ef6ebe"  # 0.2.0
STOPPED_AT = 3000
KILLED_AT = 3500
RESHARDED_AT = 6000
TOTAL = 6500

SETTINGS = """
shards = 2
kafka.bootstrap = "{bootstrap}"
topics = {{ prefix = "upgrade", partitions = 2 }}
web.port = 0
"""


def check_upgrade(tree, folder):
    with LocalBroker() as broker:
        settings = worker_settings(broker, "upgrade", folder, partitions=2, shards=2)
        write_values(settings, settings.topics.interactions, [b"not avro"])
        (folder / "graphtide.toml").write_text(SETTINGS.format(bootstrap=broker.bootstrap))
        print(f"Running {RELEASE}, which first compiles its kernels.", flush=True)
        run_earlier(tree, folder)
        earlier = json.loads((folder / "earlier.json").read_text())
        events = pa.ipc.open_file(folder / "events.arrow").get_batch(0)
        expire(settings, settings.topics.inputs)
        with closing(Pipeline.existing(settings)) as pipeline:  # so that the trainer cannot start over unseen
            expire(settings, [pipeline.inbox], pipeline.snapshots("trainer").latest_notes()["offsets"])

        print("Running today's worker.", flush=True)
        with WorkerProcess(settings, folder / "model", folder / "today-1.log"):
            check_answers(settings, earlier["answers"])
        training = settings.model_copy(update={"worker": settings.worker.model_copy(update={"train": True})})
        # The producer sends its last thousand events again, as it may after a restart.
        serve(
            training, events.slice(KILLED_AT - 1000, RESHARDED_AT - KILLED_AT + 1000), earlier["trained_on"]
        )

        print("Resharding.", flush=True)
        expire(settings, settings.topics.inputs)
        three = settings.model_copy(update={"shards": 3})
        reshard(three)
        serve(three, events.slice(RESHARDED_AT - 1000))

        predictions = read_predictions(settings)
        assert sorted(predictions["event_id"].to_pylist()) == predicted_ids(events)
        assert not any("warming_up" in flags for flags in predictions["flags"].to_pylist())
        assert len(list(read_dead_letters(settings))) == 1
        print(f"Each of {len(predictions):,} events was predicted once.")


def run_earlier(tree, folder):
    path = os.pathsep.join(str(tree / part) for part in ("schemas", "pipeline", "workers"))
    script = Path(__file__).with_name("earlier.py")
    command = [sys.executable, script, tree, *map(str, (STOPPED_AT, KILLED_AT, TOTAL))]
    subprocess.run(command, cwd=folder, env={**os.environ, "PYTHONPATH": path}, check=True)


def check_answers(settings, earlier):
    """The same neighbours, and nearly the same beliefs."""
    changes = []
    with Client(settings) as client:
        for before in earlier:
            entities = (Entity(*before["entity"]),)
            neighbours = client.ask(Query(Question.NEIGHBOURS, entities)).ranked
            assert sorted(list(each.entities[0]) for each in neighbours) == sorted(before["neighbours"]), (
                entities
            )
            classes = client.ask(Query(Question.BELIEF, entities, relation="reputation")).ranked
            changes += [abs(each.score - dict(before["belief"])[each.name]) for each in classes]
    print(
        f"{len(earlier)} entities' beliefs moved by {np.mean(changes):.4f}, and {max(changes):.4f} at most."
    )
    assert len(earlier) >= 10 and np.mean(changes) < 0.02


def serve(settings, events, trained_before=None):
    """With `trained_before`, also until the trainer has had its next round."""
    publish(settings, events)
    with WorkerProcess(settings) as worker, closing(Pipeline.existing(settings)) as pipeline:
        worker.wait_until(lambda: not any(map(any, pipeline.progress.lag())))
        if trained_before:
            snapshots = pipeline.snapshots("trainer")
            worker.wait_until(lambda: snapshots.latest_notes()["report"]["events"] > trained_before, 900)
            report = snapshots.latest_notes()["report"]
            print(f"The trainer went on from {trained_before:,} events: {report}")
            assert trained_before + OnlineSettings().first_round <= report["events"] <= RESHARDED_AT


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tree", type=Path, help="where to keep the release, so that it compiles only once")
    with tempfile.TemporaryDirectory(prefix="graphtide-upgrade-") as name:
        tree = (parser.parse_args().tree or Path(name, "release")).resolve()
        if not tree.exists():
            archive = subprocess.check_output(["git", "archive", RELEASE], cwd=Path(__file__).parents[2])
            tree.mkdir(parents=True)
            subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
        check_upgrade(tree, Path(name))


if __name__ == "__main__":
    main()
