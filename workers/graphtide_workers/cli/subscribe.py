"""`graphtide subscribe`: predictions as they come, for a terminal, or as JSON Lines, CSV or Parquet."""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.kinds import DEFAULT_TYPE, Kind
from graphtide_workers.cli.inputs import Bootstrap, Config
from graphtide_workers.cli.outputs import Csv, Out
from graphtide_workers.cli.terminal import note, plain

if TYPE_CHECKING:
    import pyarrow as pa

    from graphtide.client.subscriber import Subscriber
    from graphtide.config.ontology import Ontology
    from graphtide.config.settings import Settings

KindName = StrEnum("KindName", [kind.name for kind in Kind if kind != Kind.LABEL])  # type: ignore[misc]

_LAYOUT = "{:<19}  {:<16}  {:<26}  {:>9}  {:>8}  {:<20}  {}"
_HEADINGS = ("time (UTC)", "event", "entities", "rate/s", "anomaly", "next partners", "notes")
_NAMES_SHOWN = 3


def subscribe(
    entity: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Only events with this entity. May be repeated.")
    ] = None,
    entity_type: Annotated[
        str | None, typer.Option("--type", metavar="TYPE", help="Only with an entity of this type.")
    ] = None,
    kind: Annotated[list[KindName] | None, typer.Option(help="Only this kind. May be repeated.")] = None,
    min_anomaly: Annotated[
        float, typer.Option(min=0, max=1, help="0.999 keeps about 1 in 1,000 usual events.")
    ] = 0,
    as_json: Annotated[
        bool | None, typer.Option("--json/--table", help="Default: a table on a terminal, else JSON Lines.")
    ] = None,
    as_csv: Csv = False,
    out: Out = None,
    model: Annotated[
        Path | None,
        typer.Option("--model", "-m", metavar="MODEL", help="Its roles and targets are the flat table's."),
    ] = None,
    latest: Annotated[bool, typer.Option("--latest", help="Skip the predictions made before now.")] = False,
    group: Annotated[
        str | None, typer.Option(metavar="NAME", help="Resume where this group stopped, and share its work.")
    ] = None,
    count: Annotated[int | None, typer.Option("--count", "-n", min=1, help="Stop after so many.")] = None,
    idle: Annotated[
        float | None, typer.Option(min=0, metavar="SECONDS", help="Stop when nothing comes for this long.")
    ] = None,
    bootstrap: Bootstrap = None,
    config: Config = None,
) -> None:
    """Print committed predictions, from the first that Kafka has kept, until Ctrl-C."""
    import numpy as np

    from graphtide.client.filters import matching
    from graphtide.client.subscriber import Subscriber
    from graphtide.config.settings import load_settings
    from graphtide.frames.writing import PredictionWriter, format_of

    settings = load_settings(config, {"kafka.bootstrap": bootstrap})
    kinds = [Kind[each.name] for each in kind or ()]
    is_json = not sys.stdout.isatty() if as_json is None else as_json
    format = format_of(out) if out else "csv" if as_csv else "jsonl" if is_json else None
    if out and out.exists() and out.stat().st_size:
        raise GraphtideError(f"{out} exists already. Remove it, or choose another --out.")
    if group and format == "parquet":
        raise GraphtideError("After a crash Parquet is unreadable, and the group has moved on. Write .csv.")
    ontology = chosen_ontology(model, settings)
    left = count or sys.maxsize
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        source = stack.enter_context(Subscriber(settings, group=group, latest=latest, idle=idle))
        file = stack.enter_context(out.open("ab")) if out else sys.stdout.buffer
        if format:
            writer = PredictionWriter(file, format, ontology)
            stack.callback(writer.close)
        else:
            print(_LAYOUT.format(*_HEADINGS), flush=True)
        if out:  # so that a supervisor's stop leaves the file whole, as Ctrl-C does
            stack.callback(
                signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler)
            )
        for batch in _readable(source):
            rows = np.flatnonzero(matching(batch, entity or (), entity_type, kinds, min_anomaly))[:left]
            if len(rows) and format:
                writer.write(batch.take(rows))
            elif len(rows):
                file.write("".join(_table_lines(batch.take(rows))).encode())
                file.flush()
            if (left := left - len(rows)) == 0:
                source.put_back(len(batch) - 1 - int(rows[-1]))
                break


def chosen_ontology(model: Path | None, settings: "Settings") -> "Ontology | None":
    from graphtide.config.model_file import ontology_of
    from graphtide.config.ontology import Ontology

    if model:
        return ontology_of(model)
    return Ontology.load(settings.ontology) if settings.ontology else None


def _readable(source: "Subscriber") -> Iterator["pa.RecordBatch"]:
    from graphtide_schemas.formats import BadRecord

    while True:
        try:
            yield from source.batches()
            return
        except BadRecord as error:
            note(str(error))


def _table_lines(predictions: "pa.RecordBatch") -> Iterator[str]:
    from graphtide_schemas.records import to_datetime

    for row in predictions.drop_columns("embeddings").to_pylist():
        kind = Kind(row["kind"])
        event = [kind.name.lower()] if kind != Kind.INTERACTION or not row["relation"] else []
        beliefs = [_belief(each) for each in row["beliefs"][:_NAMES_SHOWN]]
        cells = (
            to_datetime(row["time"]).isoformat(" ")[:19],
            " ".join([*event, row["relation"]]),
            _names(row["entities"]),
            f"{row['intensity']:.2e}",
            f"{row['anomaly']:.5f}",
            _names(row["next_partners"]),
            "; ".join([*row["flags"], *row["reasons"], *beliefs]),
        )
        yield _LAYOUT.format(*map(plain, cells)).rstrip() + "\n"


def entity_name(entity_type: str, entity_id: str) -> str:
    return entity_id if entity_type == DEFAULT_TYPE else f"{entity_type} {entity_id}"


def _names(entities: list[dict[str, Any]]) -> str:
    names = ", ".join(entity_name(each["type"], each["id"]) for each in entities[:_NAMES_SHOWN])
    return names + (f" +{len(entities) - _NAMES_SHOWN}" if len(entities) > _NAMES_SHOWN else "")


def _belief(belief: dict[str, Any]) -> str:
    value = f"{belief['value']:.3g}"
    estimate = value if belief["label"] is None else f"{belief['label']} ({value})"
    return f"{entity_name(belief['type'], belief['id'])} {belief['target']}: {estimate}"
