"""`graphtide publish`: a file's events and labels to the input topics."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphtide.config.options import Report
from graphtide_schemas.errors import GraphtideError
from graphtide_workers.cli.inputs import Bootstrap, Config, File, FileFlags, with_file_flags
from graphtide_workers.cli.terminal import note, progress_bars

if TYPE_CHECKING:
    from graphtide.client.publisher import Publisher
    from graphtide.files import EventFile

_BATCH_ROWS = 8192
_PACED_BATCHES_PER_SECOND = 100


@with_file_flags
def publish(
    file: File,
    flags: FileFlags,
    model: Annotated[
        Path | None,
        typer.Option("--model", "-m", metavar="MODEL", help="Read FILE as this model's training file was."),
    ] = None,
    rate: Annotated[float | None, typer.Option(min=0.001, help="Events a second. Default: no limit.")] = None,
    bootstrap: Bootstrap = None,
    config: Config = None,
) -> None:
    """Send FILE's events to Kafka, in time order.

    Publishing the same file twice changes nothing, so an interrupted run can simply be repeated.
    """
    from graphtide.client.publisher import Publisher
    from graphtide.config.ontology import Ontology
    from graphtide.config.settings import load_settings
    from graphtide.model_file import ontology_of

    settings = load_settings(config, {"kafka.bootstrap": bootstrap})
    ontology = Ontology.load(settings.ontology) if settings.ontology else None
    if model:
        ontology = ontology_of(model)
    events = flags.read(file, ontology)
    with progress_bars() as report, Publisher(settings) as publisher:
        publish_file(publisher, events, rate, report)
    note(f"Published {len(events):,} records as stream {events.stream}.")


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
            place = f"Row {events.file_rows[done + error.row] + 1:,} of the file's data"
            raise GraphtideError(f"{place}: {error.reason}. {done:,} earlier events were sent.") from None
        done += len(batch)
        report("Publishing", done, len(events))
