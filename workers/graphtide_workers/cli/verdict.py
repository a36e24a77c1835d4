"""`graphtide verdict`: tell the anomaly score what an analyst found."""

from enum import StrEnum
from typing import Annotated

import typer

from graphtide_workers.cli.cases import stored_cases
from graphtide_workers.cli.inputs import Bootstrap, Config
from graphtide_workers.cli.terminal import note


class Finding(StrEnum):
    ATTACK = "attack"
    BENIGN = "benign"
    WITHDRAW = "withdraw"


def verdict(
    judged: Annotated[
        str, typer.Argument(metavar="EVENT_OR_CASE", help="A prediction's `event_id`, or a case's id.")
    ],
    finding: Annotated[Finding, typer.Argument(metavar="attack|benign|withdraw", show_default=False)],
    bootstrap: Bootstrap = None,
    config: Config = None,
) -> None:
    """Say that an event or a case was an attack, or benign. Events like it then score higher, or lower.

    A later verdict replaces this one, and `withdraw` takes it back. For a case, give the workers' settings.
    """
    from graphtide.cases.grouping import CASE_ID
    from graphtide.client.publisher import Publisher
    from graphtide.config.settings import load_settings
    from graphtide_workers.cases.judging import judge

    settings = load_settings(config, {"kafka.bootstrap": bootstrap})
    value = None if finding is Finding.WITHDRAW else finding.value
    sent = f"Sent the verdict {value}" if value else "Sent the withdrawal"
    if CASE_ID.fullmatch(judged):
        with stored_cases(settings) as cases:
            case = judge(settings, cases, judged, value)
        note(f"{sent}, for {len(case.alerts)} of the case's {case.alert_count:,} alerts.")
    else:
        with Publisher(settings) as publisher:
            publisher.verdict(judged, value)
        note(f"{sent}, for the event {judged}.")
