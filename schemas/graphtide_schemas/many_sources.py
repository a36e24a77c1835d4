"""A query about many sources is one query for each, since each source's own shard answers for it."""

from collections.abc import Sequence
from dataclasses import replace

from graphtide_schemas.formats import BadRecord
from graphtide_schemas.queries import Answer, Query, Question

MAX_SOURCES = 1_000
MAX_LINES = 100_000


def has_many_sources(query: Query) -> bool:
    return query.question in (Question.NEXT_PARTNERS, Question.SIMILAR) and len(query.entities) > 1


def by_source(query: Query) -> list[Query]:
    """A query for each source, without an id; or else the query itself."""
    if not has_many_sources(query):
        return [query]
    count = len(query.entities)
    if count > MAX_SOURCES:
        raise BadRecord(f"{query.question} takes up to {MAX_SOURCES:,} sources, not {count:,}")
    if count * query.top > MAX_LINES:
        raise BadRecord(
            f"{count:,} sources with a top of {query.top:,} are over {MAX_LINES:,} lines: ask for fewer"
        )
    return [replace(query, entities=(source,), query_id="") for source in query.entities]


def joined(query: Query, answers: Sequence[Answer]) -> Answer:
    """From the answers to `by_source`. Each line then names its source first."""
    if not has_many_sources(query):
        return answers[0]
    if failed := [answer for answer in answers if answer.error is not None]:
        return replace(failed[0], query_id=query.query_id)
    ranked = [
        replace(line, entities=(source, *line.entities))
        for source, answer in zip(query.entities, answers, strict=True)
        for line in answer.ranked
    ]
    flags = dict.fromkeys(flag for answer in answers for flag in answer.flags)
    return replace(answers[0], query_id=query.query_id, ranked=tuple(ranked), flags=tuple(flags))
