"""The admin port's routes."""

import re
from importlib import resources

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from proxy import workers
from proxy.engines.client import Client
from proxy.jsonio import Json, dumps
from proxy.server.admin.health import engine_state
from proxy.server.admin.inspector import Inspector
from proxy.server.admin.metrics import Metrics
from proxy.server.exchange import Observer
from proxy.settings import Settings

_LOOPBACK = re.compile(r"(?:localhost|127\.0\.0\.1|\[::1\])(?::\d+)?", re.IGNORECASE)
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "frame-ancestors 'none'"
)
_FILE_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_GONE = "That reply is no longer held."


class Admin:
    def __init__(self, settings: Settings) -> None:
        self._client = Client(settings)
        self._inspector = Inspector()
        self._metrics = Metrics()
        self.observers: list[Observer] = [self._inspector, self._metrics]

    def application(self) -> web.Application:
        app = web.Application(middlewares=[_loopback_names_only])
        app.router.add_get("/", _file("page.html"))
        for name in ("page.css", "page.js", "list.js", "reply.js", "time.js", "dom.js"):
            app.router.add_get(f"/{name}", _file(name))
        app.router.add_get("/health", self._health)
        app.router.add_get("/engine", self._engine)
        app.router.add_get("/metrics", self._scrape)
        app.router.add_get("/replies", self._replies)
        app.router.add_get(r"/replies/{number:[0-9]{1,18}}", self._reply)
        app.router.add_put(r"/replies/{number:[0-9]{1,18}}/picked", self._pick)
        app.on_cleanup.append(lambda _: self._client.close())
        return app

    async def _health(self, request: web.Request) -> web.Response:
        return _json({"status": "ok"})

    async def _engine(self, request: web.Request) -> web.Response:
        return _json({"state": await engine_state(self._client)})

    async def _scrape(self, request: web.Request) -> web.Response:
        body = generate_latest(self._metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _replies(self, request: web.Request) -> web.Response:
        query = request.query.get("q", "").strip()
        return _json(await workers.call(bool(query), self._inspector.listing, query))

    async def _reply(self, request: web.Request) -> web.Response:
        found = self._inspector.detail(int(request.match_info["number"]))
        if found is None:
            raise web.HTTPNotFound(text=_GONE)
        detail, case = found
        # A case takes a whole new parse, which the page does not need at each look.
        if "brief" in request.query:
            case = None
        # It is sent as text, because JavaScript would round its long integers.
        return _json(detail | {"case": await workers.call(True, case.line) if case else None})

    async def _pick(self, request: web.Request) -> web.Response:
        if not self._inspector.pick(int(request.match_info["number"])):
            raise web.HTTPNotFound(text=_GONE)
        return web.Response(status=204)


def _file(name: str) -> Handler:
    text = resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
    kind = _FILE_TYPES[name.rpartition(".")[2]]

    async def serve(request: web.Request) -> web.Response:
        headers = _HEADERS | {"Content-Security-Policy": _POLICY}
        return web.Response(text=text, content_type=kind, headers=headers)

    return serve


@web.middleware
async def _loopback_names_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Another name could be a web page's own, pointed at loopback in order to read replies."""
    if not _LOOPBACK.fullmatch(request.headers.get("Host", "")):
        raise web.HTTPForbidden(text="The admin port answers only to localhost and 127.0.0.1.")
    return await handler(request)


def _json(value: Json) -> web.Response:
    return web.Response(body=dumps(value), content_type="application/json", headers=_HEADERS)
