"""A Gradio chat app, as an engine.

An app has no chat API. It has endpoints, each of which takes the values of some of the page's
components (a text box, a slider) and returns the values of others. So there are three jobs here:

1. From the app's own description, find the chat endpoint, and which input plays which role.
2. Turn a chat request into a value for each input. The tools are already text by then.
3. Find the reply in what the app returns, which is its whole output so far, again and again.

The client's key and headers stay here, as the app is often someone else's.
"""

import re
import secrets
import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp

from proxy.engines.chat_decoder import ChatDecoder
from proxy.engines.client import BROKEN_BODY, Client, Refusal, read_reply
from proxy.engines.deltas import Chunk, Delta, End, Other
from proxy.engines.generation import Constraint, Generation
from proxy.engines.link import Link
from proxy.engines.model_info import ModelInfo
from proxy.engines.openai import Engine, Finding, Route, WrongSetup
from proxy.engines.snapshots import Follower, is_placeholder
from proxy.jsonio import Json, as_object, dumps, load_object, loads, objects_in
from proxy.parsing.dialect import Dialect
from proxy.profile import Profile
from proxy.settings import EFFORTS, GradioSettings, Settings
from proxy.wire import chat_request as chat
from proxy.wire import sse
from proxy.wire.errors import ApiError, bad_field, broke_off, from_upstream

_TIMEOUT = 15
_FRESH = 30  # seconds for which the app's description is trusted
_NOT_READY = (502, 503, 504)  # as a host answers while its app starts
_MAPPING = "its inputs"

# Each role: the kinds of input that can play it, and what such an input is usually called.
_ROLES = {
    "history": (("chat", "list"), r"history|messages|conversation"),
    "system": (("text",), r"system|instruction"),
    "max_tokens": (("number",), r"max(?!.*(think|reason|input|context)).*(tokens|len)"),
    "temperature": (("number",), r"temperature|\btemp\b"),
    "effort": (("choice", "switch"), r"effort|reasoning|thinking"),
    "message": (("text", "text and files"), r"message|msg|prompt|query|question"),
}
_COMPONENT_KINDS = {"Chatbot": "chat", "Multimodaltextbox": "text and files", "Json": "list"}
_TYPE_KINDS = {"string": "text", "number": "number", "integer": "number", "boolean": "switch"}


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
        await _ask_for_mapping(client, settings.gradio)

    async def parses(self) -> bool:
        return False

    async def route(self, request: Json, profile: Profile) -> Route:
        models = self.info.models
        if self.info.model not in models or profile.row is None:
            message = f"there is no model {self.info.model!r:.200}; there are {', '.join(models)}"
            raise ApiError(404, message, "model_not_found", "model")
        if request.get("n") not in (None, 1):
            raise bad_field("n", "must be 1, as a Gradio app gives one reply")
        return _Call(self.link, request, profile, await self._mapping())

    async def findings(self, profile: Profile, route: Route) -> list[Finding]:
        mapping = await self._mapping()
        roles = ", ".join(f"{role} = {each.name}" for role, each in mapping.roles.items())
        return [Finding("endpoint", mapping.endpoint.name), Finding("inputs", roles)]

    async def _mapping(self) -> "_Mapping":
        mapping: _Mapping | None = self.link.recall(_MAPPING)
        if mapping is None or time.monotonic() > mapping.made + _FRESH:
            mapping = await _ask_for_mapping(self.link.client, self.link.settings.gradio)
            self.link.remember(_MAPPING, mapping)
        return mapping


# 1. What the app takes


