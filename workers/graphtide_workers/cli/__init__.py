"""The `graphtide` command. Each command is a module that imports what is heavy only when it runs."""

import os
import sys
from importlib import import_module

import typer

from graphtide_schemas.errors import GraphtideError
from graphtide_workers.cli.terminal import plain

# Module name to help panel. The module has a function, or a Typer group, of the same name.
COMMANDS: dict[str, str] = {
    "demo": "Start here",
    "init": "Files",
    "train": "Files",
    "score": "Files",
    "evaluate": "Files",
    "broker": "Kafka",
    "worker": "Kafka",
    "topics": "Kafka",
    "models": "Operations",
    "reshard": "Operations",
    "rebuild": "Operations",
    "erase": "Operations",
    "publish": "Kafka",
    "subscribe": "Kafka",
    "ask": "Kafka",
    "cases": "Cases",
    "verdict": "Cases",
    "dead_letters": "Operations",
    "status": "Operations",
}


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Learn on a live graph: predictions, anomalies and beliefs from a stream of events.",
        epilog="New here? Run `graphtide demo`.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
    )
    app.callback()(_root)
    for name, panel in COMMANDS.items():
        command = getattr(import_module(f"{__name__}.{name}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name.replace("_", "-"), rich_help_panel=panel)
        else:
            app.command(name.replace("_", "-"), rich_help_panel=panel)(command)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("graphtide"))
        raise typer.Exit


def _root(
    version: bool = typer.Option(False, "--version", callback=_show_version, help="Print the version."),
) -> None:
    pass


def main() -> None:
    try:
        build_app()(prog_name="graphtide")
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (GraphtideError, OSError) as error:
        sys.exit("error: " + "\n".join(map(plain, str(error).splitlines())))
