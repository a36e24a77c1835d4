"""The routes, on an event loop of their own, so that probes answer whatever the Faust loop is doing."""

import asyncio
import logging
import socket
from ipaddress import ip_address
from threading import Thread

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from graphtide.client.scoring import http_url
from graphtide.config.settings import Settings, WebSettings
from graphtide_schemas.errors import GraphtideError
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.monitoring.metrics import Readings
from graphtide_workers.web.access import HEADERS, check_access
from graphtide_workers.web.api import Api
from graphtide_workers.web.dashboard import Dashboard, Handler, add_pages
from graphtide_workers.web.decisions import Decisions
from graphtide_workers.web.lines import json_response
from graphtide_workers.web.pages import overview

OPEN_PATHS = ("/healthz", "/readyz", "/metrics")

log = logging.getLogger(__name__)


class WebServer:
    def __init__(
        self,
        settings: Settings,
        readings: Readings,
        registry: CollectorRegistry,
        pipeline: Pipeline | None,
        decisions: Decisions | None,
    ) -> None:
        self.url = ""
        self.advertised_url = ""
        self._api = Api(settings, decisions) if decisions else None
        self._settings, self._readings, self._registry = settings.web, readings, registry
        self._dashboard = Dashboard(pipeline, readings.activity) if pipeline else None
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
            "/api/overview": self._overview,
        }
        application.add_routes(web.get(path, each) for path, each in routes.items())
        add_pages(application)
        for part in (self._dashboard, self._api):
            if part:
                part.add_to(application)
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
        return json_response(overview(self._readings))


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


def _verdict(problems: list[str]) -> web.Response:
    return web.Response(status=503 if problems else 200, text="\n".join(problems or ["ok"]) + "\n")
