"""`graphtide rebuild`"""

from typing import TYPE_CHECKING, Annotated

import typer

from graphtide_schemas.errors import GraphtideError
from graphtide_workers.cli.inputs import Bootstrap, Config, prepare_models
from graphtide_workers.cli.terminal import note, progress_bars
from graphtide_workers.cli.worker import OntologyFile, Shards

if TYPE_CHECKING:
    from graphtide.config.settings import Settings
    from graphtide_workers.app.worker import Worker


def rebuild(
    model: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|VERSION", help="The model to go on with. Default: this database's live one."
        ),
    ] = None,
    untrained: Annotated[bool, typer.Option("--untrained", help="Go on with an untrained model.")] = False,
    wait: Annotated[bool, typer.Option(help="Make the state here. Otherwise the next workers do.")] = True,
    allow_expired: Annotated[
        bool, typer.Option("--allow-expired", help="Go on although the first input records have expired.")
    ] = False,
    shards: Shards = None,
    ontology: OntologyFile = None,
    bootstrap: Bootstrap = None,
    config: Config = None,
) -> None:
    """Replace the state with one made from the input topics. No prediction is repeated.

    For an ontology that was changed and not just added to, or when the database is lost.
    Running workers stop; start them again with the new settings.
    """
    from pathlib import Path

    from graphtide.model import Model
    from graphtide.store import Store
    from graphtide_workers.control.deployment import declared_ontology
    from graphtide_workers.control.generations import repeatable_after_kafka_fails
    from graphtide_workers.control.rebuild import check_inputs_are_whole, start_generation

    if model and untrained:
        raise GraphtideError("Give --model or --untrained, not both.")
    overrides = {"kafka.bootstrap": bootstrap, "worker.train": False, "shards": shards, "ontology": ontology}
    settings = prepare_models(config, overrides)
    store = Store(settings)
    chosen = Model.untrained(declared_ontology(settings, None)) if untrained else None
    if model:
        chosen = Model.load(model) if Path(model).exists() else store.models.load(model)
    with repeatable_after_kafka_fails():
        if not allow_expired:
            check_inputs_are_whole(settings)
        deployment = start_generation(settings, store, chosen)
    if wait:
        _catch_up(settings)
    note(f"Rebuilt with model {deployment.first_model}. Start the workers with shards = {deployment.shards}.")


def _catch_up(settings: "Settings") -> None:
    import time
    from concurrent.futures import ThreadPoolExecutor

    from graphtide_workers.app.worker import Worker

    worker = Worker(settings)
    total = sum(worker.pipeline.progress.lag().routers)
    with ThreadPoolExecutor(1) as pool, progress_bars() as report:
        running = pool.submit(worker.run)
        try:
            while not running.done() and _has_more(worker, total):
                report("Rebuilding", min(_routed(worker), total), total)
                time.sleep(0.25)
            report("Rebuilding", total, total)
        finally:
            worker.stop()
        running.result()


def _has_more(worker: "Worker", total: int) -> bool:
    """On a live stream the lag never reaches 0, so being well past what was there at first is enough."""
    is_past = _routed(worker) > total + worker.pipeline.rows_ahead * worker.pipeline.routers
    return not is_past and any(map(any, worker.pipeline.progress.lag()))


def _routed(worker: "Worker") -> int:
    return sum(router.routed for router in worker.status.routers.values())
