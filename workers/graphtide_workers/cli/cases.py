"""`graphtide cases`: the workers' cases, or those of a scored file."""

import json
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from graphtide_schemas.case_json import case_json
from graphtide_schemas.cases import Alert, Case, CaseState
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.kinds import Kind
from graphtide_workers.cli.inputs import Config
from graphtide_workers.cli.subscribe import chosen_ontology, entity_name
from graphtide_workers.cli.terminal import note, print_table

if TYPE_CHECKING:
    from graphtide.config.settings import Settings
    from graphtide.store.cases import Cases

CASE_HEADINGS = ("case", "severity", "entity", "alerts", "first (UTC)", "state", "reason")
_NAMES_SHOWN = 6
_MOST_ROWS = 1_000_000


class CaseRow(NamedTuple):
    case: str
    severity: str
    entity: str
    alerts: str
    first: str
    state: str
    reason: str


def cases(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="JSON Lines from `graphtide score`. - is standard input."),
    ] = None,
    case: Annotated[
        str | None, typer.Option("--case", metavar="CASE", help="Show this one's alerts.")
    ] = None,
    top: Annotated[int, typer.Option("--top", "-n", min=1, max=_MOST_ROWS, help="How many to list.")] = 20,
    state: Annotated[CaseState | None, typer.Option(help="Default: all but the displaced.")] = None,
    entity: Annotated[str | None, typer.Option(metavar="ID", help="Only those with this entity.")] = None,
    entity_type: Annotated[str | None, typer.Option("--type", metavar="TYPE", help="That entity's.")] = None,
    since: Annotated[
        datetime | None, typer.Option(metavar="DATE", help="Only those with an alert from then on, in UTC.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines, with the alerts.")] = False,
    model: Annotated[
        Path | None, typer.Option("--model", "-m", metavar="MODEL", help="FILE's, if it has risks.")
    ] = None,
    config: Config = None,
) -> None:
    """List cases, the most severe first: alerts about one entity, close in time.

    Without FILE it reads the workers' database, so give it their settings. No worker need be running.
    """
    from graphtide.config.settings import load_settings
    from graphtide.store.cases import CaseFilter

    if entity_type and not entity:
        raise typer.BadParameter("--type needs --entity")
    settings = load_settings(config)
    wanted = CaseFilter(state, entity, entity_type, since and since.replace(tzinfo=UTC))
    with _of_file(file, model, settings) if file else stored_cases(settings) as source:
        one = source.get(case) if case else None
        found, totals = source.page(wanted, top, with_alerts=as_json)
    if as_json:
        for each in [one] if one else found:
            print(json.dumps(case_json(each)))
    elif one:
        print_table(CASE_HEADINGS, [case_row(one)])
        headings = ("time (UTC)", "event id", "event", "attributes", "severity", "reasons")
        print_table(headings, map(_alert_row, one.alerts), f"{len(one.alerts)} of {one.alert_count:,} alerts")
    else:
        if found:
            print_table(CASE_HEADINGS, map(case_row, found))
        note(f"{len(found)} listed. In all: {', '.join(f'{n:,} {name}' for name, n in totals.items())}.")


@contextmanager
def stored_cases(settings: "Settings") -> Iterator["Cases"]:
    from graphtide.store import Store

    store = Store(settings)
    with closing(store.database):
        if store.deployments.current() is None:
            raise GraphtideError(
                f"No worker has run on the topics {settings.topics.prefix}.* with this database. "
                "Check database_url and, for SQLite, the current directory."
            )
        yield store.cases


def case_row(case: Case) -> CaseRow:
    return CaseRow(
        case.case_id,
        f"{case.severity:.1f}",
        entity_name(*case.entity),
        f"{case.alert_count:,}",
        case.first.isoformat(" ")[:16],
        case.state,
        next(iter(case.strongest.reasons), ""),
    )


@contextmanager
def _of_file(file: Path, model: Path | None, settings: "Settings") -> Iterator["Cases"]:
    from graphtide.cases.scored_file import read_predictions
    from graphtide_workers.cases.offline import cases_of

    ontology = chosen_ontology(model, settings)
    with (
        nullcontext(sys.stdin.buffer) if str(file) == "-" else file.open("rb") as lines,
        cases_of(read_predictions(lines, str(file)), settings.cases, ontology) as found,
    ):
        yield found


def _alert_row(alert: Alert) -> tuple[str, ...]:
    event = (
        alert.relation if alert.kind == Kind.INTERACTION else f"{alert.kind.name.lower()} {alert.relation}"
    )
    names = [f"{each.role} {each.id}" for each in alert.entities[:_NAMES_SHOWN]]
    return (
        alert.time.isoformat(" ")[:19],
        alert.event_id,
        f"{event.strip()}: ".removeprefix(": ")
        + ", ".join(names)
        + ", ..." * (len(alert.entities) > len(names)),
        ", ".join(f"{name}={value!s:.40}" for name, value in alert.attributes.items()),
        f"{alert.severity:.1f}",
        "; ".join(alert.reasons),
    )
