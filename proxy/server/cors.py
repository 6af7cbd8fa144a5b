"""Allowed origins. With none configured, the engine's own CORS headers pass as they are."""

from aiohttp import web


class Cors:
    def __init__(self, origins: tuple[str, ...]) -> None:
        self._origins = {origin.rstrip("/").lower() for origin in origins}

    def preflight(self, request: web.Request) -> web.Response | None:
        method = request.headers.get("Access-Control-Request-Method")
        if not (self._origins and request.method == "OPTIONS" and method):
            return None
        headers = {
            "Access-Control-Allow-Methods": method,
            "Access-Control-Allow-Headers": request.headers.get(
                "Access-Control-Request-Headers", ""
            ),
            "Access-Control-Max-Age": "600",
        }
        return web.Response(status=204 if self._allows(request) else 403, headers=headers)

    async def mark(self, request: web.Request, response: web.StreamResponse) -> None:
        if not self._origins:
            return
        # llama-server allows every origin, which must not undo the list.
        response.headers.popall("Access-Control-Allow-Origin", None)
        response.headers.popall("Access-Control-Allow-Credentials", None)
        response.headers.add("Vary", "Origin")
        if self._allows(request):
            response.headers["Access-Control-Allow-Origin"] = request.headers["Origin"]

    def _allows(self, request: web.Request) -> bool:
        origin = request.headers.get("Origin")
        return origin is not None and not self._origins.isdisjoint(("*", origin.lower()))
