"""Joining a pipeline: the first worker records what it runs with, and later ones are checked against that."""

import logging
from typing import NoReturn

from graphtide.config.ontology import Ontology
from graphtide.config.settings import Settings
from graphtide.model import Model
from graphtide.sources.records import Parser
from graphtide.store import Store
from graphtide.store.deployments import Deployment
from graphtide_schemas.errors import GraphtideError
from graphtide_workers.control.generations import check_database, is_behind_kafka, replace_inbox
from graphtide_workers.control.ontologies import contradictions, with_declared, with_model
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.control.sources import source_reader, with_sources
from graphtide_workers.kafka.topics import Inputs, describe_sources, prepare_inbox, prepare_inputs

log = logging.getLogger(__name__)


def join(settings: Settings, model: Model | None) -> Pipeline:
    """A `model` that the store has not seen goes live. One that it has changes nothing, so a restart undoes
    neither the trainer's work nor a rollback."""
    inputs = prepare_inputs(settings)
    sources = describe_sources(settings)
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
            deployment = _grown(current, declared, model)
        check_sources(settings, deployment.ontology)
        deployment = with_sources(deployment, sources, inputs.partitions)
        if deployment == current or store.deployments.replace(current, deployment):
            break
    if store.models.live() is None or current is None:
        store.models.promote(deployment.first_model, new_state=True)
    if model and model.version != deployment.first_model:
        _offer(store, model)
    prepare_inbox(settings, deployment.generation)
    if current is None:
        replace_inbox(settings, store, deployment)  # from now on, a worker with another database is refused
    pipeline = Pipeline(settings, store, deployment, inputs.partitions)
    _check_offsets(pipeline)
    return pipeline


def check_sources(settings: Settings, ontology: Ontology) -> None:
    """Before any of their records is refused for a fault of the settings."""
    for source in settings.sources:
        Parser(settings, source.format)
        source_reader(source, ontology)


def place_new_partitions(pipeline: Pipeline) -> None:
    """Of the sources. If the deployment changes meanwhile, they are left for the next call."""
    current = pipeline.deployment
    grown = with_sources(current, describe_sources(pipeline.settings), pipeline.routers)
    if grown != current:
        pipeline.store.deployments.replace(current, grown)


def declared_ontology(settings: Settings, model: Model | None) -> Ontology | None:
    if settings.ontology is None:
        return None
    ontology = Ontology.load(settings.ontology)
    if model and (conflicts := contradictions(ontology, model.ontology)):
        raise GraphtideError(f"{settings.ontology} is not the model's ontology: {'; '.join(conflicts)}.")
    return ontology


def _first(
    settings: Settings, store: Store, inputs: Inputs, declared: Ontology | None, model: Model | None
) -> Deployment:
    prepare_inbox(settings, 1)
    live = store.models.live()
    model = model or (store.models.load(live.version) if live else Model.untrained(declared))
    store.models.add(model, "worker")
    deployment = Deployment(
        generation=1,
        shards=settings.shards,
        ontology=declared or model.ontology,
        first_model=model.version,
        topic_ids=inputs.topic_ids,
    )
    return with_model(deployment, model.version, model.ontology)


def check_topics(deployment: Deployment, inputs: Inputs) -> None:
    if deployment.topic_ids != inputs.topic_ids:
        _refuse("The input topics are not those that the state in this database was made from")


def check_not_retired(deployment: Deployment) -> None:
    if deployment.resharding:
        raise GraphtideError(
            "A reshard is under way. If it was interrupted, "
            f"run: graphtide reshard --shards {deployment.resharding.shards}"
        )
    if deployment.retired:
        _refuse("A rebuild is under way, or was interrupted")


def _check(settings: Settings, current: Deployment, inputs: Inputs) -> None:
    check_not_retired(current)
    if current.shards != settings.shards:
        raise GraphtideError(
            f"The state is in {current.shards} shards, but shards is {settings.shards}. "
            f"Set it to {current.shards}, or run: graphtide reshard --shards {settings.shards}"
        )
    check_topics(current, inputs)


def _check_offsets(pipeline: Pipeline) -> None:
    """Before any router starts, as one without offsets would route everything again."""
    for shard in range(pipeline.deployment.shards):
        saved = pipeline.snapshots(f"shard-{shard}").latest_notes() or {}
        if saved.get("offset") and _is_uncommitted(pipeline, shard):
            raise lost_offset_error(shard)


def _is_uncommitted(pipeline: Pipeline, shard: int) -> bool:
    """The prompt reading comes first, as the settled one waits for any transaction that is open."""
    readings = (pipeline.offsets.read([(pipeline.inbox, shard)], settled=each) for each in (False, True))
    return not any(committed for (committed,) in readings)


def lost_offset_error(shard: int) -> GraphtideError:
    return GraphtideError(
        f"Kafka has lost the committed offset of shard {shard}, as it does after a long stop, so going on "
        "could repeat predictions. To go on from the snapshots, run: graphtide reshard --allow-expired"
    )


def _grown(current: Deployment, declared: Ontology | None, model: Model | None) -> Deployment:
    if declared:
        current = with_declared(current, declared)
    return with_model(current, model.version, model.ontology) if model else current


def _offer(store: Store, model: Model) -> None:
    live = store.models.live()
    assert live is not None
    if not store.models.add(model, "worker"):
        if live.version != model.version:
            log.info("The live model stays %s. To change it, run: graphtide models promote", live.version)
    elif live.held:
        log.warning("Model %s is stored, but a rollback holds %s live.", model.version, live.version)
    else:
        store.models.promote(model.version)


def _refuse(cause: str) -> NoReturn:
    raise GraphtideError(f"{cause}. To make new state from the input topics, run: graphtide rebuild")
