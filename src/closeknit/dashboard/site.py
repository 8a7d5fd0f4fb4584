"""The dashboard's routes. Each is a GET, and each answer is computed in a forked process."""

import time
import zlib
from collections.abc import Callable, Hashable
from functools import partial

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from closeknit.apis.scalars import parse_count
from closeknit.dashboard import researcher
from closeknit.dashboard.calendar import calendar
from closeknit.dashboard.details import job_details, node_details
from closeknit.dashboard.guard import Denial, Guard
from closeknit.dashboard.overview import overview, room_for
from closeknit.dashboard.source import Source
from closeknit.dashboard.trial import read_shape, what_if
from closeknit.dashboard.usage import UsageReader, read_usage_query, without_database
from closeknit.errors import InputError
from closeknit.forking import Answers, Unanswered
from closeknit.views.assets import assets

QUESTIONS = ("overview", "job", "node", "room", "what-if", "calendar", "usage")
"""The routes under `/api/`. `researcher.OPEN` says which a visitor from one namespace may ask."""
_SCRIPTS = (
    "words.js",
    "parts.js",
    "room.js",
    "racks.js",
    "lists.js",
    "details.js",
    "trial.js",
    "calendar.js",
    "usage.js",
    "app.js",
)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_MAX_QUERY = 2048
_LEAST_AGE = 0.5
_LEAST_CALENDAR_AGE = 2.0
_USAGE_AGE = 30


class Site:
    """The dashboard's web application, over one source."""

    def __init__(
        self,
        source: Source,
        guard: Guard,
        why_idle: Callable[[], str] = str,
        usage: UsageReader = without_database,
    ) -> None:
        """`why_idle` says why the source has nothing to show, or is empty."""
        self._source, self._guard, self._why_idle = source, guard, why_idle
        # A slow question must not freeze the map on the wall.
        self._overviews, self._details = Answers(_LEAST_AGE), Answers(_LEAST_AGE)
        self._trials, self._calendars = Answers(0), Answers(_LEAST_CALENDAR_AGE)
        self._researchers_overviews = Answers(_LEAST_AGE)
        self._usage, self._usages = usage, Answers(0)
        self._page = assets("index.html", package=__package__)

    def app(self) -> web.Application:
        script = assets("dom.js", "rackmap.js") + assets(*_SCRIPTS, package=__package__)
        style = assets("theme.css", "rackmap.css")
        style += assets("dashboard.css", "time.css", package=__package__)
        app = web.Application(middlewares=[_limits])
        app.router.add_get("/", self._index)
        app.router.add_get("/dashboard.js", _constant(script, "text/javascript"))
        app.router.add_get("/dashboard.css", _constant(style, "text/css"))
        app.router.add_get(f"/api/{{question:{'|'.join(QUESTIONS)}}}", self._api)
        return app

    async def _index(self, request: web.Request) -> web.Response:
        """The page holds no data. A stranger gets it with the refusal, and it asks for a token."""
        verdict = await self._guard.check(request)
        status = verdict.status if isinstance(verdict, Denial) else 200
        return web.Response(status=status, text=self._page, content_type="text/html")

    async def _api(self, request: web.Request) -> web.Response:
        # Another site could not read the answer, but it could have the work done.
        if request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
            return _refusal(Denial(403, "Other sites may not ask."))
        visitor = await self._guard.check(request)
        if isinstance(visitor, Denial):
            return _refusal(visitor)
        question, namespace = request.match_info["question"], visitor.namespace
        if namespace and question not in researcher.OPEN:
            return _refusal(
                Denial(403, "This needs the right to list Workloads in all namespaces.")
            )
        if cause := self._why_idle():
            # Behind a Service, the page's next connection may reach the leader.
            response = _refusal(Denial(503, cause))
            response.headers["Retry-After"] = "0"
            response.force_close()
            return response
        try:
            answers, work = self._question(request, namespace)
            if namespace:
                asked = researcher.Request(self._source, namespace, request.query, work)
                work = partial(researcher.answer, question, asked)
            key, stamp = (namespace, request.path_qs), self._stamp(question)
            body = await answers.get(key, stamp, lambda: msgspec.json.encode(work()))
        except InputError as error:
            return _refusal(Denial(400, str(error)))
        except Unanswered as error:
            return _refusal(Denial(503, str(error)))
        headers = {"ETag": f'"{zlib.crc32(body):x}"'}
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return web.Response(status=304, headers=headers)
        return web.Response(body=body, content_type="application/json", headers=headers)

    def _stamp(self, question: str) -> Hashable:
        """The history's database changes apart from the source, and is slow to read."""
        return time.monotonic() // _USAGE_AGE if question == "usage" else self._source.stamp()

    def _question(
        self, request: web.Request, namespace: str
    ) -> tuple[Answers, Callable[[], object]]:
        source, name = self._source, request.query.get("name", "")
        match request.match_info["question"]:
            case "job":
                return self._details, partial(job_details, source, name)
            case "node":
                return self._details, partial(node_details, source, name)
            case "room":
                gpus = parse_count(request.query.get("gpus", ""), "The job's size")
                return self._details, partial(room_for, source, gpus)
            case "what-if":
                return self._trials, partial(what_if, source, read_shape(request.query.items()))
            case "usage":
                query = read_usage_query(request.query, source.now, namespace)
                return self._usages, partial(self._usage, query)
            case other if request.query_string:
                raise InputError(f"the {other} takes no parameters")
            case "calendar":
                return self._calendars, partial(calendar, source)
        overviews = self._researchers_overviews if namespace else self._overviews
        return overviews, partial(overview, source)


@web.middleware
async def _limits(request: web.Request, handler: Handler) -> web.StreamResponse:
    response: web.StreamResponse
    if request.body_exists and request.method in ("GET", "HEAD"):
        response = _refusal(Denial(413, "No request here has a body."))
    elif len(request.rel_url.raw_query_string) > _MAX_QUERY:
        response = _refusal(Denial(414, "The question is too long."))
    else:
        response = await handler(request)
    response.headers.update(_HEADERS)
    if response.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _refusal(denial: Denial) -> web.Response:
    return web.json_response({"error": denial.message}, status=denial.status)


def _constant(text: str, content_type: str) -> Handler:
    async def handler(_: web.Request) -> web.Response:
        return web.Response(text=text, content_type=content_type)

    return handler
