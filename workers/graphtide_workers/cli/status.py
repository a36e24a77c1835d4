"""`graphtide status`: the whole pipeline, as Kafka and the database know it."""

import json
from typing import Annotated

import typer

from graphtide_workers.cli.inputs import Bootstrap, Config
from graphtide_workers.cli.terminal import plain, print_table


def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    bootstrap: Bootstrap = None,
    config: Config = None,
) -> None:
    """Show the workers, the lag of each shard, the live model and the dead letters.

    It asks Kafka and the database, so it works when no worker does. It exits with 1 if a shard has no worker.
    """
    from graphtide.config.settings import load_settings
    from graphtide_workers.monitoring.survey import survey

    found = survey(load_settings(config, {"kafka.bootstrap": bootstrap}))
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        held = " (held by a rollback)" if found["model_held"] else ""
        print(f"Pipeline      {found['pipeline']}, generation {found['generation']}")
        print(f"Workers       {found['workers']}")
        print(f"Live model    {plain(found['model'])}{held}")
        print(f"Not routed    {found['input_lag']:,} records")
        print("Dead letters ", "see `graphtide dead-letters list`" if found["has_dead_letters"] else "none")
        rows = [
            (
                each["shard"],
                each["worker"] or "none",
                f"{each['lag']:,}",
                "none" if each["snapshot_age"] is None else f"{each['snapshot_age']:,.0f} s ago",
            )
            for each in found["shards"]
        ]
        print_table(("shard", "worker", "lag (rows)", "last snapshot"), rows)
    if not all(each["worker"] for each in found["shards"]):
        raise typer.Exit(1)
