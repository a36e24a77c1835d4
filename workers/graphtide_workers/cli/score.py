"""`graphtide score`: the workers' engine on a file, without Kafka."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from graphtide_workers.cli.inputs import Config, File, FileFlags, History, prepare_models, with_file_flags
from graphtide_workers.cli.terminal import progress_bars


@with_file_flags
def score(
    file: File,
    flags: FileFlags,
    model: Annotated[Path, typer.Option("--model", "-m", metavar="MODEL", help="From `graphtide train`.")],
    history: History = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Changes the speed, never the results.")] = 4096,
    next_partners: Annotated[
        int | None, typer.Option(min=0, max=1000, help="How many to list. Default: 5; 0 is faster.")
    ] = None,
    embeddings: Annotated[bool, typer.Option("--embeddings", help="Add the entities' embeddings.")] = False,
    config: Config = None,
) -> None:
    """Score FILE, and print one line of JSON for each event, in time order.

    The graph starts empty, or as --history leaves it. The results are those of a worker with one shard.
    FILE is read as the model's training file was.
    """
    from graphtide.engine import Engine
    from graphtide.model import Model
    from graphtide_schemas.json_lines import prediction_lines

    settings = prepare_models(
        config, {"outputs.next_partners": next_partners, "outputs.embeddings": embeddings or None}
    )
    loaded = Model.load(model)
    events = flags.read(file, loaded.ontology, history=history)
    engine = Engine(loaded, settings.outputs, settings.capacity)
    done = 0
    # A bar would tear through lines that go to the same terminal.
    with progress_bars(shown=not sys.stdout.isatty()) as report:
        for batch in events.history_batches():
            engine.replay(batch)
            done += len(batch)
            report("Scoring", done, len(events))
        for batch in events.batches(batch_size):
            sys.stdout.buffer.write(prediction_lines(engine.process(batch)).encode())
            done += len(batch)
            report("Scoring", done, len(events))
    sys.stdout.flush()
