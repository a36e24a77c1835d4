"""Any model takes over the running state, and the ontology grows with it."""

from contextlib import closing

import pyarrow as pa
import pytest
from typer.testing import CliRunner

from graphtide.config.ontology import Ontology
from graphtide.engine import Engine
from graphtide.model import Model
from graphtide.online import OnlineSettings
from graphtide.training import TrainingSettings, train
from graphtide_schemas.codec import to_batch
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.kinds import Entity
from graphtide_schemas.records import Interaction, Label
from graphtide_workers.cli import build_app
from graphtide_workers.control.deployment import join
from graphtide_workers.runtime.process import variables_for
from graphtide_workers.trainer.agent import TrainerAgent
from tests.support.topics import expire
from tests.support.workers import (
    assert_served_as,
    drain,
    publish,
    read_predictions,
    running,
    wait_for,
    worker_settings,
    world,
    world_model,
)


def models(settings, *arguments):
    command = ["models", *map(str, arguments)]
    CliRunner().invoke(build_app(), command, env=variables_for(settings), catch_exceptions=False)


def with_target(ontology, **target):
    parts = ontology.model_dump()
    parts["targets"]["standing"] = {"entity": "user", **target}
    return Ontology.model_validate(parts)


def test_a_model_of_another_seed_and_with_a_new_target_takes_over_and_is_rolled_back(
    broker, prefix, tmp_path
):
    settings = worker_settings(broker, prefix, tmp_path)
    events = world().events
    first = world_model()
    grown = with_target(world().ontology, classes=["good", "bad"])
    other = train(events.slice(0, 600), grown, TrainingSettings(effort=0.02, seed=7))
    other.save(tmp_path / "other")
    engine = Engine(first)
    expected = []

    def serve(model, start):
        wait_for(worker, lambda: worker.status.shards[0].model_version == model.version, "the switch")
        publish(settings, events.slice(start, 200))
        drain(worker)
        expire(settings, settings.topics.inputs)
        engine.switch(model)
        expected.append(engine.process(events.slice(start, 200)))

    with running(settings, first) as worker:
        drain(worker)
        serve(first, 0)
        models(settings, "import", tmp_path / "other")
        models(settings, "promote", other.version)
        serve(other, 200)
        models(settings, "rollback")
        serve(first, 400)
    assert (worker.pipeline.deployment.generation, worker.pipeline.deployment.ontology) == (1, grown)
    assert_served_as(read_predictions(settings), pa.concat_batches(expected))


def test_the_ontology_is_all_that_the_file_and_the_models_declare_and_none_may_contradict(
    broker, prefix, tmp_path
):
    def joined(declared, model=None):
        (tmp_path / "ontology.toml").write_text(declared.to_toml())
        settings = worker_settings(broker, prefix, tmp_path, ontology=tmp_path / "ontology.toml")
        with closing(join(settings, model)) as pipeline:
            return pipeline.deployment.ontology

    base = world().ontology
    two, three = (with_target(base, classes=classes) for classes in (["a", "b"], ["a", "b", "c"]))
    assert joined(base) == base
    assert joined(base, Model.untrained(three)) == three
    assert joined(base) == joined(two, Model.untrained(two)) == three
    with pytest.raises(GraphtideError, match=r"targets\.standing was removed"):
        joined(base)

    settings = worker_settings(broker, prefix, tmp_path)
    for classes in ([], ["b", "a"]):
        contrary = Model.untrained(with_target(base, classes=classes))
        contrary.save(tmp_path / "contrary")
        models(settings, "import", tmp_path / "contrary")
        with pytest.raises(GraphtideError, match=r"targets\.standing\.classes.*graphtide rebuild"):
            models(settings, "promote", contrary.version)
        with pytest.raises(GraphtideError, match=r"targets\.standing\.classes.*graphtide rebuild"):
            join(settings, contrary)


def test_a_worker_without_a_model_gains_a_target_that_is_added_to_the_ontology(broker, prefix, tmp_path):
    def labelled(first, count):
        records = []
        for number in range(first, first + count):
            user = number * 7 % 40
            records.append(
                Interaction.between(f"u{user}", f"v{user % 2}", time=60 * number, event_id=f"e{number:05}")
            )
            if number % 4 == 0:
                labelled_user = number // 4 % 40
                label = ["good", "bad"][labelled_user % 2]
                records.append(
                    Label(Entity("node", f"u{labelled_user}"), "standing", label, time=60 * number)
                )
        return to_batch(records)

    settings = worker_settings(broker, prefix, tmp_path)
    (tmp_path / "ontology.toml").write_text('targets.standing.classes = ["good", "bad"]')
    with running(settings) as worker:
        first = worker.pipeline.live_version
        with closing(TrainerAgent(worker.pipeline, OnlineSettings(first_round=1000, effort=0.1))) as agent:
            join(settings.model_copy(update={"ontology": tmp_path / "ontology.toml"}), None).close()
            publish(settings, labelled(0, 1000))
            drain(worker)
            wait_for(worker, lambda: agent.step() or agent.trainer.last_report, "a round of learning")
        wait_for(worker, lambda: worker.status.shards[0].model_version != first, "the switch")
        publish(settings, labelled(1000, 1))
        drain(worker)
    last = read_predictions(settings).sort_by("event_id").to_pylist()[-1]
    assert {belief["target"] for belief in last["beliefs"]} == {"standing"}