@dataclass(frozen=True, eq=False)
class _Component:
    """An input or an output of an endpoint."""

    described: Json  # by /gradio_api/info
    position: int  # in a call's data
    on_page: Json  # what /config says of it

    @property
    def name(self) -> str:
        return str(self.described.get("parameter_name") or self.described.get("label"))

    @property
    def names(self) -> list[str]:
        return [_plain(name) for name in (self.name, str(self.described.get("label")))]

    @property
    def schema(self) -> Json:
        return as_object(self.described.get("type"))

    @property
    def choices(self) -> list[Any]:
        return list(self.schema.get("enum") or ())

    @property
    def kind(self) -> str:
        if kind := _COMPONENT_KINDS.get(str(self.described.get("component"))):
            return kind
        of_type = (_TYPE_KINDS | {"array": "list"}).get(str(self.schema.get("type")), "other")
        return "choice" if self.choices else of_type

    def within_range(self, number: float) -> float:
        """Gradio refuses a number that its slider could not be set to."""
        props = as_object(self.on_page.get("props"))
        low, high = props.get("minimum"), props.get("maximum")
        number = max(number, low) if isinstance(low, int | float) else number
        return min(number, high) if isinstance(high, int | float) else number

    def refuses(self, value: Any) -> str:
        """What the input wants, if this value will not do."""
        if self.choices and not as_object(self.on_page.get("props")).get("allow_custom_value"):
            return "" if value in self.choices else f"one of {', '.join(map(repr, self.choices))}"
        if self.kind == "number":
            fits = type(value) in (int, float) and self.within_range(value) == value
            return "" if fits else str(self.schema.get("description") or "a number")
        wanted, words = {"text": (str, "text"), "switch": (bool, "true or false")}.get(
            self.kind, (object, "")
        )
        return "" if isinstance(value, wanted) else words

    def __str__(self) -> str:
        label = self.described.get("label")
        return f"{self.name} ({self.described.get('component')}{f' {label!r}' if label else ''})"


class _Endpoint(NamedTuple):
    name: str
    inputs: list[_Component]
    outputs: list[_Component]
    width: int  # of a call's data, which also has places for the app's hidden state
    streams: bool

    @property
    def is_chat_interface(self) -> bool:
        """gr.ChatInterface names its endpoint after the app's function, but its output is fixed."""
        first = [(each.kind, each.name) for each in self.outputs[:1]]
        return bool(self.inputs) and first == [("list", "Response")]

    def wrong(self, problem: str) -> WrongSetup:
        return WrongSetup(f"{problem}. The inputs of {self.name} are: {_listed(self.inputs)}")

    def input_named(self, name: str, where: str) -> _Component:
        found = [each for each in self.inputs if each.name == name]
        found = found or [each for each in self.inputs if _plain(name) in each.names]
        if len(found) != 1:
            raise self.wrong(f"{where}: {name!r} does not name one of the app's inputs")
        return found[0]


class _Mapping(NamedTuple):
    endpoint: _Endpoint
    output: _Component
    roles: dict[str, _Component]
    fixed: dict[str, dict[_Component, Any]]  # for each model
    made: float


async def _ask_for_mapping(client: Client, settings: GradioSettings) -> _Mapping:
    try:
        info = await client.ask("/gradio_api/info", {}, None, _TIMEOUT)
        page = await client.ask("/config", {}, None, _TIMEOUT)
    except TimeoutError:
        raise _not_ready(f"gave no answer in {_TIMEOUT} s") from None
    if info.status in (401, 403):
        raise WrongSetup("the Gradio app wants a key or a login; give it under [upstream_headers]")
    if 300 <= info.status < 500 and info.status not in (408, 429):
        raise WrongSetup(
            f"{client.address}/gradio_api/info answers {info.status}; --upstream must be the "
            "address of the app itself, made with Gradio 5 or newer"
        )
    if "named_endpoints" not in info.body:
        raise _not_ready(f"answered {info.status} without its description")
    if page.status in _NOT_READY:
        raise _not_ready(f"answered {page.status}")
    described = as_object(info.body["named_endpoints"]).items()
    endpoint = _chat_endpoint([_endpoint(*each, page.body) for each in described], settings)
    models = settings.models or {"gradio": {}}
    shared = _fixed(endpoint, settings.fixed, "gradio.fixed")
    fixed = {
        name: shared | _fixed(endpoint, values, f"gradio.models.{name}")
        for name, values in models.items()
    }
    roles = _roles(endpoint, settings, set.intersection(*map(set, fixed.values())))
    for model, values in fixed.items():
        _check_complete(endpoint, roles, values, f" for {model}" if settings.models else "")
    return _Mapping(endpoint, _output(endpoint, settings.output), roles, fixed, time.monotonic())


