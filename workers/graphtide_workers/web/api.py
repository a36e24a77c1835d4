"""The routes under /v1, for programs: a prediction now, and queries."""

from typing import cast

import aiohttp
from aiohttp import web

from graphtide.client.asking import Client
from graphtide.client.scoring import AVRO, SCORE_PATH
from graphtide.config.settings import Settings, reveal
from graphtide_schemas.codec import decode, encode
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.formats import BadRecord
from graphtide_schemas.queries import Answer, Query
from graphtide_schemas.records import Prediction
from graphtide_schemas.validation import MAX_RECORD_BYTES
from graphtide_workers.kafka.limits import SMALL_FETCHES
from graphtide_workers.web import bodies
from graphtide_workers.web.decisions import Decisions, Elsewhere
from graphtide_workers.web.entities import ANSWER_SECONDS
from graphtide_workers.web.lines import Line, json_response
from graphtide_workers.web.openapi import description

MOST_BODY_BYTES = MAX_RECORD_BYTES
SCORES_WAITING = 256
QUERY_CALLS_WAITING = 8
_FORWARD_SECONDS = 5
_FORWARDED = "Graphtide-Forwarded-For"  # names the pipeline. Such a call goes no further.


class Api:
    def __init__(self, settings: Settings, decisions: Decisions) -> None:
        self._settings = settings
        self._decisions = decisions
        self._scores = Line("scores", SCORES_WAITING)
        self._queries = Line("queries", QUERY_CALLS_WAITING)
        self._client: Client | None = None
        self._session: aiohttp.ClientSession | None = None

    def add_to(self, application: web.Application) -> None:
        application.router.add_post(SCORE_PATH, self._score)
        application.router.add_post("/v1/queries", self._ask)
        application.router.add_get("/v1/openapi.json", self._describe)
        application.on_cleanup.append(self._close)

    async def _score(self, request: web.Request) -> web.Response:
        with self._scores.place(request):
            forwarded_for = request.headers.get(_FORWARDED)
            if forwarded_for not in (None, self._decisions.name):
                raise GraphtideError("The call reached another pipeline's worker. Check web.advertise.")
            body = await _body(request)
            is_avro = request.content_type == AVRO
            found = await self._scores.run(self._score_here, body, is_avro, request.query.get("source"))
            if isinstance(found, Elsewhere):
                if forwarded_for or found.url is None:
                    raise GraphtideError(
                        f"Shard {found.shard} is starting or moving. If this lasts, check web.advertise."
                    )
                found = await self._forward(found)
        if request.headers.get("Accept") == AVRO:
            return web.Response(body=found, content_type=AVRO)
        return json_response(bodies.as_json(cast(Prediction, decode(found))))

    def _score_here(self, body: bytes, is_avro: bool, source: str | None) -> bytes | Elsewhere:
        if is_avro and source is not None:
            raise BadRecord("a source's record is sent as JSON")
        if not is_avro and source is None:
            body = encode(bodies.parse(bodies.Event, body).record())
        return self._decisions.score(body, source)

    async def _forward(self, owner: Elsewhere) -> bytes:
        headers = {"Content-Type": AVRO, "Accept": AVRO, _FORWARDED: self._decisions.name}
        if token := reveal(self._settings.web.token):
            headers["Authorization"] = f"Bearer {token}"
        timeout = aiohttp.ClientTimeout(_FORWARD_SECONDS)
        self._session = self._session or aiohttp.ClientSession(timeout=timeout)
        try:
            async with self._session.post(
                f"{owner.url}{SCORE_PATH}", data=owner.event, headers=headers, allow_redirects=False
            ) as response:
                body = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = str(error) or "no answer"
            raise GraphtideError(
                f"Cannot reach shard {owner.shard}'s worker at {owner.url}: {cause}"
            ) from None
        if response.status != web.HTTPOk.status_code:
            cause = body.decode(errors="replace")[:300]
            raise GraphtideError(f"Shard {owner.shard}'s worker at {owner.url} answered: {cause}")
        return body

    async def _ask(self, request: web.Request) -> web.Response:
        with self._queries.place(request):
            queries = bodies.parse(bodies.Queries, await _body(request)).records()
            answers = await self._queries.run(self._ask_all, queries)
        return json_response({"answers": list(map(bodies.as_json, answers))})

    def _ask_all(self, queries: list[Query]) -> list[Answer]:
        """Through the queries topic, where they get their share of the shards' time and no more."""
        self._client = self._client or Client(self._settings, tuning=SMALL_FETCHES)
        return self._client.ask_all(queries, ANSWER_SECONDS)

    async def _describe(self, _: web.Request) -> web.Response:
        return json_response(description())

    async def _close(self, _: web.Application) -> None:
        if self._session:
            await self._session.close()
        for line in (self._scores, self._queries):
            line.close()
        if self._client:
            self._client.close()


async def _body(request: web.Request) -> bytes:
    return await request.clone(client_max_size=MOST_BODY_BYTES).read()
