"""`graphtide topics`: what to ask of a cluster's administrators."""

import json
from typing import Annotated

import typer

from graphtide_workers.cli.inputs import Config
from graphtide_workers.cli.terminal import print_table
from graphtide_workers.cli.worker import Shards


def topics(
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    generation: Annotated[int, typer.Option(min=1, help="Each rebuild or reshard raises it by one.")] = 1,
    shards: Shards = None,
    config: Config = None,
) -> None:
    """Print the topics, their settings and the ACLs that each role needs, to have them made beforehand.

    It reads only the settings, and connects to nothing.
    """
    from graphtide.config.settings import load_settings
    from graphtide_workers.kafka.needs import needed_remarks, needed_rights, needed_topics

    settings = load_settings(config, {"shards": shards})
    wanted = needed_topics(settings, generation)
    rights = needed_rights(settings)
    remarks = needed_remarks(settings, generation)
    if as_json:
        described = [each._asdict() | {"replication": settings.topics.replication} for each in wanted]
        acls = [each._asdict() for each in rights]
        print(json.dumps({"topics": described, "acls": acls, "remarks": remarks}, indent=2))
        return
    replication = settings.topics.replication or "default"
    rows = [
        (name, partitions, replication, " ".join(f"{key}={value}" for key, value in config.items()))
        for name, partitions, config in wanted
    ]
    print_table(("topic", "partitions", "replication", "settings"), rows, "Topics")
    print_table(("role", "operation", "resource", "name", "pattern"), rights, "ACLs")
    print(*remarks, sep="\n")
