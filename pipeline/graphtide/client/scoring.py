"""Asks a worker over HTTP for the prediction that an event would get."""

import http.client
import threading
from collections.abc import Mapping
from typing import Any, cast
from urllib.parse import urlencode, urlsplit

from pydantic_core import to_json

from graphtide.config.settings import WebSettings, reveal
from graphtide_schemas.codec import decode, encode
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.formats import BadRecord
from graphtide_schemas.records import Event, Prediction

AVRO = "application/avro"  # one record, in the single-object encoding
SCORE_PATH = "/v1/score"


class NoAnswer(GraphtideError, TimeoutError):
    """No worker answered in time."""


def http_url(host: str, port: int) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


class Scorer:
    """Keeps its connections open. Threads may share one, and do not wait for each other."""

    def __init__(self, settings: WebSettings, url: str | None) -> None:
        self._url = url or http_url(settings.host, settings.port)
        self._parts = urlsplit(self._url)
        if self._parts.scheme not in ("http", "https") or not self._parts.hostname or self._parts.username:
            raise GraphtideError("Give a worker's url as http://host:port, and its token as web.token.")
        token = reveal(settings.token)
        self._headers = {"Authorization": f"Bearer {token}".encode()} if token else {}
        self._idle: list[http.client.HTTPConnection] = []
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def score(self, event: Event | Mapping[str, Any], source: str | None, timeout: float) -> Prediction:
        path = (
            self._parts.path.rstrip("/")
            + SCORE_PATH
            + (f"?{urlencode({'source': source})}" if source else "")
        )
        if isinstance(event, Event):
            status, body = self._post(path, encode(event), AVRO, timeout)
        else:
            status, body = self._post(path, to_json(event), "application/json", timeout)
        if status == http.client.OK:
            return cast(Prediction, decode(body))
        cause = body.decode(errors="replace")[:1000]
        if status in (http.client.BAD_REQUEST, http.client.REQUEST_ENTITY_TOO_LARGE):
            raise BadRecord(cause)
        is_passing = status in (http.client.TOO_MANY_REQUESTS, http.client.SERVICE_UNAVAILABLE)
        raise (NoAnswer if is_passing else GraphtideError)(f"{self._url} answered {status}: {cause}")

    def _post(self, path: str, body: bytes, form: str, timeout: float) -> tuple[int, bytes]:
        headers: dict[str, Any] = {"Content-Type": form, "Accept": AVRO, **self._headers}
        while True:
            with self._lock:
                kept = self._idle.pop() if self._idle else None
            connection = kept or self._connection(timeout)
            try:
                if connection.sock:
                    connection.sock.settimeout(timeout)
                connection.request("POST", path, body, headers)
                response = connection.getresponse()
                answer = response.read()
            except (OSError, http.client.HTTPException) as error:
                connection.close()
                if kept and not isinstance(error, TimeoutError):
                    continue  # the worker had closed it, and asking twice changes nothing
                raise NoAnswer(f"No answer from {self._url}: {error}. Is `graphtide worker` there?") from None
            with self._lock:
                self._idle.append(connection)
            return response.status, answer

    def _connection(self, timeout: float) -> http.client.HTTPConnection:
        kind = http.client.HTTPSConnection if self._parts.scheme == "https" else http.client.HTTPConnection
        return kind(self._parts.netloc, timeout=timeout)
