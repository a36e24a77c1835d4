"""`graphtide demo`."""

from pathlib import Path
from typing import Annotated

import typer

from graphtide_workers.cli.inputs import FILE_HELP, Config, FileFlags, prepare_models, with_file_flags
from graphtide_workers.cli.terminal import note


@with_file_flags
def demo(
    flags: FileFlags,
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help=FILE_HELP, show_default=False)] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Stay up with the dashboard, until Ctrl-C.")] = False,
    out: Annotated[
        typer.FileBinaryWrite | None,
        typer.Option(metavar="JSONL", help="Save the predictions, as `graphtide score` prints them."),
    ] = None,
    save_model: Annotated[Path | None, typer.Option(metavar="MODEL", help="Save the trained model.")] = None,
    events: Annotated[int, typer.Option(min=2000, help="How many rows to simulate without FILE.")] = 12_000,
    effort: Annotated[float, typer.Option(min=0.01, help="Scales how long to train; `train` uses 1.")] = 0.3,
    seed: Annotated[int, typer.Option(min=0, help="Of the simulation and of training.")] = 0,
    config: Config = None,
) -> None:
    """Train a model, stream events through real Kafka and a worker, and see how good the predictions were.

    Without FILE it simulates a company's network, with planted attacks. It runs a broker and a database
    of its own, in a temporary folder.
    """
    from graphtide_workers.cli.demo.show import Show
    from graphtide_workers.cli.demo.stream import from_file, simulated

    if file is None and flags != FileFlags():
        raise typer.BadParameter("the flags for reading FILE need a FILE")
    stream = from_file(flags.read(file, guess=True)) if file else simulated(seed, events)
    note(stream.description)
    Show(stream, prepare_models(config), seed, effort).run(keep, out, save_model)
