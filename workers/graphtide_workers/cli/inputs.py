"""FILE and its flags, shared by every command that reads events from a file."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from graphtide.config.spans import seconds as seconds
from graphtide_workers.cli.terminal import note

if TYPE_CHECKING:
    from graphtide.config.ontology import Ontology
    from graphtide.config.settings import Settings
    from graphtide.files import EventFile

FILE_HELP = "Events as CSV, JSON, Parquet or Excel; compressed too. - is standard input."
File = Annotated[Path, typer.Argument(metavar="FILE", help=FILE_HELP, show_default=False)]
Bootstrap = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Kafka. Default: 127.0.0.1:9092.")]
History = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Earlier events, which only build state. --labels covers them too."),
]
Verdicts = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Columns event_id, verdict (attack or benign) and optionally time."),
]
Config = Annotated[
    Path | None,
    typer.Option("--config", "-c", help="Settings as TOML. GRAPHTIDE_* variables override it."),
]


def _flag(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel="Reading FILE")


@dataclass(frozen=True)
class FileFlags:
    ontology: Annotated[Path | None, _flag("TOML", "Types and columns, as `graphtide init` drafts.")] = None
    labels: Annotated[Path | None, _flag("FILE", "Labels: entity, label and optionally time.")] = None
    label_delay: Annotated[str | None, _flag("SPAN", "How late a label comes, such as 90s or 7d.")] = None
    label_column: Annotated[str | None, _flag("COLUMN", "The label: in --labels, or else in FILE.")] = None
    label_entity: Annotated[str | None, _flag("COLUMN", "Whose label it is.")] = None
    label_time: Annotated[str | None, _flag("COLUMN", "When the label became known.")] = None
    time: Annotated[str | None, _flag("COLUMN", "When the event happened.", "--time")] = None
    clock: Annotated[str | None, _flag("COLUMN", "The time of day, if --time is only a date.")] = None
    source: Annotated[str | None, _flag("COLUMN", "Who acted.")] = None
    target: Annotated[str | None, _flag("COLUMN", "The other party.")] = None
    role: Annotated[
        list[str] | None,
        _flag("COLUMN[:TYPE]", "A participant, in place of source and target. Repeat it, anchor first."),
    ] = None
    op: Annotated[str | None, _flag("COLUMN", "add_node, delete_edge and so on.")] = None
    relation: Annotated[str | None, _flag("COLUMN", "An edge's relation or interaction's type.")] = None
    event_id: Annotated[str | None, _flag("COLUMN", "Your own id for each event.")] = None
    ignore: Annotated[list[str] | None, _flag("COLUMN", "Not an attribute. May be repeated.")] = None
    keep_column: Annotated[
        list[str] | None, _flag("COLUMN", "An attribute, though it looks like a label. May be repeated.")
    ] = None
    names: Annotated[str | None, _flag("A,B,C", "Column names for a file without a header.")] = None
    list_separator: Annotated[str | None, _flag("TEXT", "Between the ids in one cell. Default: |")] = None
    time_unit: Annotated[str | None, _flag("d|h|m|s|ms|us|ns", "Of numbers. Default: by size.")] = None
    time_format: Annotated[str | None, _flag("FORMAT", "Of other dates, such as %d/%m/%Y.")] = None
    time_zone: Annotated[str | None, _flag("ZONE", "Of dates that name none. Default: UTC.")] = None
    decimal: Annotated[str | None, _flag(".|,", "The decimal mark, where it is ambiguous.")] = None
    encoding: Annotated[str | None, _flag("NAME", "Such as cp1252 or utf-16. Default: UTF-8.")] = None
    delimiter: Annotated[str | None, _flag("TEXT", "Between cells. Default: found from the rows.")] = None
    records: Annotated[str | None, _flag("KEY", "The list in a JSON document that holds the rows.")] = None
    sheet: Annotated[str | None, _flag("NAME", "The sheet of a workbook that holds the rows.")] = None

    def read(
        self, file: Path, fallback: "Ontology | None" = None, guess: bool = False, history: Path | None = None
    ) -> "EventFile":
        """`fallback`, such as a model's ontology, serves when --ontology is not given."""
        from graphtide.files import read_events

        ontology, columns = self.arguments(fallback)
        roles = columns.pop("role", ())
        events = read_events(
            file, ontology, history=history, roles=roles, guess=guess, scoring=fallback is not None, **columns
        )
        for each in events.notes:
            note(each)
        return events

    def read_labels(self, fallback: "Ontology | None" = None) -> "EventFile":
        """The file of --labels alone."""
        from graphtide.files import read_label_events

        ontology, columns = self.arguments(fallback)
        columns.pop("role", None)
        return read_label_events(columns.pop("labels"), ontology, **columns)

    def arguments(self, fallback: "Ontology | None") -> tuple["Ontology | None", dict[str, Any]]:
        """The ontology, and the other flags that were given, as `read_events` names them."""
        from graphtide.config.ontology import Ontology

        columns = {name: value for name, value in vars(self).items() if value is not None}
        ontology = Ontology.load(columns.pop("ontology")) if self.ontology else fallback
        if self.names:
            columns["names"] = self.names.split(",")
        if self.keep_column:
            columns["keep"] = columns.pop("keep_column")
        return ontology, columns


def with_file_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows the command's `flags: FileFlags` parameter on the command line as one option a field."""
    shared = [
        inspect.Parameter(
            each.name, inspect.Parameter.KEYWORD_ONLY, default=each.default, annotation=each.type
        )
        for each in fields(FileFlags)
    ]
    own = [each for each in inspect.signature(command).parameters.values() if each.name != "flags"]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        command(flags=FileFlags(**{each.name: given.pop(each.name) for each in shared}), **given)

    run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in (*own, *shared)}
    return run


def prepare_models(config: Path | None, overrides: dict[str, Any] | None = None) -> "Settings":
    """Loads the settings, and readies this process to train or run a model."""
    import torch

    from graphtide import beliefs
    from graphtide.config.settings import load_settings

    settings = load_settings(config, overrides)
    beliefs.configure(settings.beliefs)
    torch.set_num_threads(1)  # the tensors are small, and more threads only wait on each other
    return settings
