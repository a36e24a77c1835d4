"""Start a new generation: empty state, which the workers then fill from the input topics."""

from contextlib import closing
from typing import Any

from graphtide.config.ontology import Ontology
from graphtide.config.settings import Settings
from graphtide.model import Model
from graphtide.store import Store
from graphtide.store.deployments import Deployment, Emitted
from graphtide_schemas.errors import GraphtideError
from graphtide_workers.control.deployment import check_sources, declared_ontology
from graphtide_workers.control.generations import (
    begin,
    has_workers,
    origin_of,
    retire,
    strangers_error,
)
from graphtide_workers.control.ontologies import contradictions, with_model
from graphtide_workers.control.pipeline import Pipeline, group_name
from graphtide_workers.control.sources import noted_lanes
from graphtide_workers.inbox.lanes import LANES
from graphtide_workers.inbox.messages import QUERY_LANE
from graphtide_workers.kafka.offsets import Offsets
from graphtide_workers.kafka.topics import Inputs, describe_sources, generations, inbox_shards, prepare_inputs


def check_inputs_are_whole(settings: Settings) -> None:
    """A rebuild deletes the state, and with it the only trace of records that have expired."""
    partitions = range(prepare_inputs(settings).partitions)
    with closing(Offsets(settings.kafka, settings.topics.named("rebuild"))) as offsets:
        topics = settings.topics.inputs[:QUERY_LANE]
        read = [(topic, partition) for topic in topics for partition in partitions]
        read += [
            (each.name, number) for each in describe_sources(settings) for number in range(each.partitions)
        ]
        expired = sum(offsets.bounds(*each)[0] for each in read)
    if expired:
        raise GraphtideError(
            f"The first {expired:,} input records have expired, and the new state would lack them. "
            "To go on without them, add --allow-expired."
        )


def start_generation(settings: Settings, store: Store, model: Model | None) -> Deployment:
    """This database's workers stop. If it is interrupted, run it again."""
    inputs = prepare_inputs(settings)
    old = store.deployments.current()
    others = [each for each in generations(settings) if not old or each > old.generation]
    if not old and not others:
        raise GraphtideError("There is nothing to rebuild: no worker has run yet. Start `graphtide worker`.")
    if any(has_workers(settings, generation) for generation in others):
        raise strangers_error(settings)
    if model is None and others:
        raise GraphtideError(
            f"The topics {settings.topics.prefix}.* were last served with another database. Check "
            "database_url and, for SQLite, the current directory. "
            "If that database is lost, give --model or --untrained."
        )
    model, ontology = _model_and_ontology(settings, store, model, old)
    check_sources(settings, ontology)
    store.models.add(model, "rebuild")

    retired = old and retire(settings, store, old)
    finished = [retired] if retired else []
    finished += [_as_kafka_knows_it(settings, inputs, generation, ontology) for generation in others]
    earlier: list[Emitted] = []
    for deployment in finished:
        emitted = _fence_and_read(Pipeline(settings, store, deployment, inputs.partitions))
        earlier += [
            each for each in _for_surviving_topics(deployment, emitted, inputs) if each not in earlier
        ]
    store.models.promote(model.version, new_state=True)
    new = Deployment(
        generation=max(each.generation for each in finished) + 1,
        shards=settings.shards,
        ontology=ontology,
        first_model=model.version,
        topic_ids=inputs.topic_ids,
        sources=max(finished, key=lambda each: each.generation).sources,
        earlier=earlier,
    )
    new = with_model(new, model.version, model.ontology)
    begin(settings, store, retired, new)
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
    if declared and (conflicts := contradictions(declared, model.ontology)):
        raise GraphtideError(
            f"The live model was trained with another ontology: {'; '.join(conflicts)}. "
            "Give one that fits with --model, or start from none with --untrained."
        )
    return model, declared or (old.ontology if old else model.ontology)


def _as_kafka_knows_it(settings: Settings, inputs: Inputs, generation: int, ontology: Ontology) -> Deployment:
    """A generation of another database. Its committed offsets still say what was predicted."""
    origin = origin_of(settings, generation) or Deployment(
        generation=generation,
        shards=inbox_shards(settings, generation),
        ontology=ontology,
        first_model="",
        topic_ids=inputs.topic_ids,
    )
    group = group_name(settings, "offsets", generation)
    lanes = noted_lanes(settings, group, origin.sources, describe_sources(settings))
    return origin.model_copy(update={"sources": lanes})


def _fence_and_read(pipeline: Pipeline) -> Emitted:
    pipeline.fence_routers()
    pipeline.fence_shards()
    # After a long stop Kafka has forgotten the offsets. The last snapshots then say the same.
    notes: list[dict[str, Any]] = [
        note or pipeline.snapshots(f"shard-{shard}").latest_notes() or {}
        for shard, note in enumerate(pipeline.progress.shard_notes(settled=True))
    ]
    committed = [pipeline.progress.router_offsets(router, settled=True) for router in range(pipeline.routers)]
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
    survives += [True] * (LANES - len(survives))  # a source that was made again has other lanes

    def kept(by_router: dict[int, list[int]]) -> dict[int, list[int]]:
        return {
            router: [offset * survives[lane] for lane, offset in enumerate(offsets)]
            for router, offsets in by_router.items()
        }

    return [
        Emitted(ontology=each.ontology, predicted=list(map(kept, each.predicted)), routed=kept(each.routed))
        for each in [*retired.earlier, emitted]
    ]
