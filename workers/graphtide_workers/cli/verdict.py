"""`graphtide verdict`: tell the anomaly score what an analyst found."""

from enum import StrEnum
from typing import Annotated

import typer

from graphtide_workers.cli.inputs import Bootstrap, Config
from graphtide_workers.cli.terminal import note


class Finding(StrEnum):
    ATTACK = "attack"
    BENIGN = "benign"
    WITHDRAW = "withdraw"


def verdict(
    event: Annotated[str, typer.Argument(metavar="EVENT", help="The `event_id` of its prediction.")],
    finding: Annotated[Finding, typer.Argument(metavar="attack|benign|withdraw", show_default=False)],
    bootstrap: Bootstrap = None,
    config: Config = None,
) -> None:
    """Say that an event was an attack, or benign. Events like it then score higher, or lower.

    A later verdict on the same event replaces this one, and `withdraw` takes it back.
    """
    from graphtide.client.publisher import Publisher
    from graphtide.config.settings import load_settings

    settings = load_settings(config, {"kafka.bootstrap": bootstrap})
    with Publisher(settings) as publisher:
        publisher.verdict(event, None if finding is Finding.WITHDRAW else finding.value)
    note("Sent the withdrawal." if finding is Finding.WITHDRAW else f"Sent the verdict: {finding.value}.")
