"""`graphtide worker`"""

import signal
from pathlib import Path
from typing import Annotated

import typer

from graphtide_workers.cli.inputs import Bootstrap, Config, prepare_models

Shards = Annotated[int | None, typer.Option(min=1, help="How many parts the graph is in. Default: 1.")]
OntologyFile = Annotated[
    Path | None, typer.Option("--ontology", metavar="FILE", help="The ontology. Default: the model's.")
]


def worker(
    model: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="From `graphtide train`. Default: the live one, or an untrained one."
        ),
    ] = None,
    train: Annotated[
        bool | None, typer.Option("--train/--no-train", help="Keep learning from the stream. Default: on.")
    ] = None,
    shards: Shards = None,
    ontology: OntologyFile = None,
    bootstrap: Bootstrap = None,
    config: Config = None,
) -> None:
    """Turn published events into predictions, and answer queries, until Ctrl-C.

    It creates its topics, and resumes from its database. Start more, with the same settings, to scale.
    """
    from graphtide.model import Model
    from graphtide_workers.app.monitor import Monitor
    from graphtide_workers.app.worker import Worker
    from graphtide_workers.runtime.logs import log_to_stderr
    from graphtide_workers.web.decisions import Decisions

    overrides = {"kafka.bootstrap": bootstrap, "worker.train": train, "shards": shards, "ontology": ontology}
    settings = prepare_models(config, overrides)
    log_to_stderr(settings)
    running = Worker(settings, Model.load(model) if model else None)

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one ends it at once, which is safe too
        running.stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    decisions = Decisions(running.pipeline, running.job_of, running.url_of)
    with Monitor(
        settings, running.status, running.pipeline.progress.lag, running.pipeline, decisions
    ) as monitor:
        running.url = monitor.advertised_url
        running.on_commit.append(monitor.record)
        running.run()
