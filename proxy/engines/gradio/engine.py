"""A Gradio chat app, as an engine.

An app has no chat API. It has endpoints, each of which takes the values of some of the page's
components (a text box, a slider) and returns the values of others. `mapping.py` finds the one to
call, `request.py` fills in its inputs, and `decoder.py` reads its outputs.

The client's key and headers stay here, as the app is often someone else's.
"""

import time
from urllib.parse import quote

import aiohttp

from proxy.engines.chat_decoder import ChatDecoder
from proxy.engines.client import BROKEN_BODY, Client, Refusal, read_reply, reading
from proxy.engines.generation import Constraint, Generation
from proxy.engines.gradio.decoder import GradioDecoder
from proxy.engines.gradio.mapping import NOT_READY, InputMapping, ask_for_mapping, not_ready
from proxy.engines.gradio.request import call_data
from proxy.engines.link import Link
from proxy.engines.model_info import ModelInfo
from proxy.engines.openai import Engine, Finding, Route
from proxy.jsonio import Json, dumps, load_object
from proxy.profile import Profile
from proxy.settings import Settings
from proxy.wire import sse
from proxy.wire.errors import ApiError, bad_field, broke_off

_FRESH = 30  # seconds for which the app's description is trusted
_MAPPING = "its inputs"


class Gradio(Engine):
    name = "gradio"
    title = "a Gradio app"
    has_chat_api = False

    @classmethod
    def configured(cls, settings: Settings) -> ModelInfo:
        models = tuple(settings.gradio.models) or ("gradio",)
        only = models[0] if len(models) == 1 else ""
        return ModelInfo(cls.name, models=models, model=only, sees_images=False)

    @classmethod
    async def check_setup(cls, settings: Settings, client: Client) -> None:
        await ask_for_mapping(client, settings.gradio)

    async def parses(self) -> bool:
        return False

    async def route(self, request: Json, profile: Profile) -> Route:
        models = self.info.models
        if self.info.model not in models or profile.dialect is None:
            message = f"there is no model {self.info.model!r:.200}; there are {', '.join(models)}"
            raise ApiError(404, message, "model_not_found", "model")
        if request.get("n") not in (None, 1):
            raise bad_field("n", "must be 1, as a Gradio app gives one reply")
        return _Call(self.link, request, profile, await self._mapping())

    async def findings(self, profile: Profile, route: Route) -> list[Finding]:
        mapping = await self._mapping()
        roles = ", ".join(f"{role} = {each.name}" for role, each in mapping.roles.items())
        return [Finding("endpoint", mapping.endpoint.name), Finding("inputs", roles)]

    async def _mapping(self) -> InputMapping:
        mapping: InputMapping | None = self.link.recall(_MAPPING)
        if mapping is None or time.monotonic() > mapping.made + _FRESH:
            mapping = await ask_for_mapping(self.link.client, self.link.settings.gradio)
            self.link.remember(_MAPPING, mapping)
        return mapping


class _Call(Route):
    name = "gradio"
    gives_chat_bytes = False
    fix_for_lost_calls = "the app's model did not follow the tool instructions; try it again"

    def __init__(self, link: Link, request: Json, profile: Profile, mapping: InputMapping) -> None:
        super().__init__(link, request, profile)
        self._mapping = mapping

    async def generate(self, profile: Profile, constraint: Constraint | None) -> Generation:
        data, history = call_data(self._mapping, self.link.info.model, self.request)
        is_streamed = self.link.origin.wants_stream
        decoder = GradioDecoder(self, profile, self._mapping.output, history, is_streamed)
        path = f"/gradio_api/call{quote(self._mapping.endpoint.name)}"
        try:
            queued = await self._send("POST", path, dumps({"data": data}))
            event_id = (load_object(await read_reply(queued)) or {}).get("event_id")
            if not isinstance(event_id, str):
                raise not_ready("did not take the call")
            # The call's own stream has the same outputs, but Gradio 5 leaves an error's text out.
            stream = f"/gradio_api/queue/data?session_hash={quote(event_id, safe='')}"
            events = await self._send("GET", stream, None)
            with reading(events):
                await _read_ahead(events, decoder)
        except ApiError:
            self.link.remember(_MAPPING, None)  # it may have restarted with other inputs
            raise
        if is_streamed:
            return Generation(events, decoder)
        events.close()
        return Generation(queued, ChatDecoder(self.link.info), decoder.completion)

    async def _send(self, method: str, path: str, body: bytes | None) -> aiohttp.ClientResponse:
        headers = {"Content-Type": "application/json"} if body else {}
        response = await self.link.client.send(method, path, headers, body, decompress=True)
        if response.status == 200:
            return response
        said = await read_reply(response)
        if response.status in NOT_READY and not load_object(said):
            raise not_ready(f"answered {response.status}")
        raise Refusal(response.status if response.status >= 400 else 502, said)


async def _read_ahead(events: aiohttp.ClientResponse, decoder: GradioDecoder) -> None:
    """Reads until there is something to pass on, so that an early error is an HTTP status."""
    try:
        while not decoder.is_ready:
            if not (data := await events.content.readany()):
                raise broke_off("the Gradio app closed its stream early")
            decoder.read(data)
    except (*BROKEN_BODY, sse.EventTooLarge):
        raise broke_off("the Gradio app's stream could not be read") from None
    if decoder.early_error:
        raise decoder.early_error
