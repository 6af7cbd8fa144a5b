"""Finds an app's chat endpoint, and which input plays which role, from its own description."""

import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from proxy.engines.client import Client, Refusal
from proxy.engines.openai import WrongSetup
from proxy.jsonio import Json, as_object, dumps, objects_in
from proxy.settings import EFFORTS, GradioSettings

_TIMEOUT = 15
NOT_READY = (502, 503, 504)  # as a host answers while its app starts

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


@dataclass(frozen=True, eq=False)
class Component:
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
    def levels(self) -> dict[int, Any]:
        """Those of its choices that are levels of effort, by their rank."""
        named = {str(choice).lower().replace("off", "none"): choice for choice in self.choices}
        return {rank: named[level] for rank, level in enumerate(EFFORTS) if level in named}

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
    inputs: list[Component]
    outputs: list[Component]
    width: int  # of a call's data, which also has places for the app's hidden state
    streams: bool

    @property
    def is_chat_interface(self) -> bool:
        """gr.ChatInterface names its endpoint after the app's function, but its output is fixed."""
        first = [(each.kind, each.name) for each in self.outputs[:1]]
        return bool(self.inputs) and first == [("list", "Response")]

    def wrong(self, problem: str) -> WrongSetup:
        return WrongSetup(f"{problem}. The inputs of {self.name} are: {_listed(self.inputs)}")

    def input_named(self, name: str, where: str) -> Component:
        found = [each for each in self.inputs if each.name == name]
        found = found or [each for each in self.inputs if _plain(name) in each.names]
        if len(found) != 1:
            raise self.wrong(f"{where}: {name!r} does not name one of the app's inputs")
        return found[0]


class InputMapping(NamedTuple):
    endpoint: _Endpoint
    output: Component
    roles: dict[str, Component]
    fixed: dict[str, dict[Component, Any]]  # for each model
    made: float


async def ask_for_mapping(client: Client, settings: GradioSettings) -> InputMapping:
    try:
        info = await client.ask("/gradio_api/info", {}, None, _TIMEOUT)
        page = await client.ask("/config", {}, None, _TIMEOUT)
    except TimeoutError:
        raise not_ready(f"gave no answer in {_TIMEOUT} s") from None
    if info.status in (401, 403):
        raise WrongSetup("the Gradio app wants a key or a login; give it under [upstream_headers]")
    if 300 <= info.status < 500 and info.status not in (408, 429):
        raise WrongSetup(
            f"{client.address}/gradio_api/info answers {info.status}; --upstream must be the "
            "address of the app itself, made with Gradio 5 or newer"
        )
    if "named_endpoints" not in info.body:
        raise not_ready(f"answered {info.status} without its description")
    if page.status in NOT_READY:
        raise not_ready(f"answered {page.status}")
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
    output = _output(endpoint, settings.output)
    return InputMapping(endpoint, output, roles, fixed, time.monotonic())


def not_ready(what: str) -> Refusal:
    return Refusal(503, dumps({"error": f"the Gradio app {what}; it may be asleep or starting"}))


def _endpoint(name: str, described: Any, page: Json) -> _Endpoint:
    """The description leaves out hidden state, which has its places in the data all the same."""
    components = {each.get("id"): each for each in objects_in(page.get("components"))}
    events = objects_in(page.get("dependencies"))
    event = next((each for each in events if f"/{each.get('api_name')}" == name), {})

    def placed(entries: Any, ids: list[Any]) -> list[Component]:
        on_page = [components.get(each, {}) for each in ids] or [{}] * len(objects_in(entries))
        shown = [(at, each) for at, each in enumerate(on_page) if not each.get("skip_api")]
        pairs = zip(objects_in(entries), shown, strict=False)
        return [Component(entry, *place) for entry, place in pairs]

    inputs = placed(as_object(described).get("parameters"), event.get("inputs") or [])
    outputs = placed(as_object(described).get("returns"), event.get("outputs") or [])
    streams = bool(as_object(event.get("types")).get("generator"))
    return _Endpoint(name, inputs, outputs, len(event.get("inputs") or inputs), streams)


def _chat_endpoint(endpoints: list[_Endpoint], settings: GradioSettings) -> _Endpoint:
    def has(components: list[Component], *kinds: str) -> bool:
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
    endpoint: _Endpoint, settings: GradioSettings, fixed: set[Component]
) -> dict[str, Component]:
    roles: dict[str, Component] = {}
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
            found = [each for each in found if each.kind == "switch" or each.levels]
        if len(found) > 1:
            raise endpoint.wrong(
                f"it is unclear which input takes the {role}; name it with `{role}` under [gradio]"
            )
        if found:
            roles[role] = found[0]
    if not roles.keys() & {"message", "history"}:
        raise endpoint.wrong("no input takes the message; name it with `message` under [gradio]")
    return roles


def _fixed(endpoint: _Endpoint, values: Mapping[str, Any], where: str) -> dict[Component, Any]:
    fixed = {endpoint.input_named(name, where): value for name, value in values.items()}
    for each, value in fixed.items():
        if wanted := each.refuses(value):
            raise endpoint.wrong(f"{where}.{each.name}: must be {wanted}")
    return fixed


def _check_complete(
    endpoint: _Endpoint, roles: dict[str, Component], fixed: dict[Component, Any], whose: str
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


def _output(endpoint: _Endpoint, label: str) -> Component:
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


def _listed(components: Iterable[Component]) -> str:
    return ", ".join(map(str, components)) or "none"
