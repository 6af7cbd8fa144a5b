"""Model aliases: another name for a model, with defaults and caps for its requests."""

from collections.abc import Mapping
from typing import Any

from proxy.jsonio import Json, objects_in
from proxy.settings import EFFORTS, Alias
from proxy.wire.chat_request import template_arguments

_ARGUMENTS = "chat_template_kwargs"
_LIMITS = ("max_tokens", "max_completion_tokens", "n_predict")


def resolve(request: Json, aliases: Mapping[str, Alias]) -> Json:
    alias = aliases.get(str(request.get("model")))
    if alias is None:
        return request
    defaults, caps = dict(alias.defaults), alias.caps
    if any(request.get(key) is not None for key in _LIMITS):
        defaults.pop("max_tokens", None)
    arguments = (
        defaults.pop(_ARGUMENTS, {}) | template_arguments(request) | caps.get(_ARGUMENTS, {})
    )
    unset = {key: value for key, value in defaults.items() if request.get(key) is None}
    request = request | unset | {"model": alias.model}
    if "max_tokens" in caps:
        for key in [key for key in _LIMITS if request.get(key) is not None] or ["max_tokens"]:
            request[key] = _at_most(request.get(key), caps["max_tokens"])
    if "temperature" in caps and request.get("temperature") is not None:
        request["temperature"] = _at_most(request["temperature"], caps["temperature"])
    if most := caps.get("reasoning_effort"):
        for holder in (request, arguments):
            if holder.get("reasoning_effort", most) not in EFFORTS[: EFFORTS.index(most) + 1]:
                holder["reasoning_effort"] = most
    # llama-server reads the effort only from the template's arguments.
    if "reasoning_effort" in {**alias.defaults, **caps} and request.get("reasoning_effort"):
        arguments.setdefault("reasoning_effort", request["reasoning_effort"])
    return request | ({_ARGUMENTS: arguments} if arguments else {})


def listed(listing: Json, aliases: Mapping[str, Alias]) -> Json:
    """A /v1/models reply with an entry for each alias, modelled on its target's."""
    entries = {str(entry.get("id")): entry for entry in objects_in(listing.get("data"))}
    usual = {"object": "model", "created": 0, "owned_by": "chatsieve"}
    for name, alias in aliases.items():
        entries[name] = entries.get(alias.model, usual) | {"id": name}
    return listing | {"data": list(entries.values())}


def _at_most(value: Any, cap: float) -> Any:
    """To llama-server, a negative limit means none."""
    return value if isinstance(value, int | float) and 0 <= value <= cap else cap
