"""`graphtide reshard`"""

from typing import Annotated

import typer

from graphtide_workers.cli.inputs import Bootstrap, Config, prepare_models
from graphtide_workers.cli.terminal import note, progress_bars


def reshard(
    shards: Annotated[
        int | None, typer.Option(min=1, help="How many. Default: the setting `shards`, else as many as now.")
    ] = None,
    allow_expired: Annotated[
        bool,
        typer.Option("--allow-expired", help="Go on although Kafka has dropped unread records, or offsets."),
    ] = False,
    bootstrap: Bootstrap = None,
    config: Config = None,
) -> None:
    """Deal the state out to another number of shards, from the snapshots. Nothing is lost or repeated.

    Give it the workers' settings. Running workers stop; start them again with the new number.
    If it is interrupted, run it again.
    """
    from graphtide.store import Store
    from graphtide_workers.control.generations import repeatable_after_kafka_fails
    from graphtide_workers.operations import reshard as operation

    settings = prepare_models(config, {"kafka.bootstrap": bootstrap, "shards": shards})
    if "shards" not in settings.model_fields_set and (current := Store(settings).deployments.current()):
        settings = settings.model_copy(update={"shards": (current.resharding or current).shards})
    with repeatable_after_kafka_fails(), progress_bars() as report:
        deployment = operation.reshard(settings, allow_expired, report)
    note(f"The state is ready. Start the workers with shards = {deployment.shards}.")
