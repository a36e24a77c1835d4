"""`graphtide init`: drafts an ontology from the user's data."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphtide_schemas.errors import GraphtideError
from graphtide_workers.cli.inputs import Bootstrap, Config, FileFlags, with_file_flags
from graphtide_workers.cli.terminal import note
from graphtide_workers.cli.topic_flags import (
    LAST,
    LabelsTopic,
    Last,
    OptionalFile,
    Topic,
    TopicInput,
    check_one_input,
)

if TYPE_CHECKING:
    from graphtide.files import EventFile

PREAMBLE = """\
# Drafted by `graphtide init`. Check it, then pass it with --ontology.
#   entities      transient = true marks a type that appears in one interaction only, such as a payment
#   interactions  the anchor keys each prediction; roles of one type share their ids
#   targets       what beliefs estimate: classes, or a number if there are none
#   columns       how the file's rows become events

"""


@with_file_flags
def init(
    flags: FileFlags,
    file: OptionalFile = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Write here, not to standard output.")
    ] = None,
    topic: Topic = None,
    labels_topic: LabelsTopic = None,
    last: Last = LAST,
    bootstrap: Bootstrap = None,
    config: Config = None,
) -> None:
    """Draft an ontology from FILE: which columns are entities, attributes and the time.

    Flags settle what you know, and the rest is guessed from the data. With --labels it drafts the target too.

    With --topic it writes the ontology to --out, by default ontology.toml, and prints the sources to add to
    graphtide.toml.
    """
    check_one_input(file, topic, labels_topic)
    out = out or (Path("ontology.toml") if topic else None)
    if out and out.exists():
        raise GraphtideError(f"{out} exists already. Remove it, or choose another --out.")
    if file:
        events = flags.read(file, guess=True)
    else:
        from graphtide.config.settings import load_settings

        settings = load_settings(config, {"kafka.bootstrap": bootstrap})
        events, sources = TopicInput(settings, str(topic), labels_topic, last).read(flags, guess=True)
        print(*(source.to_toml() for source in sources), sep="", end="")
        note(f"The ontology is in {out}.")
    draft = PREAMBLE + events.ontology.to_toml()
    if out:
        out.write_text(draft, encoding="utf-8")
    else:
        print(draft, end="")
    _show_first_row(events)


def _show_first_row(events: "EventFile") -> None:
    import numpy as np

    from graphtide_schemas.records import to_datetime

    rows = np.flatnonzero(events.file_rows >= 0)
    first = events.take(rows[:1]).to_pylist()[0]
    note(f"{len(rows):,} rows. The first, at {to_datetime(first['time']).isoformat()}, is read as:")
    for each in first["participants"]:
        note(f"  {each['role']}: {each['type']} {each['id']}")
    for each in first["attributes"]:
        note(f"  attribute {each.pop('name')}: {_value(each)!r}")
    labels = np.flatnonzero(events.file_rows < 0)
    for label in events.take(labels[:1]).to_pylist():
        (entity,) = label["participants"]
        value = next((_value(each | {"name": None}) for each in label["attributes"]), None)
        note(f"{len(labels):,} labels. The first, at {to_datetime(label['time']).isoformat()}, is read as:")
        note(f"  {label['relation']} of {entity['type']} {entity['id']}: {value!r}")


def _value(attribute: dict[str, object]) -> object:
    return next(value for value in attribute.values() if value is not None)