def _not_ready(what: str) -> Refusal:
    return Refusal(503, dumps({"error": f"the Gradio app {what}; it may be asleep or starting"}))


def _endpoint(name: str, described: Any, page: Json) -> _Endpoint:
    """The description leaves out hidden state, which has its places in the data all the same."""
    components = {each.get("id"): each for each in objects_in(page.get("components"))}
    events = objects_in(page.get("dependencies"))
    event = next((each for each in events if f"/{each.get('api_name')}" == name), {})

    def placed(entries: Any, ids: list[Any]) -> list[_Component]:
        on_page = [components.get(each, {}) for each in ids] or [{}] * len(objects_in(entries))
        shown = [(at, each) for at, each in enumerate(on_page) if not each.get("skip_api")]
        pairs = zip(objects_in(entries), shown, strict=False)
        return [_Component(entry, *place) for entry, place in pairs]

    inputs = placed(as_object(described).get("parameters"), event.get("inputs") or [])
    outputs = placed(as_object(described).get("returns"), event.get("outputs") or [])
    streams = bool(as_object(event.get("types")).get("generator"))
    return _Endpoint(name, inputs, outputs, len(event.get("inputs") or inputs), streams)


def _chat_endpoint(endpoints: list[_Endpoint], settings: GradioSettings) -> _Endpoint:
    def has(components: list[_Component], *kinds: str) -> bool:
        return any(each.kind in kinds for each in components)

    by_name = {each.name: each for each in endpoints}
    problem = "the app's chat endpoint is unclear; name it with `endpoint` under [gradio]"
    if settings.endpoint:
        fitting = [each for each in endpoints if each.name[1:] == settings.endpoint.lstrip("/")]
        problem = f"gradio.endpoint: the app has no endpoint {settings.endpoint!r}"
    elif stock := [each for each in endpoints if each.is_chat_interface or each.name == "/chat"]:
        fitting = stock
    else:
        fitting = [
            each
            for each in endpoints
            if has(each.inputs, "text", "text and files", "chat")
            and has(each.outputs, "text", "list", "chat")
            and not _is_copy(each, by_name)
        ]
        if chats := [each for each in fitting if has(each.outputs, "chat")]:
            # The others of a chat page show the user's message, or undo a turn or try it again.
            fitting = [each for each in chats if each.streams] or chats
            if fitting[0].streams:
                typed = [each for each in fitting if has(each.inputs, "text", "text and files")]
                fitting = typed or fitting
    if len(fitting) != 1:
        offers = "; ".join(f"{each.name} takes {_listed(each.inputs)}" for each in endpoints)
        raise WrongSetup(f"{problem}. {offers or 'It offers no endpoint'}")
    return fitting[0]


def _is_copy(endpoint: _Endpoint, by_name: Mapping[str, _Endpoint]) -> bool:
    """A function that both a key and a button start is listed twice: /ask and /ask_1."""
    first = by_name.get(re.sub(r"_\d+$", "", endpoint.name), endpoint)
    return first is not endpoint and _listed(first.inputs) == _listed(endpoint.inputs)


