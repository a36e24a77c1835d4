"""One answer to a graph-wide query, from every shard's."""

import math
from dataclasses import replace

from graphtide_schemas.queries import Answer, Query, Question, Wait


def merge_answers(query: Query, parts: list[Answer]) -> Answer:
    if failed := [part for part in parts if part.error is not None]:
        return failed[0]
    flags = tuple(dict.fromkeys(flag for part in parts for flag in part.flags))
    if query.question == Question.NEXT_NODE:
        return replace(_soonest(parts), flags=(*flags, "approximate"))
    ranked = sorted((item for part in parts for item in part.ranked), key=lambda item: -item.score)
    return replace(parts[0], ranked=tuple(ranked[: query.top]), flags=flags)


def _soonest(parts: list[Answer]) -> Answer:
    """Each shard sees only its own newcomers. The first of them comes at the sum of their rates."""
    waits = [part.wait for part in parts if part.wait]

    def first(name: str) -> float:
        seconds = [getattr(wait, name) for wait in waits]
        return 1 / sum(1 / each for each in seconds) if min(seconds) > 0 else 0.0

    none_comes = math.prod(1 - each.probability for each in waits)
    likeliest = min(parts, key=lambda part: part.wait.expected if part.wait else float("inf"))
    wait = Wait(first("expected"), first("median"), first("low"), first("high"), 1 - none_comes)
    return replace(likeliest, wait=wait)
