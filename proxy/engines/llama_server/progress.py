"""Asks llama-server for its progress through a prompt, while the inspector is on.

The server then reports after each batch of a streamed request. A client that did not ask for those
reports is not sent them.
"""

import asyncio

from proxy.engines.client import Refusal, read_reply, reading
from proxy.engines.deltas import Chunk, Decoder, Delta
from proxy.engines.link import LOADING_TIMEOUT, Link
from proxy.engines.progress import PromptProgress
from proxy.jsonio import Json, dumps, load_object
from proxy.wire import sse


def with_reports(link: Link, body: Json, decoder: Decoder) -> tuple[Json, Decoder]:
    progress = link.origin.prompt_progress
    if not (progress and body.get("stream")):
        return body, decoder
    progress.share = 1
    is_wanted = bool(body.get("return_progress"))
    return body | {"return_progress": True}, _ReportingDecoder(decoder, progress, is_wanted)


async def complete(link: Link, body: Json, progress: PromptProgress) -> Json:
    """The result of a `/completion` of our own. Raises ApiError or TimeoutError."""
    body = body | {"model": link.info.model, "stream": True, "return_progress": True}
    headers = {**link.origin.credentials, "Content-Type": "application/json"}
    events = sse.EventReader()
    result: Json = {}
    async with asyncio.timeout(LOADING_TIMEOUT):
        target = f"{link.info.prefix}/completion"
        response = await link.client.send("POST", target, headers, dumps(body), decompress=True)
        with reading(response):
            if response.status != 200:
                raise Refusal(response.status, await read_reply(response))
            async for data in response.content.iter_any():
                for event in events.feed(data):
                    result = load_object(sse.split_event(event)[0]) or result
                    progress.update(result.get("prompt_progress"))
    return result


class _ReportingDecoder:
    def __init__(self, decoder: Decoder, progress: PromptProgress, is_wanted: bool) -> None:
        self._decoder = decoder
        self._progress = progress
        self._is_wanted = is_wanted  # by the client too

    def feed(self, data: bytes) -> list[Delta]:
        return [delta for delta in self._decoder.feed(data) if self._passes(delta)]

    def close(self) -> list[Delta]:
        return self._decoder.close()

    def whole(self, body: bytes) -> Delta:
        return self._decoder.whole(body)

    def _passes(self, delta: Delta) -> bool:
        if not (isinstance(delta, Chunk) and "prompt_progress" in delta.envelope):
            return True
        self._progress.update(delta.envelope["prompt_progress"])
        return self._is_wanted