def _roles(
    endpoint: _Endpoint, settings: GradioSettings, fixed: set[_Component]
) -> dict[str, _Component]:
    roles: dict[str, _Component] = {}
    first = {"message": endpoint.inputs[0].name} if endpoint.is_chat_interface else {}
    given = first | dict(settings.roles)
    for role, name in given.items():
        if name:
            named = endpoint.input_named(name, f"gradio.{role}")
            if named.kind not in _ROLES[role][0] or named in roles.values():
                raise endpoint.wrong(f"gradio.{role}: {named.name} cannot take the {role}")
            roles[role] = named
    for role, (kinds, usual_name) in _ROLES.items():
        if role in given:
            continue
        taken = {*roles.values(), *fixed}
        free = [each for each in endpoint.inputs if each.kind in kinds and each not in taken]
        found = [each for each in free if each.kind in ("chat", "text and files")]
        found = found or [each for each in free if re.search(usual_name, " ".join(each.names))]
        if role == "message" and len(found) != 1:
            empty = [each for each in found or free if not each.described.get("parameter_default")]
            found = empty or found or (free if "history" not in roles else [])
        if role == "effort":
            found = [each for each in found if each.kind == "switch" or _levels(each)]
        if len(found) > 1:
            raise endpoint.wrong(
                f"it is unclear which input takes the {role}; name it with `{role}` under [gradio]"
            )
        if found:
            roles[role] = found[0]
    if not roles.keys() & {"message", "history"}:
        raise endpoint.wrong("no input takes the message; name it with `message` under [gradio]")
    return roles


def _fixed(endpoint: _Endpoint, values: Mapping[str, Any], where: str) -> dict[_Component, Any]:
    fixed = {endpoint.input_named(name, where): value for name, value in values.items()}
    for each, value in fixed.items():
        if wanted := each.refuses(value):
            raise endpoint.wrong(f"{where}.{each.name}: must be {wanted}")
    return fixed


def _check_complete(
    endpoint: _Endpoint, roles: dict[str, _Component], fixed: dict[_Component, Any], whose: str
) -> None:
    for each in endpoint.inputs:
        if each in fixed and each in (roles.get("message"), roles.get("history")):
            raise endpoint.wrong(f"{each.name} takes the conversation, so it cannot be fixed")
        # An image or a file can be left empty, which a config file has no way to say.
        has_value = each.described.get("parameter_has_default") or each.kind in ("other", "list")
        if not (has_value or each in fixed or each in roles.values()):
            raise endpoint.wrong(
                f"{each.name} has no value{whose}; give it a role under [gradio], or a value "
                "under [gradio.fixed]"
            )


def _output(endpoint: _Endpoint, label: str) -> _Component:
    typed_in = [each.on_page.get("id", "") for each in endpoint.inputs if each.kind != "chat"]
    shown = [each for each in endpoint.outputs if each.on_page.get("id") not in typed_in]
    if label:
        found = [each for each in endpoint.outputs if _plain(label) in each.names]
    elif endpoint.is_chat_interface:
        found = endpoint.outputs[:1]
    else:
        found = [each for each in shown if each.kind == "chat"]
        found = found or [each for each in shown if each.kind in ("text", "list")]
    if len(found) != 1:
        raise WrongSetup(
            "it is unclear which output holds the reply; name it with `output` under [gradio]. "
            f"The outputs of {endpoint.name} are: {_listed(endpoint.outputs)}"
        )
    return found[0]


def _plain(name: str) -> str:
    return name.casefold().replace("_", " ").strip()


def _listed(components: Iterable[_Component]) -> str:
    return ", ".join(map(str, components)) or "none"


# 2. The request


class _Turn(NamedTuple):
    role: str
    text: str


class _Call(Route):
    name = "gradio"
    gives_chat_bytes = False
    fix_for_lost_calls = "the app's model did not follow the tool instructions; try it again"

    def __init__(self, link: Link, request: Json, profile: Profile, mapping: _Mapping) -> None:
        super().__init__(link, request, profile)
        self._mapping = mapping

    async def generate(self, profile: Profile, constraint: Constraint | None) -> Generation:
        data, history = _data(self._mapping, self.link.info.model, self.request)
        is_streamed = self.link.origin.wants_stream
        decoder = _Decoder(self, profile, self._mapping.output, history, is_streamed)
        path = f"/gradio_api/call{quote(self._mapping.endpoint.name)}"
        try:
            queued = await self._send("POST", path, dumps({"data": data}))
            event_id = (load_object(await read_reply(queued)) or {}).get("event_id")
            if not isinstance(event_id, str):
                raise _not_ready("did not take the call")
            events = await self._send("GET", f"{path}/{quote(event_id, safe='')}", None)
            try:
                await _read_ahead(events, decoder)
            except BaseException:
                events.close()
                raise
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
        with closing(response):
            said = await read_reply(response)
        if response.status in _NOT_READY and not load_object(said):
            raise _not_ready(f"answered {response.status}")
        raise Refusal(response.status if response.status >= 400 else 502, said)


