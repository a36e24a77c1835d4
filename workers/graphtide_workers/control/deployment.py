"""Joining a pipeline: the first worker records what it runs with, and later ones are checked against that."""

import logging
from typing import NoReturn

from graphtide.config.ontology import Ontology
from graphtide.config.settings import Settings
from graphtide.model import Model
from graphtide.store import Store
from graphtide.store.deployments import Deployment
from graphtide_schemas.errors import GraphtideError
from graphtide_workers.control.generations import check_database, is_behind_kafka, replace_inbox
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.kafka.topics import Inputs, prepare_inbox, prepare_inputs

log = logging.getLogger(__name__)


def join(settings: Settings, model: Model | None) -> Pipeline:
    """A `model` that the store has not seen goes live. One that it has changes nothing, so a restart undoes
    neither the trainer's work nor a rollback."""
    inputs = prepare_inputs(settings)
    store = Store(settings)
    declared = declared_ontology(settings, model)
    while True:
        current = store.deployments.current()
        if is_behind_kafka(settings, current):
            check_database(settings, store.deployments.current())  # another worker may just have begun it
            continue
        if current is None:
            deployment = _first(settings, store, inputs, declared, model)
        else:
            _check(settings, current, inputs)
            deployment = current.model_copy(update={"ontology": _grown(current.ontology, declared, model)})
        if deployment == current or store.deployments.replace(current, deployment):
            break
    if store.models.live() is None or current is None:
        store.models.promote(deployment.first_model, new_state=True)
    if model and model.version != deployment.first_model:
        _offer(store, model)
    prepare_inbox(settings, deployment.generation)
    if current is None:
        replace_inbox(settings, store, deployment)  # from now on, a worker with another database is refused
    return Pipeline(settings, store, deployment, inputs.partitions)


def declared_ontology(settings: Settings, model: Model | None) -> Ontology | None:
    if settings.ontology is None:
        return None
    ontology = Ontology.load(settings.ontology)
    if model and (conflicts := ontology.conflicts_with(model.ontology)):
        raise GraphtideError(f"{settings.ontology} is not the model's ontology: {'; '.join(conflicts)}.")
    return ontology


def _first(
    settings: Settings, store: Store, inputs: Inputs, declared: Ontology | None, model: Model | None
) -> Deployment:
    prepare_inbox(settings, 1)
    live = store.models.live()
    model = model or (store.models.load(live.version) if live else Model.untrained(declared))
    store.models.add(model, "worker")
    return Deployment(
        generation=1,
        shards=settings.shards,
        ontology=declared or model.ontology,
        first_model=model.version,
        topic_ids=inputs.topic_ids,
    )


def _check(settings: Settings, current: Deployment, inputs: Inputs) -> None:
    if current.retired:
        _refuse("A rebuild is under way, or was interrupted")
    if current.shards != settings.shards:
        _refuse(f"The state is in {current.shards} shards, but shards is {settings.shards}")
    if current.topic_ids != inputs.topic_ids:
        _refuse("The input topics are not those that the state in this database was made from")


def _grown(current: Ontology, declared: Ontology | None, model: Model | None) -> Ontology:
    if declared is None and (model is None or not current.conflicts_with(model.ontology)):
        return current
    wanted = declared or (model.ontology if model else current)
    if conflicts := wanted.conflicts_with(current):
        _refuse(f"The ontology may only be added to, but {'; '.join(conflicts)}")
    return wanted


def _offer(store: Store, model: Model) -> None:
    live = store.models.live()
    assert live is not None
    if model.state_format != store.models.load(live.version).state_format:
        _refuse(f"Model {model.version} cannot use the state that the live model made", " --model FILE")
    if not store.models.add(model, "worker"):
        if live.version != model.version:
            log.info("The live model stays %s. To change it, run: graphtide models promote", live.version)
    elif live.held:
        log.warning("Model %s is stored, but a rollback holds %s live.", model.version, live.version)
    else:
        store.models.promote(model.version)


def _refuse(cause: str, options: str = "") -> NoReturn:
    raise GraphtideError(f"{cause}. To make new state from the input topics, run: graphtide rebuild{options}")
