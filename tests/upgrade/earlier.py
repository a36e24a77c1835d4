"""A pipeline's life before the upgrade. It runs on the earlier release, so its imports are that one's."""

import json
import sys
from pathlib import Path

import pyarrow as pa
from graphtide_workers.pipeline import Pipeline
from graphtide_workers.process import WorkerProcess

import graphtide
from graphtide import Client, Publisher, Query, Question, load_settings
from graphtide.simulate import cybersecurity
from graphtide.training import TrainingSettings, train


def main(tree, stopped_at, killed_at, total):
    assert Path(graphtide.__file__).is_relative_to(tree), graphtide.__file__
    settings = load_settings()
    world = cybersecurity(seed=3, events=total)
    with pa.ipc.new_file("events.arrow", world.events.schema) as writer:
        writer.write_batch(world.events)
    model = train(world.events.slice(0, stopped_at), world.ontology, TrainingSettings(effort=0.1))
    assert model.beliefs
    model.save("model")

    with WorkerProcess(settings, Path("model"), Path("earlier-1.log")) as worker:
        pipeline = Pipeline.existing(settings)
        serve(worker, pipeline, world.events.slice(0, stopped_at))
        worker.wait_until(lambda: trained_on(pipeline), 900)

    # Its second life ends in a crash, so that the inbox holds more than the snapshots.
    calm = settings.worker.model_copy(update={"train": False, "snapshot_seconds": 3600})
    with WorkerProcess(settings.model_copy(update={"worker": calm}), log=Path("earlier-2.log")) as worker:
        serve(worker, pipeline, world.events.slice(stopped_at, killed_at - stopped_at))
        answers = ask(settings, world)
        worker.child.kill()
    Path("earlier.json").write_text(json.dumps({"answers": answers, "trained_on": trained_on(pipeline)}))


def serve(worker, pipeline, events):
    with Publisher(pipeline.settings) as publisher:
        publisher.publish_batch(events)
    worker.wait_until(lambda: not any(map(any, pipeline.progress.lag())))


def trained_on(pipeline):
    return (pipeline.snapshots("trainer").latest_notes() or {}).get("report", {}).get("events")


def ask(settings, world):
    domains = sorted(entity for entity in world.classes if entity.type == "domain")[:40]
    with Client(settings) as client:
        return [
            {
                "entity": entity,
                "belief": [(each.name, each.score) for each in belief.ranked],
                "neighbours": [each.entities[0] for each in neighbours.ranked],
            }
            for entity in domains
            if (belief := answer(client, Query(Question.BELIEF, (entity,), relation="reputation")))
            and (neighbours := answer(client, Query(Question.NEIGHBOURS, (entity,))))
        ]


def answer(client, query):
    try:
        return client.ask(query)
    except graphtide.client.asking.QueryFailed:  # the stream has not come to this entity yet
        return None


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
