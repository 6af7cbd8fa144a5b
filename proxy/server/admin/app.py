"""The admin port's routes."""

import base64
import hashlib
import re
from importlib import resources

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from proxy.jsonio import Json, dumps
from proxy.server.admin.inspector import Inspector
from proxy.server.admin.metrics import Metrics
from proxy.server.exchange import Observer

_LOOPBACK = re.compile(r"(?:localhost|127\.0\.0\.1|\[::1\])(?::\d+)?", re.IGNORECASE)


class Admin:
    def __init__(self) -> None:
        self._inspector = Inspector()
        self._metrics = Metrics()
        self.observers: list[Observer] = [self._inspector, self._metrics]
        self._page = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")

    def application(self) -> web.Application:
        app = web.Application(middlewares=[_loopback_names_only])
        app.router.add_get("/", self._index)
        app.router.add_get("/health", self._health)
        app.router.add_get("/metrics", self._scrape)
        app.router.add_get("/replies", self._replies)
        app.router.add_get(r"/replies/{number:[0-9]{1,18}}", self._reply)
        return app

    async def _index(self, request: web.Request) -> web.Response:
        script = self._page.partition("<script>")[2].partition("</script>")[0]
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        policy = (
            f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
            "connect-src 'self'; img-src data:; frame-ancestors 'none'"
        )
        headers = {"Content-Security-Policy": policy}
        return web.Response(text=self._page, content_type="text/html", headers=headers)

    async def _health(self, request: web.Request) -> web.Response:
        return _json({"status": "ok"})

    async def _scrape(self, request: web.Request) -> web.Response:
        body = generate_latest(self._metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _replies(self, request: web.Request) -> web.Response:
        return _json({"replies": self._inspector.summaries()})

    async def _reply(self, request: web.Request) -> web.Response:
        detail = self._inspector.detail(int(request.match_info["number"]))
        if detail is None:
            raise web.HTTPNotFound(text="That reply is no longer held.")
        return _json(detail)


@web.middleware
async def _loopback_names_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Another name could be a web page's own, pointed at loopback in order to read replies."""
    if not _LOOPBACK.fullmatch(request.headers.get("Host", "")):
        raise web.HTTPForbidden(text="The admin port answers only to localhost and 127.0.0.1.")
    return await handler(request)


def _json(value: Json) -> web.Response:
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return web.Response(body=dumps(value), content_type="application/json", headers=headers)
