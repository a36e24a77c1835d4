"""`graphtide dead-letters`: the records that the workers refused."""

import base64
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from graphtide_schemas.errors import GraphtideError
from graphtide_workers.cli.inputs import Bootstrap, Config
from graphtide_workers.cli.terminal import note, print_table

if TYPE_CHECKING:
    from graphtide.client.dead_letters import MapSource
    from graphtide.config.settings import Settings
    from graphtide_schemas.records import DeadLetter

dead_letters = typer.Typer(help="List the refused records, or send them again.", no_args_is_help=True)

Reason = Annotated[str, typer.Option(metavar="TEXT", help="Only those whose reason contains this.")]
Places = Annotated[
    list[str] | None, typer.Argument(metavar="[PLACE]...", help="Only these, as topic/partition@offset.")
]

_TABLE_ROWS = 200


@dead_letters.command("list")
def list_letters(
    places: Places = None,
    reason: Reason = "",
    as_json: Annotated[bool, typer.Option("--json", help="JSON Lines, with the bytes in base64.")] = False,
    bootstrap: Bootstrap = None,
    config: Config = None,
) -> None:
    """Print where each refused record was read, and why it was refused."""
    from collections import deque

    from graphtide.config.settings import load_settings

    letters = _chosen(load_settings(config, {"kafka.bootstrap": bootstrap}), places, reason)
    if as_json:
        for letter in letters:
            print(json.dumps(vars(letter), default=lambda value: base64.b64encode(value).decode()))
        return
    rows = deque(
        ((number, each.place, len(each.value or b""), each.reason) for number, each in enumerate(letters, 1)),
        _TABLE_ROWS,
    )
    if not rows:
        return note("No dead letters.")
    print_table(["#", "place", "bytes", "reason"], rows)
    if rows[-1][0] > len(rows):
        note(f"These are the last {len(rows)} of {rows[-1][0]:,}. --json prints them all.")


@dead_letters.command()
def replay(
    places: Places = None, reason: Reason = "", bootstrap: Bootstrap = None, config: Config = None
) -> None:
    """Send again those that are acceptable by now, as after setting registry.url or upgrading.

    An event keeps its id and counts once, however often it is replayed. Dead letters stay listed.
    """
    from graphtide.client.dead_letters import replay_dead_letters
    from graphtide.config.settings import load_settings

    settings = load_settings(config, {"kafka.bootstrap": bootstrap})
    map_source = _source_mapping(settings) if settings.sources else None
    sent, still_refused = replay_dead_letters(settings, _chosen(settings, places, reason), map_source)
    note(f"Sent {sent:,} again.")
    if still_refused:
        print_table(["still refused", "reason"], still_refused[-_TABLE_ROWS:])
        raise GraphtideError(f"{len(still_refused):,} would be refused again. Publish corrected records.")


def _source_mapping(settings: "Settings") -> "MapSource":
    """As the workers have it, so it needs their database."""
    from graphtide.sources.reader import SourceReader
    from graphtide.sources.records import Parser
    from graphtide.store import Store

    deployment = Store(settings).deployments.current()
    if deployment is None:
        raise GraphtideError("No worker has run with this database, which holds the sources' ontology.")
    parsers = {each.topic: Parser(settings, each.format) for each in settings.sources}
    readers = {each.topic: SourceReader(each, deployment.ontology) for each in settings.sources}
    return lambda letter: readers[letter.topic].read(parsers[letter.topic].parse([letter.value]), None)


def _chosen(settings: "Settings", places: list[str] | None, reason: str) -> Iterator["DeadLetter"]:
    from graphtide.client.dead_letters import read_dead_letters

    unseen = set(places or ())
    for letter in read_dead_letters(settings):
        unseen.discard(letter.place)
        if reason in letter.reason and (not places or letter.place in places):
            yield letter
    if unseen:
        note(f"No dead letter came from {', '.join(sorted(unseen))}.")
