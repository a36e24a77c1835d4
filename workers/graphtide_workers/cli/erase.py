"""`graphtide erase`"""

import math
from datetime import UTC, datetime
from typing import Annotated

import typer

from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.kinds import DEFAULT_TYPE, Entity
from graphtide_workers.cli.inputs import Bootstrap, Config, prepare_models
from graphtide_workers.cli.terminal import note, print_table, progress_bars

_CENTURY_SECONDS = 100 * 365 * 86_400


def erase(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="One or more entities of one type.")],
    entity_type: Annotated[str, typer.Option("--type", metavar="TYPE", help="Their type.")] = DEFAULT_TYPE,
    bootstrap: Bootstrap = None,
    config: Config = None,
) -> None:
    """Remove entities and their transient events from every shard, snapshot, case and the trainer, for good.

    Workers may be running or stopped; give it their settings. It says how long Kafka still keeps the records.
    """
    from graphtide_workers.control.generations import repeatable_after_kafka_fails
    from graphtide_workers.operations import erase as operation

    if not (all(ids) and entity_type):
        raise GraphtideError("An id or a type cannot be empty.")
    settings = prepare_models(config, {"kafka.bootstrap": bootstrap})
    entities = [Entity(entity_type, each) for each in dict.fromkeys(ids)]
    with repeatable_after_kafka_fails(), progress_bars() as report:
        outcome = operation.erase(settings, entities, report)

    note(f"No shard, snapshot, case or trainer holds {'it' if len(entities) == 1 else 'them'} now.")
    if outcome.found is not None and outcome.found < len(entities):
        note(f"The shards knew {outcome.found} of {len(entities)}. Check the ids, and --type {entity_type}.")
    rows = [(topic, _date(until)) for topic, until in outcome.kept_until.items()]
    print_table(("topic", "kept until, at the latest"), rows, "Records that stay in Kafka")
    note("Backups of the database, and what consumers have copied, are yours to clean.")


def _date(until: float | None) -> str:
    if until is None:
        return "unknown: Kafka does not tell this login"
    if until > datetime.now(UTC).timestamp() + _CENTURY_SECONDS:
        return "for ever: set its retention.ms"
    return datetime.fromtimestamp(math.ceil(until), UTC).strftime("%Y-%m-%d %H:%M UTC")
