"""`graphtide ask`: one question to the running workers."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.kinds import DEFAULT_TYPE, Entity, Kind
from graphtide_schemas.queries import Answer, Query, Question, Ranked
from graphtide_workers.cli.inputs import Bootstrap, Config, seconds
from graphtide_workers.cli.subscribe import KindName, entity_name
from graphtide_workers.cli.terminal import note, print_table

_SCORE_HEADINGS = {
    Question.LIKELIEST_ITEMS: "score",
    Question.NEIGHBOURS: "score",
    Question.RISKIEST: "risk",
    Question.SIMILAR: "similarity",
}


def ask(
    question: Annotated[Question, typer.Argument(metavar="QUESTION", help="One of those above.")],
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="An entity, or those of an edge or event.")
    ] = None,
    entity_type: Annotated[
        list[str] | None,
        typer.Option("--type", metavar="TYPE", help="Of every ID, or once for each. Default: node."),
    ] = None,
    kind: Annotated[KindName | None, typer.Option(help="Default: the commonest that fits.")] = None,
    relation: Annotated[
        str, typer.Option("--relation", "--target", metavar="NAME", help="A relation, or a belief's target.")
    ] = "",
    at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="ISO 8601 or epoch seconds. Default: the latest event's."),
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many lines.")] = 10,
    only_type: Annotated[str, typer.Option(metavar="TYPE", help="List only partners of this type.")] = "",
    new_only: Annotated[bool, typer.Option("--new-only", help="Leave out partners chosen before.")] = False,
    horizon: Annotated[
        str | None, typer.Option(metavar="SPAN", help="Add the probability of it within, say, 90s or 7d.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the answer as JSON.")] = False,
    timeout: Annotated[float, typer.Option(min=0.1, metavar="SECONDS", help="How long to wait.")] = 30,
    bootstrap: Bootstrap = None,
    config: Config = None,
) -> None:
    """Ask the workers about the graph as it stands. It changes no state.

    - `next_partners ID...`: whom each will meet next
    - `similar ID...`: those with the same audience as each
    - `next_time ID`: when its next event comes
    - `next_attributes ID [ID]`: the attribute values of a node's or a pair's next event
    - `next_kind ID [ID]`: what happens to a node or an edge next
    - `likeliest_items --kind delete_edge`: the nodes or edges that this is likeliest to happen to
    - `next_node`: when a new node appears, and with what attributes
    - `intensity ID ID`: the rate of a what-if event
    - `embedding ID`, `neighbours ID`: what the model holds about it
    - `belief ID --target NAME`: its class or number, and what moved that most
    - `riskiest --type TYPE`: the entities of that type with the highest risk today
    """
    from graphtide.client.asking import Client
    from graphtide.config.settings import load_settings

    ranks_type = question == Question.RISKIEST and entity_type
    query = Query(
        question,
        _entities(ids or [], entity_type or [DEFAULT_TYPE]),
        None if kind is None else Kind[kind.name],
        relation,
        None if at is None else _microseconds(at),
        top,
        None if horizon is None else seconds(horizon),
        entity_type=entity_type[0] if entity_type and ranks_type else only_type,
        new_only=new_only,
    )
    with Client(load_settings(config, {"kafka.bootstrap": bootstrap})) as client:
        answer = client.ask(query, timeout)
    (_print_json if as_json else _print_tables)(answer)
    if "unknown_entity" in answer.flags:
        note("The graph has no such entity, so this is the prior. If it has a type, give it with --type.")


def _entities(ids: list[str], types: list[str]) -> tuple[Entity, ...]:
    if len(types) not in (1, len(ids)):
        raise GraphtideError(f"Give --type once, or once for each of the {len(ids)} ids.")
    return tuple(Entity(types[index % len(types)], each) for index, each in enumerate(ids))


def _microseconds(text: str) -> int:
    from graphtide_schemas.records import to_microseconds

    if text.replace(".", "", 1).isdecimal():
        return to_microseconds(float(text))
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise GraphtideError(f"--at {text!r} is neither seconds nor a time like 2026-05-01T12:00Z.") from None
    return to_microseconds(time.replace(tzinfo=time.tzinfo or UTC))


def _print_json(answer: Answer) -> None:
    from pydantic_core import to_json

    from graphtide_schemas.fields import to_fields

    fields = to_fields(answer)[1] | {"attributes": answer.attributes}
    typer.echo(to_json(fields, inf_nan_mode="null"))


def _print_tables(answer: Answer) -> None:
    if answer.value is not None:
        heading = "events a second" if answer.question == Question.INTENSITY else "value"
        print_table([heading], [[f"{answer.value:.6g}"]])
    if answer.ranked:
        heading = _SCORE_HEADINGS.get(answer.question, "probability")
        print_table(["", heading], map(_line, answer.ranked))
    if wait := answer.wait:
        headings = ["expected wait (s)", "median (s)", "80% from (s)", "80% to (s)", "P(within horizon)"]
        print_table(headings, [[f"{value:.6g}" for value in vars(wait).values()]])
    if answer.attributes:
        print_table(["attribute", "value"], answer.attributes.items())
    if answer.embedding:
        print(*(f"{value:.6g}" for value in answer.embedding))
    if answer.causes:
        print_table(["cause", "effect"], map(_line, answer.causes))
    note("; ".join([f"Model {answer.model_version}", *answer.flags]))


def _line(line: Ranked) -> list[str]:
    entities = ", ".join(entity_name(*each) for each in line.entities)
    return [": ".join(filter(None, [entities, line.name])), f"{line.score:.4g}"]