async def _read_ahead(events: aiohttp.ClientResponse, decoder: "_Decoder") -> None:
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


def _data(mapping: _Mapping, model: str, request: Json) -> tuple[list[Any], list[_Turn]]:
    """A value for each of the endpoint's inputs, and the turns that went in as its history."""
    fixed = mapping.fixed[model]
    roles = {role: each for role, each in mapping.roles.items() if each not in fixed}
    system, turns = _conversation(request)
    values: dict[str, Any] = {}
    if "system" in roles:
        values["system"] = system or roles["system"].described.get("parameter_default") or ""
        system = ""
    if "history" not in roles and len(turns) > 1:
        earlier = "\n\n".join(f"{role.capitalize()}: {text}" for role, text in turns[:-1])
        question = f"Now write only the assistant's reply to this:\n\nUser: {turns[-1].text}"
        turns = [_Turn("user", f"The conversation so far:\n\n{earlier}\n\n{question}")]
    if system:
        turns[0] = _Turn("user", f"{system}\n\n{turns[0].text}")
    if "message" in roles:
        text = turns.pop().text
        has_files = roles["message"].kind == "text and files"
        values["message"] = {"text": text, "files": []} if has_files else text
    if "history" in roles:
        values["history"] = _history(roles["history"], turns)
    limit = request.get("max_completion_tokens") or request.get("max_tokens")
    for role, number in (("max_tokens", limit), ("temperature", request.get("temperature"))):
        if role in roles and isinstance(number, int | float) and number >= 0:
            values[role] = roles[role].within_range(number)
    if "effort" in roles and (effort := _effort(roles["effort"], request)) is not None:
        values["effort"] = effort
    given = fixed | {roles[role]: value for role, value in values.items()}
    data = [None] * mapping.endpoint.width
    for each in mapping.endpoint.inputs:
        data[each.position] = given.get(each, each.described.get("parameter_default"))
    return data, turns


def _conversation(request: Json) -> tuple[str, list[_Turn]]:
    """The system text, and turns that alternate, from the user's to the user's."""
    messages = objects_in(request.get("messages"))
    if not messages or messages != request["messages"]:
        raise bad_field("messages", "must be a list of one or more messages")
    system: list[str] = []
    said: list[_Turn] = []
    for message in messages:
        role, content = message.get("role"), message.get("content")
        texts = [chat.text_of(content)]
        if any("text" not in part for part in objects_in(content)):
            texts.append("[An attachment was left out, because this model takes only text.]")
        if role in ("system", "developer") and not said:
            system += texts
        else:
            said += [_Turn(role if role == "assistant" else "user", text) for text in texts if text]
    if not said or said[0].role != "user":
        said.insert(0, _Turn("user", "Begin."))
    if said[-1].role != "user":
        said.append(_Turn("user", "Go on from where your reply stops, without repeating it."))
    if schema := chat.answer_schema(request):
        system.append(f"Answer with nothing but JSON that fits: {dumps(schema).decode()}")
    turns = [
        _Turn(role, "\n\n".join(turn.text for turn in group))
        for role, group in groupby(said, lambda turn: turn.role)
    ]
    return "\n\n".join(filter(None, system)), turns


def _history(component: _Component, turns: list[_Turn]) -> list[Any]:
    if "prefixItems" in as_object(component.schema.get("items")):  # Gradio 5's pairs
        texts = [*(turn.text for turn in turns), None]
        return list(zip(texts[::2], texts[1::2], strict=False))
    has_parts = "TextMessage" in as_object(component.schema.get("$defs"))  # as from Gradio 6
    return [
        {"role": role, "content": [{"type": "text", "text": text}] if has_parts else text}
        for role, text in turns
    ]


