"""Model aliases: another name for a model, with defaults and caps for its requests.

A default fills in a field that the request leaves out. A cap lowers a value that is too high.
"""

from collections.abc import Mapping
from typing import Any

from proxy.jsonio import Json, objects_in, without
from proxy.settings import EFFORTS, Alias
from proxy.wire.chat_request import template_arguments

_ARGUMENTS = "chat_template_kwargs"
_EFFORT = "reasoning_effort"
_LIMITS = ("max_tokens", "max_completion_tokens", "n_predict")


def model_of(request: Json, aliases: Mapping[str, Alias]) -> str:
    """The name that the engine knows the request's model by."""
    model = request.get("model")
    if not isinstance(model, str):
        return ""
    return aliases[model].model if model in aliases else model


def resolve(request: Json, aliases: Mapping[str, Alias]) -> Json:
    alias = aliases.get(str(request.get("model")))
    if alias is None:
        return request
    resolved = _capped(_with_defaults(request, alias.defaults), alias.caps)
    arguments = (
        alias.defaults.get(_ARGUMENTS, {})
        | template_arguments(request)
        | alias.caps.get(_ARGUMENTS, {})
    )
    arguments = _with_capped_effort(arguments, alias.caps)
    # Older llama-server builds read the effort only from the template's arguments.
    if (_EFFORT in alias.defaults or _EFFORT in alias.caps) and resolved.get(_EFFORT):
        arguments.setdefault(_EFFORT, resolved[_EFFORT])
    return resolved | {"model": alias.model} | ({_ARGUMENTS: arguments} if arguments else {})


def listed(listing: Json, aliases: Mapping[str, Alias]) -> Json:
    """A /v1/models reply with an entry for each alias, modelled on its target's."""
    entries = {str(entry.get("id")): entry for entry in objects_in(listing.get("data"))}
    usual = {"object": "model", "created": 0, "owned_by": "chatsieve"}
    for name, alias in aliases.items():
        entries[name] = entries.get(alias.model, usual) | {"id": name}
    return listing | {"data": list(entries.values())}


def _with_defaults(request: Json, defaults: Mapping[str, Any]) -> Json:
    unset = {key: value for key, value in defaults.items() if request.get(key) is None}
    if _given_limits(request):  # in any of its spellings
        unset.pop("max_tokens", None)
    return request | without(unset, _ARGUMENTS)


def _capped(request: Json, caps: Mapping[str, Any]) -> Json:
    lowered = {}
    if "max_tokens" in caps:
        for key in _given_limits(request) or ["max_tokens"]:
            lowered[key] = _at_most(request.get(key), caps["max_tokens"])
    if "temperature" in caps and request.get("temperature") is not None:
        lowered["temperature"] = _at_most(request["temperature"], caps["temperature"])
    return _with_capped_effort(request | lowered, caps)


def _with_capped_effort(fields: Json, caps: Mapping[str, Any]) -> Json:
    if _EFFORT not in caps or _EFFORT not in fields:
        return fields
    allowed = EFFORTS[: EFFORTS.index(caps[_EFFORT]) + 1]
    return fields if fields[_EFFORT] in allowed else fields | {_EFFORT: caps[_EFFORT]}


def _given_limits(request: Json) -> list[str]:
    return [key for key in _LIMITS if request.get(key) is not None]


def _at_most(value: Any, cap: float) -> Any:
    """To llama-server, a negative limit means none."""
    return value if isinstance(value, int | float) and 0 <= value <= cap else cap
