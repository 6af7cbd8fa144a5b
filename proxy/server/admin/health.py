"""Whether the engine is up. It is asked only while a page is open."""

import asyncio
from typing import Literal

from proxy.engines.client import Client
from proxy.wire.errors import ApiError

_TIMEOUT = 5  # seconds


async def engine_state(client: Client) -> Literal["up", "not ready", "down"]:
    """`/health` wakes no model. An engine that lacks it, or wants a key, shows by its refusal."""
    try:
        async with asyncio.timeout(_TIMEOUT):
            response = await client.send("GET", "/health", {}, None, decompress=False)
    except (ApiError, TimeoutError):
        return "down"
    response.close()
    return "not ready" if response.status == 503 else "down" if response.status > 501 else "up"
