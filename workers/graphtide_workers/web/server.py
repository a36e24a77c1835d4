"""The routes, on an event loop of their own, so that probes answer whatever the Faust loop is doing."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address
from pathlib import Path
from threading import Thread

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from pydantic_core import to_json

from graphtide.client.scoring import http_url
from graphtide.config.ontology import Ontology
from graphtide.config.settings import Settings, WebSettings
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.formats import BadRecord
from graphtide_workers.monitoring.metrics import Readings
from graphtide_workers.web.access import HEADERS, check_access
from graphtide_workers.web.api import Api
from graphtide_workers.web.decisions import Decisions
from graphtide_workers.web.entities import EntityPages
from graphtide_workers.web.pages import overview

STATIC = Path(__file__).parent / "static"
OPEN_PATHS = ("/healthz", "/readyz", "/metrics")
ENTITY_PAGES_WAITING = 8

log = logging.getLogger(__name__)

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class WebServer:
    def __init__(
        self,
        settings: Settings,
        readings: Readings,
        registry: CollectorRegistry,
        ontology: Callable[[], Ontology],
        decisions: Decisions | None,
    ) -> None:
        self.url = ""
        self.advertised_url = ""
        self._api = Api(settings, decisions) if decisions else None
        self._settings, self._readings, self._registry = settings.web, readings, registry
        self._entities = EntityPages(settings, readings.activity, ontology)
        self._asker = ThreadPoolExecutor(1, "dashboard")
        self._waiting = asyncio.Semaphore(ENTITY_PAGES_WAITING)
        self._loop = asyncio.new_event_loop()
        self._thread = Thread(target=self._loop.run_forever, name="web", daemon=True)
        self._runner = web.AppRunner(self._application(), access_log=None, shutdown_timeout=0.5)

    def start(self) -> None:
        listener = _listen(self._settings)
        host, port = listener.getsockname()[:2]
        self.url = http_url(host, port)
        self.advertised_url = self._settings.advertise or http_url(_reachable(host), port)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._serve(listener), self._loop).result()
        log.info("Dashboard, probes and metrics are at %s", self.url, extra={"url": self.url})

    def stop(self) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._asker.shutdown(cancel_futures=True)
        self._entities.close()

    async def _serve(self, listener: socket.socket) -> None:
        await self._runner.setup()
        await web.SockSite(self._runner, listener).start()

    def _application(self) -> web.Application:
        application = web.Application(middlewares=[self._guard])
        application.on_response_prepare.append(_add_headers)
        routes: dict[str, Handler] = {
            "/healthz": self._liveness,
            "/readyz": self._readiness,
            "/metrics": self._metrics,
            "/": _page("overview.html"),
            "/entity": _page("entity.html"),
            "/api/overview": self._overview,
            "/api/entity": self._entity,
        }
        application.add_routes(
            [*(web.get(path, each) for path, each in routes.items()), web.static("/static", STATIC)]
        )
        if self._api:
            self._api.add_to(application)
        return application

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in OPEN_PATHS:
            check_access(request, self._settings)
        return await handler(request)

    async def _liveness(self, _: web.Request) -> web.Response:
        return _verdict(self._readings.status.stuck())

    async def _readiness(self, _: web.Request) -> web.Response:
        return _verdict(self._readings.status.unready())

    async def _metrics(self, _: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(self._registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    async def _overview(self, _: web.Request) -> web.Response:
        return _json(overview(self._readings))

    async def _entity(self, request: web.Request) -> web.Response:
        if request.headers.get("Sec-Fetch-Site") == "cross-site":
            raise web.HTTPForbidden(text="Other sites may not send queries.")
        if self._waiting.locked():
            raise web.HTTPTooManyRequests(text="Too many entity pages are waiting for answers. Try again.")
        named = (request.query.get("type", ""), request.query.get("id", ""))
        async with self._waiting:
            try:
                return _json(await self._loop.run_in_executor(self._asker, self._entities.about, *named))
            except BadRecord as error:
                raise web.HTTPBadRequest(text=str(error)) from None
            except GraphtideError as error:
                raise web.HTTPServiceUnavailable(text=str(error)) from None


def _listen(settings: WebSettings) -> socket.socket:
    """The default port gives way to a free one, so that a second worker can start on the same machine."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        if "port" in settings.model_fields_set:
            raise GraphtideError(
                f"Cannot listen on web.host {settings.host}, web.port {settings.port}: {error.strerror}"
            ) from None
    return _listen(WebSettings(host=settings.host, port=0))


def _reachable(host: str) -> str:
    """A server that listens on every address is known to the others by its machine's."""
    if not ip_address(host).is_unspecified:
        return host
    try:
        return socket.gethostbyname(socket.gethostname())
    except OSError:
        return socket.gethostname()


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)


def _page(name: str) -> Handler:
    async def page(_: web.Request) -> web.StreamResponse:
        return web.FileResponse(STATIC / name)

    return page


def _verdict(problems: list[str]) -> web.Response:
    return web.Response(status=503 if problems else 200, text="\n".join(problems or ["ok"]) + "\n")


def _json(content: object) -> web.Response:
    return web.Response(body=to_json(content, inf_nan_mode="null"), content_type="application/json")
