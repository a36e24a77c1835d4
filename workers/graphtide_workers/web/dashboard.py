"""The dashboard's routes: its pages, the data that they load, and verdicts."""

from collections.abc import Awaitable, Callable
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import Any, Literal, TypeVar

from aiohttp import web
from pydantic import BaseModel, Field
from pydantic_core import to_json

from graphtide.store.cases import CaseFilter
from graphtide_schemas.case_json import alert_json, case_json
from graphtide_schemas.cases import CaseState
from graphtide_schemas.kinds import Entity
from graphtide_workers.cases.judging import judge
from graphtide_workers.control.pipeline import Pipeline
from graphtide_workers.monitoring.activity import Activity
from graphtide_workers.monitoring.history import Moment, events_around
from graphtide_workers.web.bodies import parse
from graphtide_workers.web.entities import EntityPages
from graphtide_workers.web.lines import Line, json_response

STATIC = Path(__file__).parent / "static"
PAGES = {"/": "overview", "/cases": "cases", "/case": "case", "/riskiest": "riskiest", "/entity": "entity"}
CASES_ON_A_PAGE = 20
CASES_ON_THE_FIRST_PAGE = 5
ALERTS_SHOWN = 10
_CALLS_WAITING = 8
_READINGS_WAITING = 64  # every open first page asks for the latest cases

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
Parameters = TypeVar("Parameters", bound=BaseModel)


class _Nothing(BaseModel):
    pass


class _Named(BaseModel):
    type: str = ""
    id: str = ""


class _Listing(BaseModel):
    state: CaseState | None = None
    entity: str | None = None
    type: str | None = None
    since: date | None = None
    page: int = Field(default=1, ge=1, le=1_000_000)


class _Verdict(BaseModel, extra="forbid"):
    case: str
    verdict: Literal["attack", "benign"] | None


def add_pages(application: web.Application) -> None:
    pages = [web.get(path, _page(name)) for path, name in PAGES.items()]
    application.add_routes([*pages, web.static("/static", STATIC)])


class Dashboard:
    """All of it comes from the database or through Kafka, so every worker shows the same."""

    def __init__(self, pipeline: Pipeline, activity: Activity) -> None:
        self._pipeline = pipeline
        self._cases = pipeline.store.cases
        self._entities = EntityPages(pipeline, activity)
        self._readings = Line("cases", _READINGS_WAITING)
        self._queries = Line("entities", _CALLS_WAITING)
        self._searches = Line("history", _CALLS_WAITING)
        self._verdicts = Line("verdicts", _CALLS_WAITING)

    def add_to(self, application: web.Application) -> None:
        entities = self._entities
        routes = {
            "latest": _handler(self._readings, _Nothing, self._latest),
            "cases": _handler(self._readings, _Listing, self._listing),
            "case": _handler(self._readings, _Named, lambda named: case_json(self._cases.get(named.id))),
            "case/events": _handler(self._searches, _Named, self._events_of_case),
            "entity": _handler(self._queries, _Named, lambda named: entities.about(named.type, named.id)),
            "entity/events": _handler(self._searches, _Named, self._events_of_entity),
            "riskiest": _handler(self._queries, _Nothing, lambda _: entities.riskiest()),
        }
        application.add_routes(web.get(f"/api/{path}", handler) for path, handler in routes.items())
        application.router.add_post("/api/verdict", self._judge)
        application.on_cleanup.append(self._close)

    def _latest(self, _: _Nothing) -> dict[str, Any]:
        cases, totals = self._cases.page(CaseFilter(CaseState.OPEN), CASES_ON_THE_FIRST_PAGE)
        alerts = self._cases.latest_alerts(ALERTS_SHOWN)
        return {
            "cases": list(map(case_json, cases)),
            "totals": totals,
            "is_on": self._pipeline.settings.cases.per_day > 0,
            "alerts": list(map(alert_json, alerts)),
        }

    def _listing(self, asked: _Listing) -> dict[str, Any]:
        since = datetime.combine(asked.since, time(), UTC) if asked.since else None
        wanted = CaseFilter(asked.state, asked.entity, asked.type, since)
        cases, totals = self._cases.page(wanted, CASES_ON_A_PAGE, CASES_ON_A_PAGE * (asked.page - 1))
        return {"cases": list(map(case_json, cases)), "totals": totals, "page_size": CASES_ON_A_PAGE}

    def _events_of_case(self, named: _Named) -> dict[str, Any]:
        case = self._cases.get(named.id)
        moment = Moment(case.first, self._cases.first_logged(named.id) or 0)
        return events_around(self._pipeline, case.entity, moment)._asdict()

    def _events_of_entity(self, named: _Named) -> dict[str, Any]:
        return events_around(self._pipeline, Entity(named.type, named.id), None)._asdict()

    async def _judge(self, request: web.Request) -> web.Response:
        with self._verdicts.place(request):
            # No form can send this type, and another site's script must first ask leave, which it never gets.
            if request.content_type != "application/json":
                raise web.HTTPUnsupportedMediaType(text="Send the verdict as application/json.")
            asked = parse(_Verdict, await request.read())
            await self._verdicts.run(judge, self._pipeline.settings, self._cases, asked.case, asked.verdict)
        return json_response({})

    async def _close(self, _: web.Application) -> None:
        for line in (self._readings, self._queries, self._searches, self._verdicts):
            line.close()
        self._entities.close()


def _handler(line: Line, parameters: type[Parameters], find: Callable[[Parameters], object]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        with line.place(request):
            given = {name: value for name, value in request.query.items() if value}  # a form sends blanks too
            return json_response(await line.run(find, parse(parameters, to_json(given))))

    return handle


def _page(name: str) -> Handler:
    async def page(_: web.Request) -> web.StreamResponse:
        return web.FileResponse(STATIC / f"{name}.html")

    return page