def _levels(component: _Component) -> dict[int, Any]:
    """Those of its choices that are levels of effort, by their rank."""
    named = {str(choice).lower().replace("off", "none"): choice for choice in component.choices}
    return {rank: named[level] for rank, level in enumerate(EFFORTS) if level in named}


def _effort(component: _Component, request: Json) -> Any:
    """None leaves the app's default."""
    arguments = chat.template_arguments(request)
    asked = arguments.get("reasoning_effort") or request.get("reasoning_effort")
    if arguments.get("enable_thinking") is False:
        asked = "none"
    if component.kind == "switch":
        return asked != "none" if asked else arguments.get("enable_thinking")
    levels = _levels(component)
    if asked not in EFFORTS or not levels:
        return asked if asked in component.choices else None
    # Only a request for no reasoning gets none, if the app has any other level.
    rank = EFFORTS.index(asked)
    return levels[min(levels, key=lambda other: (bool(rank) and not other, abs(other - rank)))]


# 3. The reply


class _Decoder:
    """Reads the app's events: any number of `generating`, and then `complete` or `error`."""

    def __init__(
        self,
        call: Route,
        profile: Profile,
        output: _Component,
        history: list[_Turn],
        is_streamed: bool,
    ) -> None:
        assert profile.row
        self.early_error: ApiError | None = None  # one that came before any text went out
        self.completion = b""  # the whole reply, for a client that wants no stream
        self._events = sse.EventReader()
        self._position = output.position
        self._history = history
        self._is_streamed = is_streamed
        stop = call.request.get("stop")
        stops = [each for each in (stop if isinstance(stop, list) else [stop]) if each]
        # A call is taken from the final output, so that no change to it can be missed.
        self._has_tools = call.link.origin.has_tools
        openers = profile.row.call_open + profile.row.loose_open if self._has_tools else ()
        self._thoughts = Follower()
        self._row = profile.row
        self._text = Follower((*profile.row.think_open, *openers), [*map(str, stops)])
        self._said = ("", "")  # the thoughts and the text of the latest output
        field = call.link.settings.reasoning_field
        self._reasoning_key = "reasoning_content" if field == "both" else field
        self._envelope = {
            "id": f"chatcmpl-{secrets.token_hex(16)}",
            "object": "chat.completion.chunk" if is_streamed else "chat.completion",
            "created": int(time.time()),
            "model": call.link.info.model,
        }
        self._deltas: list[Delta] = []
        self._has_begun = self._is_over = False

    @property
    def pending(self) -> int:
        return len(self._events.pending)

    @property
    def is_ready(self) -> bool:
        return self._has_begun or self._is_over

    def feed(self, data: bytes) -> list[Delta]:
        self.read(data)
        deltas, self._deltas = self._deltas, []
        return deltas

    def close(self) -> list[Delta]:
        return []

    def whole(self, body: bytes) -> Delta:
        return Other(body)

    def read(self, data: bytes) -> None:
        for event in self._events.feed(data):
            payload, other_lines = sse.split_event(event)
            name = other_lines.removeprefix(b"event:").strip()
            if self._is_over or name not in (b"generating", b"complete", b"error"):
                continue
            try:
                value = loads(payload)
            except (ValueError, RecursionError):
                name, value = b"error", "it sent an event that is not JSON"
            if name == b"error":
                self._fail(value)
            else:
                self._see(value, is_last=name == b"complete")

    def _see(self, outputs: Any, is_last: bool) -> None:
        is_given = isinstance(outputs, list) and self._position < len(outputs)
        output = outputs[self._position] if is_given else None
        if as_object(output).get("__type__") == "update":
            output = output.get("value")  # type: ignore[union-attr]
        before = self._said
        self._said = before if output is None else _reply_in(output, self._history, self._row)
        thoughts, text = self._said
        if is_last:
            self._finish(self._part(self._thoughts.finish(thoughts), self._text.finish(text)))
        elif self._is_streamed and self._said != before:
            is_done = bool(text) and thoughts == before[0]
            may_be_bare_call = self._has_tools and text.lstrip().startswith(("{", "["))
            settled = "" if may_be_bare_call else self._text.see(text)
            self._pass_on(self._part(self._thoughts.see(thoughts, is_done), settled))

    def _part(self, thoughts: str, text: str) -> Json:
        part = {self._reasoning_key: thoughts, "content": text}
        return {key: value for key, value in part.items() if value}

    def _pass_on(self, part: Json) -> None:
        if not (part or self._has_begun):
            return
        role = {} if self._has_begun else {"role": "assistant"}
        self._has_begun = True
        self._deltas.append(self._chunk(delta=role | part) if part else Other(b"", is_work=True))

    def _finish(self, part: Json) -> None:
        self._is_over = True
        ending: Json = {"finish_reason": "stop"}
        if self._text.stop_word:
            ending["stop_reason"] = self._text.stop_word
        if self._is_streamed:
            self._pass_on(part or {"content": ""})
            self._deltas += [self._chunk(delta={}, **ending), End(b"data: %b\n\n" % sse.DONE)]
        else:
            message = {"role": "assistant", "content": ""} | part
            self.completion = dumps(self._chunk(message=message, **ending).envelope)

    def _fail(self, said: Any) -> None:
        self._is_over = True
        # An app tells only of the errors that it raises as gr.Error.
        cause = as_object(said).get("error") if isinstance(said, dict) else said
        message = f"the Gradio app failed: {cause or 'it gave no reason; see its log'}"
        error = from_upstream(502, dumps({"error": message}))
        self.early_error = None if self._has_begun else error
        self._deltas.append(End(sse.data_event(error.openai()), error))

    def _chunk(self, **fields: Any) -> Chunk:
        return Chunk.of(
            self._envelope | {"choices": [{"index": 0, "finish_reason": None} | fields]}
        )


