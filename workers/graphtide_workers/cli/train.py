"""`graphtide train`: fits a model to a file."""

from pathlib import Path
from typing import Annotated

import typer

from graphtide.config.options import Preset
from graphtide_workers.cli.inputs import Bootstrap, Config, FileFlags, prepare_models, with_file_flags
from graphtide_workers.cli.outputs import check_out
from graphtide_workers.cli.terminal import note, progress_bars
from graphtide_workers.cli.topic_flags import (
    LAST,
    LabelsTopic,
    Last,
    OptionalFile,
    Topic,
    TopicInput,
    check_one_input,
)


@with_file_flags
def train(
    flags: FileFlags,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="MODEL", help="Where to save the model.")],
    file: OptionalFile = None,
    preset: Annotated[Preset, typer.Option(help="The whole model, or one of its ablations.")] = "full",
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same model.")] = 0,
    device: Annotated[str, typer.Option(help="A torch device, such as cuda.")] = "cpu",
    effort: Annotated[float, typer.Option(min=0.01, help="Scales how long to train.")] = 1.0,
    topic: Topic = None,
    labels_topic: LabelsTopic = None,
    last: Last = LAST,
    bootstrap: Bootstrap = None,
    config: Config = None,
) -> None:
    """Train a model on FILE, or on what a --topic holds. The last 15% of its rows decide when to stop.

    With --labels it learns beliefs too. The model remembers the ontology and the column mapping.
    """
    check_one_input(file, topic, labels_topic)
    check_out(out, (file, flags.labels, flags.ontology))
    if file:
        events = flags.read(file)
    else:
        from graphtide.config.settings import load_settings

        connection = load_settings(config, {"kafka.bootstrap": bootstrap})
        events, _ = TopicInput(connection, str(topic), labels_topic, last).read(flags)

    from graphtide import training

    prepare_models(config)
    settings = training.TrainingSettings(preset=preset, seed=seed, device=device, effort=effort)
    with progress_bars() as report:
        model = training.train(events, events.ontology, settings, progress=report)
    model.save(out)
    note(f"Saved model {model.version}, trained on {len(events):,} rows, to {out}")
