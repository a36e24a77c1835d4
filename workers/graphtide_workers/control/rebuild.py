"""Start a new generation: empty state, which the workers then fill from the input topics."""

from contextlib import closing
from typing import Any

from graphtide.config.ontology import Ontology
from graphtide.config.settings import Settings
from graphtide.model import Model
from graphtide.store import Store
from graphtide.store.deployments import Deployment, Emitted
from graphtide_schemas.errors import GraphtideError
from graphtide_workers.control.deployment import declared_ontology
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.inbox.messages import QUERY_LANE
from graphtide_workers.kafka.offsets import Offsets
from graphtide_workers.kafka.topics import Inputs, delete_inbox, generations, inbox_shards, prepare_inputs


def check_inputs_are_whole(settings: Settings) -> None:
    """A rebuild deletes the state, and with it the only trace of records that have expired."""
    partitions = range(prepare_inputs(settings).partitions)
    with closing(Offsets(settings.kafka, settings.topics.named("rebuild"))) as offsets:
        topics = settings.topics.inputs[:QUERY_LANE]
        expired = sum(offsets.bounds(topic, partition)[0] for topic in topics for partition in partitions)
    if expired:
        raise GraphtideError(
            f"The first {expired:,} input records have expired, and the new state would lack them. "
            "To go on without them, add --allow-expired."
        )


def start_generation(settings: Settings, store: Store, model: Model | None) -> Deployment:
    """Workers that still run are fenced, and stop. If it is interrupted, run it again."""
    inputs = prepare_inputs(settings)
    inboxes = generations(settings)
    old = store.deployments.current()
    model, ontology = _model_and_ontology(settings, store, model, old)
    store.models.add(model, "rebuild")

    retired = (old or _as_kafka_knows_it(settings, inputs, inboxes, ontology)).model_copy(
        update={"retired": True}
    )
    _replace(store, old, retired)
    emitted = _fence_and_read(Pipeline(settings, store, retired, inputs.partitions))
    store.models.promote(model.version, new_state=True)
    new = Deployment(
        generation=max([retired.generation, *inboxes]) + 1,
        shards=settings.shards,
        ontology=ontology,
        first_model=model.version,
        topic_ids=inputs.topic_ids,
        earlier=_for_surviving_topics(retired, emitted, inputs),
    )
    _replace(store, retired, new)
    for generation in inboxes:
        delete_inbox(settings, generation)
    return new


def _model_and_ontology(
    settings: Settings, store: Store, model: Model | None, old: Deployment | None
) -> tuple[Model, Ontology]:
    declared = declared_ontology(settings, model)
    if model:
        return model, declared or model.ontology
    live = store.models.live()
    model = store.models.load(live.version) if live else Model.untrained(declared)
    if declared and not model.trained:
        model = Model.untrained(declared)
    if declared and (conflicts := declared.conflicts_with(model.ontology)):
        raise GraphtideError(
            f"The live model was trained with another ontology: {'; '.join(conflicts)}. "
            "Give one that fits with --model, or start from none with --untrained."
        )
    return model, declared or (old.ontology if old else model.ontology)


def _as_kafka_knows_it(
    settings: Settings, inputs: Inputs, inboxes: list[int], ontology: Ontology
) -> Deployment:
    """When the database is lost, the committed offsets still say what was predicted."""
    if not inboxes:
        raise GraphtideError("There is nothing to rebuild: no worker has run yet. Start `graphtide worker`.")
    shards = inbox_shards(settings, max(inboxes))
    return Deployment(
        generation=max(inboxes), shards=shards, ontology=ontology, first_model="", topic_ids=inputs.topic_ids
    )


def _fence_and_read(pipeline: Pipeline) -> Emitted:
    routers, shards = range(pipeline.routers), range(pipeline.deployment.shards)
    for owner in [*(f"router-{each}" for each in routers), *(f"shard-{each}" for each in shards)]:
        pipeline.fence(owner)
    # After a long stop Kafka has forgotten the offsets. The last snapshots then say the same.
    notes: list[dict[str, Any]] = [
        note or pipeline.snapshots(f"shard-{shard}").latest_notes() or {}
        for shard, note in enumerate(pipeline.progress.shard_notes(settled=True))
    ]
    committed = [pipeline.progress.router_offsets(router, settled=True) for router in routers]
    pipeline.close()
    return Emitted(
        ontology=pipeline.deployment.ontology,
        predicted=[dict(enumerate(note.get("offsets", []))) for note in notes],
        routed={
            router: [each.offset if each else 0 for each in lanes] for router, lanes in enumerate(committed)
        },
    )


def _for_surviving_topics(retired: Deployment, emitted: Emitted, inputs: Inputs) -> list[Emitted]:
    """Nothing has been emitted for a topic that was made again."""
    survives = [old == new for old, new in zip(retired.topic_ids, inputs.topic_ids, strict=True)]

    def kept(by_router: dict[int, list[int]]) -> dict[int, list[int]]:
        return {
            router: [offset * survives[lane] for lane, offset in enumerate(offsets)]
            for router, offsets in by_router.items()
        }

    return [
        Emitted(ontology=each.ontology, predicted=list(map(kept, each.predicted)), routed=kept(each.routed))
        for each in [*retired.earlier, emitted]
    ]


def _replace(store: Store, expected: Deployment | None, deployment: Deployment) -> None:
    if not store.deployments.replace(expected, deployment):
        raise GraphtideError("Something else changed this pipeline during the rebuild. Run it again.")