def _reply_in(output: Any, history: list[_Turn], row: Dialect) -> tuple[str, str]:
    """The thoughts and the text. An output is a text, a message, or a list that may be the chat."""
    messages = [each for item in _as_list(output) for each in _messages(item)]
    # The app may show the old turns before it adds the user's new one, or never add that.
    old = messages[: len(history)]
    is_old = [each.role for each in old] == [turn.role for turn in history]
    if history and is_old and old[-1].text.split() == history[-1].text.split():
        messages = messages[len(history) :]
    start = max((at + 1 for at, each in enumerate(messages) if each.role == "user"), default=0)
    texts: dict[str, list[str]] = {"thought": [], "assistant": []}
    for role, text in messages[start:]:
        if role == "assistant" and text.lstrip().startswith(row.think_open[:1]):
            # Some apps turn this into a thought once it is closed, and it must not go out twice.
            opened = text.lstrip().removeprefix(row.think_open[0])
            thought, is_closed, text = opened.partition(row.think_close[0])
            texts["thought"].append(thought if is_closed else re.sub(r"</?\w*$", "", thought))
        texts.setdefault(role, []).append(text)
    thoughts, said = (
        [text for text in texts[role] if not is_placeholder(text)]
        for role in ("thought", "assistant")
    )
    return "\n\n".join(thought.strip() for thought in thoughts), "\n\n".join(said)


def _messages(item: Any) -> list[_Turn]:
    if isinstance(item, list):  # one of Gradio 5's pairs
        return [_Turn(*pair) for pair in zip(("user", "assistant"), map(_text, item), strict=False)]
    role = str(as_object(item).get("role") or "assistant")
    is_thought = role != "user" and as_object(as_object(item).get("metadata")).get("title")
    return [_Turn("thought" if is_thought else role, _text(as_object(item).get("content", item)))]


def _text(content: Any) -> str:
    """Files and components are left out."""
    texts = (part.get("text") if isinstance(part, dict) else part for part in _as_list(content))
    return "\n\n".join(text for text in texts if isinstance(text, str))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
