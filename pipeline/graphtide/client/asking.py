"""Asks the workers a question and waits for the answer."""

import threading
import time
import uuid
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from graphtide.client.connection import as_settings, require_topics
from graphtide.client.forking import PerProcess
from graphtide.client.reading import Reader
from graphtide.client.registry import framing_for
from graphtide.client.sending import Sender
from graphtide.config.settings import Settings
from graphtide_schemas.codec import decode, decode_query, encode
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.queries import Answer, Query

_CAUGHT_UP_SECONDS = 1  # after a shorter pause, reading past the predictions is quicker than skipping them


class NoAnswer(GraphtideError, TimeoutError):
    """No worker answered in time."""


class QueryFailed(GraphtideError):
    """The workers say why the query has no answer."""


class Client:
    """Asks through the queries topic. Threads may share one, and take turns. It survives a fork."""

    def __init__(
        self, settings: Settings | str | None = None, *, tuning: Mapping[str, Any] | None = None
    ) -> None:
        """`tuning` has more of librdkafka's properties for reading the answers."""
        settings = as_settings(settings)
        require_topics(settings, settings.topics.queries)
        self._line = PerProcess(lambda: _Line(settings, tuning))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if line := self._line.existing():
            line.close()

    def ask(self, query: Query, timeout: float = 30) -> Answer:
        """The answer, from the graph as the workers have it when the query reaches them."""
        return self._line.get().ask(query, timeout)


class _Line:
    """One process's connections."""

    def __init__(self, settings: Settings, tuning: Mapping[str, Any] | None) -> None:
        self._settings = settings
        self._framing = framing_for(settings)
        self._reader = Reader(settings, settings.topics.predictions, latest=True, tuning=tuning)
        self._sender = Sender(settings)
        self._read_until = time.monotonic()
        self._lock = threading.Lock()

    def close(self) -> None:
        self._reader.close()
        self._sender.close()

    def ask(self, query: Query, timeout: float) -> Answer:
        deadline = time.monotonic() + timeout
        query = replace(query, query_id=query.query_id or uuid.uuid4().hex)
        value = encode(query, self._framing)
        decode_query(value, self._framing)  # refuses here what the workers would dead-letter
        with self._lock:
            if time.monotonic() - self._read_until > _CAUGHT_UP_SECONDS:
                self._reader.skip_to_end(timeout)
            key = query.query_id.encode()
            self._sender.send(self._settings.topics.queries, key, [value])
            answer = self._await(key, deadline)
            self._read_until = time.monotonic()
        if answer is None:
            raise NoAnswer(f"No answer within {timeout:g} s. Is `graphtide worker` running, and caught up?")
        if answer.error is not None:
            raise QueryFailed(answer.error)
        return answer

    def _await(self, key: bytes, deadline: float) -> Answer | None:
        while (left := deadline - time.monotonic()) > 0:
            for message in self._reader.fetch(left):
                if message.key() == key:
                    record = decode(message.value(), self._framing)
                    if isinstance(record, Answer):
                        return record
            self._sender.poll()
            self._sender.raise_failures()
        return None
