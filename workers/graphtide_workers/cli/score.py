"""`graphtide score`: the workers' engine on a file, without Kafka."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from graphtide_workers.cli.inputs import (
    Config,
    File,
    FileFlags,
    History,
    Verdicts,
    prepare_models,
    with_file_flags,
)
from graphtide_workers.cli.outputs import Csv, Out, check_out, replacing
from graphtide_workers.cli.terminal import note, progress_bars


@with_file_flags
def score(
    file: File,
    flags: FileFlags,
    model: Annotated[Path, typer.Option("--model", "-m", metavar="MODEL", help="From `graphtide train`.")],
    history: History = None,
    verdicts: Verdicts = None,
    out: Out = None,
    as_csv: Csv = False,
    batch_size: Annotated[int, typer.Option(min=1, help="Changes the speed, never the results.")] = 4096,
    next_partners: Annotated[
        int | None, typer.Option(min=0, max=1000, help="How many to list. Default: 5; 0 is faster.")
    ] = None,
    embeddings: Annotated[bool, typer.Option("--embeddings", help="Add the entities' embeddings.")] = False,
    config: Config = None,
) -> None:
    """Score FILE, and print a line of JSON for each event in time order, or write a flat table.

    The graph starts empty, or as --history leaves it. The results are those of a worker with one shard.
    FILE is read as the model's training file was.
    """
    from graphtide.engine import Engine
    from graphtide.files.verdicts import NO_VERDICTS, PlacedVerdicts, read_verdicts
    from graphtide.frames.writing import PredictionWriter, format_of
    from graphtide.model import Model

    format = format_of(out) if out else "csv" if as_csv else "jsonl"
    if out:
        check_out(out, (file, history, flags.labels, verdicts))
    settings = prepare_models(
        config, {"outputs.next_partners": next_partners, "outputs.embeddings": embeddings or None}
    )
    loaded = Model.load(model)
    events = flags.read(file, loaded.ontology, history=history)
    placed = NO_VERDICTS
    if verdicts:
        placed = PlacedVerdicts.among(events, events.times, read_verdicts(verdicts, events.ontology.columns))
        for each in placed.notes:
            note(each)
    engine = Engine(loaded, settings.outputs, settings.capacity)
    done = 0
    # A bar would tear through lines that go to the same terminal.
    bars = progress_bars(shown=bool(out) or not sys.stdout.isatty())
    with replacing(out) if out else nullcontext(sys.stdout.buffer) as written, bars as report:
        writer = PredictionWriter(written, format, loaded.ontology)
        for batch in events.history_batches():
            engine.replay(placed.added_to(batch, done))
            done += len(batch)
            report("Scoring", done, len(events))
        for batch in events.batches(batch_size):
            writer.write(engine.process(placed.added_to(batch, done)))
            done += len(batch)
            report("Scoring", done, len(events))
        writer.close()
