"""Which headers cross the proxy."""

from aiohttp import web
from multidict import CIMultiDict, MultiMapping

from proxy.engines.deltas import OF_THE_BODY, Head
from proxy.engines.model_info import Credentials

_HOP_BY_HOP = (
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
)
_ADDED_BY_AIOHTTP = ("Server", "Content-Type")
_NOT_SENT = web.ResponseKey("not_sent", list[str])


def end_to_end(headers: MultiMapping[str], *also_dropped: str) -> CIMultiDict[str]:
    named = ",".join(headers.getall("Connection", ())).lower().replace(" ", "").split(",")
    dropped = {*_HOP_BY_HOP, *named, *also_dropped}
    return CIMultiDict([item for item in headers.items() if item[0].lower() not in dropped])


def for_engine(request: web.Request, *also_dropped: str) -> CIMultiDict[str]:
    return end_to_end(request.headers, "host", "expect", *also_dropped)


def for_readable_reply(request: web.Request) -> CIMultiDict[str]:
    """For a request whose body may change, and whose reply is to be read."""
    headers = for_engine(request, *OF_THE_BODY)
    if "Accept-Encoding" in headers:
        headers["Accept-Encoding"] = "identity"
    return headers


def credentials(request: web.Request) -> Credentials:
    """The client's key. vLLM reads it only from Authorization."""
    found = {
        key: request.headers[key]
        for key in ("Authorization", "X-Api-Key")
        if key in request.headers
    }
    if "X-Api-Key" in found:
        found.setdefault("Authorization", f"Bearer {found['X-Api-Key']}")
    return found


def mirror(head: Head) -> web.StreamResponse:
    """A response with the engine's status and headers."""
    headers = end_to_end(head.headers)
    response = web.StreamResponse(status=head.status, reason=head.reason, headers=headers)
    response[_NOT_SENT] = [name for name in _ADDED_BY_AIOHTTP if name not in headers]
    return response


async def remove_additions(request: web.Request, response: web.StreamResponse) -> None:
    for name in response.get(_NOT_SENT, ()):
        response.headers.popall(name, None)
