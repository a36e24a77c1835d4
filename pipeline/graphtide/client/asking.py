"""Asks the workers a question and waits for the answer."""

import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any, Self

from graphtide.client.connection import as_settings, require_topics
from graphtide.client.forking import PerProcess
from graphtide.client.reading import Reader
from graphtide.client.registry import framing_for
from graphtide.client.scoring import NoAnswer as NoAnswer
from graphtide.client.scoring import Scorer
from graphtide.client.sending import Sender
from graphtide.config.settings import Settings
from graphtide_schemas.codec import decode, decode_query, encode
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.formats import BadRecord
from graphtide_schemas.many_sources import by_source, joined
from graphtide_schemas.queries import Answer, Query
from graphtide_schemas.records import Event, Prediction

_CAUGHT_UP_SECONDS = 1  # after a shorter pause, reading past the predictions is quicker than skipping them


class QueryFailed(GraphtideError):
    """The workers say why the query has no answer."""


class Client:
    """Asks through the queries topic, and scores over HTTP. Threads may share one. It survives a fork."""

    def __init__(
        self,
        settings: Settings | str | None = None,
        *,
        url: str | None = None,
        tuning: Mapping[str, Any] | None = None,
    ) -> None:
        """`url` is any worker's, by default `web.host` and `web.port`. With it, only asking needs Kafka.

        `tuning` has more of librdkafka's properties for reading the answers.
        """
        settings = as_settings(settings)
        self._line = PerProcess(lambda: _Line(settings, tuning), is_lazy=url is not None)
        self._scorer = PerProcess(lambda: Scorer(settings.web, url), is_lazy=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if line := self._line.existing():
            line.close()
        if scorer := self._scorer.existing():
            scorer.close()

    def ask(self, query: Query, timeout: float = 30) -> Answer:
        """The answer, from the graph as the workers have it when the query reaches them."""
        (answer,) = self.ask_all([query], timeout)
        if answer.error is not None:
            raise QueryFailed(answer.error)
        return answer

    def ask_all(self, queries: Sequence[Query], timeout: float = 30) -> list[Answer]:
        """Sends them together. The answers are in the same order, and one that failed has an `error`."""
        parts = [by_source(query) for query in queries]
        answers = iter(self._line.get().ask(list(chain.from_iterable(parts)), timeout))
        return [
            joined(query, list(islice(answers, len(each))))
            for query, each in zip(queries, parts, strict=True)
        ]

    def score(
        self, event: Event | Mapping[str, Any], source: str | None = None, timeout: float = 5
    ) -> Prediction:
        """The prediction that the event would get now. It is not published, and changes no state.

        With `source`, the name of a source's topic, `event` is a dict in the shape of that topic's records.
        """
        return self._scorer.get().score(event, source, timeout)


class _Line:
    """One process's connections."""

    def __init__(self, settings: Settings, tuning: Mapping[str, Any] | None) -> None:
        require_topics(settings, settings.topics.queries)
        self._settings = settings
        self._framing = framing_for(settings)
        self._reader = Reader(settings, settings.topics.predictions, latest=True, tuning=tuning)
        self._sender = Sender(settings)
        self._read_until = time.monotonic()
        self._lock = threading.Lock()

    def close(self) -> None:
        self._reader.close()
        self._sender.close()

    def ask(self, queries: Sequence[Query], timeout: float) -> list[Answer]:
        deadline = time.monotonic() + timeout
        queries = [replace(query, query_id=query.query_id or uuid.uuid4().hex) for query in queries]
        values = {query.query_id.encode(): encode(query, self._framing) for query in queries}
        if len(values) < len(queries):
            raise BadRecord("two of the queries have the same query_id")
        for value in values.values():
            decode_query(value, self._framing)  # refuses here what the workers would dead-letter
        with self._lock:
            if time.monotonic() - self._read_until > _CAUGHT_UP_SECONDS:
                self._reader.skip_to_end(timeout)
            for key, value in values.items():
                self._sender.send(self._settings.topics.queries, key, [value])
            answers = self._await(set(values), deadline)
            self._read_until = time.monotonic()
        if len(answers) < len(queries):
            raise NoAnswer(f"No answer within {timeout:g} s. Is `graphtide worker` running, and caught up?")
        return [answers[key] for key in values]

    def _await(self, keys: set[bytes], deadline: float) -> dict[bytes | None, Answer]:
        answers: dict[bytes | None, Answer] = {}
        while (left := deadline - time.monotonic()) > 0:
            for message in self._reader.fetch(left):
                if message.key() in keys:
                    record = decode(message.value(), self._framing)
                    if isinstance(record, Answer):
                        answers.setdefault(message.key(), record)
            if len(answers) == len(keys):
                break
            self._sender.poll()
            self._sender.raise_failures()
        return answers
