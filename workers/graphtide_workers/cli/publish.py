"""`graphtide publish`: a file's events and labels to the input topics."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphtide.config.options import Report
from graphtide_schemas.errors import GraphtideError
from graphtide_workers.cli.inputs import FILE_HELP, Bootstrap, Config, FileFlags, with_file_flags
from graphtide_workers.cli.terminal import note, progress_bars

if TYPE_CHECKING:
    from graphtide.client.publisher import Publisher
    from graphtide.files import EventFile

_BATCH_ROWS = 8192
_PACED_BATCHES_PER_SECOND = 100


@with_file_flags
def publish(
    flags: FileFlags,
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help=FILE_HELP, show_default=False)] = None,
    model: Annotated[
        Path | None,
        typer.Option("--model", "-m", metavar="MODEL", help="Read FILE as this model's training file was."),
    ] = None,
    rate: Annotated[float | None, typer.Option(min=0.001, help="Events a second. Default: no limit.")] = None,
    history: Annotated[
        bool, typer.Option("--history", help="Only build state: no predictions and no alerts.")
    ] = False,
    bootstrap: Bootstrap = None,
    config: Config = None,
) -> None:
    """Send FILE's events to Kafka, in time order.

    Rows that were published before do not count again. So an interrupted run can simply be repeated, and a
    file that has grown adds only its new rows. Give --labels without FILE to send labels alone.
    """
    from graphtide.client.publisher import Publisher
    from graphtide.config.model_file import ontology_of
    from graphtide.config.ontology import Ontology
    from graphtide.config.settings import load_settings

    if file is None and flags.labels is None:
        raise typer.BadParameter("give a file of events, or --labels, or both", param_hint="FILE")
    settings = load_settings(config, {"kafka.bootstrap": bootstrap})
    ontology = Ontology.load(settings.ontology) if settings.ontology else None
    if model:
        ontology = ontology_of(model)
    events = flags.read(file, ontology) if file else flags.read_labels(ontology)
    with progress_bars() as report, Publisher(settings, history=history) as publisher:
        publish_file(publisher, events, rate, report)
    note(f"Published {len(events):,} records{' of history' * history} as stream {events.stream}.")


def publish_file(publisher: "Publisher", events: "EventFile", rate: float | None, report: Report) -> None:
    from graphtide.client.publisher import RefusedRow

    size = _BATCH_ROWS if rate is None else max(1, min(_BATCH_ROWS, int(rate / _PACED_BATCHES_PER_SECOND)))
    done, start = 0, time.monotonic()
    for batch in events.batches(size):
        if rate is not None:
            time.sleep(max(0.0, start + done / rate - time.monotonic()))
        try:
            publisher.publish_batch(batch)
        except RefusedRow as error:
            row = events.file_rows[done + error.row]
            place = f"Row {row + 1:,} of the file's data" if row >= 0 else "A label"
            raise GraphtideError(f"{place}: {error.reason}. {done:,} earlier events were sent.") from None
        done += len(batch)
        report("Publishing", done, len(events))
