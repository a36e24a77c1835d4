"""`graphtide models`"""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphtide_schemas.errors import GraphtideError
from graphtide_workers.cli.inputs import Config, prepare_models
from graphtide_workers.cli.terminal import note, print_table

if TYPE_CHECKING:
    from graphtide.store.models import Models

models = typer.Typer(help="The models in the workers' database, and which one is live.", no_args_is_help=True)

Version = Annotated[str, typer.Argument(metavar="VERSION", help="As `graphtide models list` shows it.")]
ModelFile = Annotated[Path, typer.Argument(metavar="FILE", dir_okay=False, help="A model file.")]


@models.command("list")
def list_models(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False, config: Config = None
) -> None:
    """List them, the newest first."""
    stored = _stored(config)
    live = stored.live()
    rows = [
        {
            "version": model.version,
            "status": "" if not live or live.version != model.version else "held" if live.held else "live",
            "stored": datetime.fromtimestamp(model.created, UTC).isoformat(timespec="seconds"),
            "by": model.origin,
            "replaced": model.replaced or "",
        }
        for model in stored.all()
    ]
    if not rows:
        note("There are no models yet. Start `graphtide worker`, or use `graphtide models import`.")
    elif as_json:
        print(*map(json.dumps, rows), sep="\n")
    else:
        print_table(list(rows[0]), [list(row.values()) for row in rows])


@models.command("import")
def import_model(file: ModelFile, config: Config = None) -> None:
    """Store a model from a file, and print its version. It does not go live until it is promoted."""
    from graphtide.model import Model

    prepare_models(config)
    model = Model.load(file)
    _stored(config).add(model, "import")
    print(model.version)


@models.command()
def export(
    file: ModelFile,
    version: Annotated[str | None, typer.Option(help="Which one. Default: the live one.")] = None,
    config: Config = None,
) -> None:
    """Write a stored model to a file."""
    prepare_models(config)
    stored = _stored(config)
    live = stored.live()
    if not (version := version or (live.version if live else None)):
        raise GraphtideError("No model is live. Name one with --version.")
    stored.load(version).save(file)
    note(f"Wrote model {version} to {file}.")


@models.command()
def promote(version: Version, config: Config = None) -> None:
    """Make a stored model live, whatever it was trained on. Running shards switch and keep their state."""
    from graphtide.store import Store
    from graphtide_workers.control import promotion

    store = Store(prepare_models(config))
    promotion.promote(store, store.models.load(version))
    note(f"Model {version} is live.")


@models.command()
def rollback(
    lift: Annotated[
        bool, typer.Option("--lift", help="End the hold, so that the trainer may promote.")
    ] = False,
    config: Config = None,
) -> None:
    """Return to the model before the live one, and hold it there until `rollback --lift`."""
    if lift:
        _stored(config).lift_hold()
        note("The trainer may promote models again.")
    else:
        note(
            f"Model {_stored(config).roll_back()} is live, and held until `graphtide models rollback --lift`."
        )


def _stored(config: Path | None) -> "Models":
    from graphtide.config.settings import load_settings
    from graphtide.store import Store

    return Store(load_settings(config)).models
