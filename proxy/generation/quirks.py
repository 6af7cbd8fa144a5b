"""Shapes of history that some chat templates refuse or lose part of, and the mend for each.

One template raises an error for a second system message, and another silently drops it. Each quirk
below has sample conversations that show whether a template has it. `mending.py` renders them, and
applies the mend only if it does.

A mend depends only on the messages before the place that it changes. So an earlier turn is written
the same way on every later turn, and the engine's prompt cache holds.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

from proxy.formats.detection import CONVERSATION
from proxy.generation.history import with_more_content
from proxy.jsonio import Json, as_object, objects_in, without
from proxy.wire.chat_request import text_of

_SYSTEM_ROLES = ("system", "developer")
_OPENING = {"role": "user", "content": "Continue."}
_NO_RESULT = "[The call was not run.]"


class History(NamedTuple):
    messages: list[Json]
    roles: list[str]
    pairs: set[tuple[str, str]]  # each two roles that follow one another

    @classmethod
    def of(cls, messages: list[Json]) -> "History":
        roles = [str(message.get("role")) for message in messages]
        return cls(messages, roles, set(pairwise(roles)))


class Quirk(NamedTuple):
    change: str  # what the mend does, for the inspector
    occurs: Callable[[History], bool]
    samples: list[list[Json]]
    mend: Callable[[list[Json]], list[Json]]


def _system_role_only(messages: list[Json]) -> list[Json]:
    return [
        message | {"role": "system"} if message.get("role") == "developer" else message
        for message in messages
    ]


def _has_text_parts(message: Json) -> bool:
    content = message.get("content")
    return isinstance(content, list) and all(
        as_object(part).get("type") == "text" for part in content
    )


def _plain_text(messages: list[Json]) -> list[Json]:
    return [
        message | {"content": text_of(message["content"])} if _has_text_parts(message) else message
        for message in messages
    ]


def _leading_systems(roles: list[str]) -> int:
    return next((at for at, role in enumerate(roles) if role not in _SYSTEM_ROLES), len(roles))


def _joined(messages: list[Json]) -> Json:
    """The last of these messages, with the content and reasoning of them all."""
    joined = with_more_content(messages[0], *(message.get("content") for message in messages[1:]))
    reasonings = [text_of(message.get("reasoning_content")) for message in messages]
    if any(reasonings):
        joined["reasoning_content"] = "\n\n".join(filter(None, reasonings))
    return joined | without(messages[-1], "role", "content", "reasoning_content", "name")


def _joining(belongs: Callable[[Json, Json], bool]) -> Callable[[list[Json]], list[Json]]:
    """A mend that joins each message to the one that it `belongs` to, just before it."""

    def mend(messages: list[Json]) -> list[Json]:
        groups: list[list[Json]] = []
        for message in messages:
            if groups and belongs(groups[-1][0], message) and not groups[-1][-1].get("tool_calls"):
                groups[-1].append(message)
            else:
                groups.append([message])
        return [group[0] if len(group) == 1 else _joined(group) for group in groups]

    return mend


def _roles_are(first: str, second: str) -> Callable[[Json, Json], bool]:
    return lambda one, other: (one.get("role"), other.get("role")) == (first, second)


def _one_system_message(messages: list[Json]) -> list[Json]:
    count = _leading_systems(History.of(messages).roles)
    return [_joined(messages[:count]), *messages[count:]]


def _no_late_system_messages(messages: list[Json]) -> list[Json]:
    """Each joins the user's message or the result before it, or else becomes the user's."""
    count = _leading_systems(History.of(messages).roles)
    groups = [[message] for message in messages[:count]]
    waiting: list[Json] = []  # nothing may stand between a call and its first result
    for message in messages[count:]:
        if message.get("role") not in _SYSTEM_ROLES:
            groups.append([message])
        elif groups[-1][0].get("tool_calls"):
            waiting.append(message)
        elif groups[-1][0].get("role") == "assistant":
            groups.append([message | {"role": "user"}])
        else:
            groups[-1].append(message)
        if waiting and groups[-1][0].get("role") in ("tool", "user"):
            groups[-1] += waiting
            waiting = []
    groups += [[message | {"role": "user"}] for message in waiting]
    return [group[0] if len(group) == 1 else _joined(group) for group in groups]


def _system_as_user(messages: list[Json]) -> list[Json]:
    return [
        message | {"role": "user"} if message.get("role") in _SYSTEM_ROLES else message
        for message in messages
    ]


def _began_without_user(history: History) -> bool:
    """A user's later message does not undo this: the turns before it must stay as they were."""
    roles = history.roles
    return "user" not in roles or "tool" in roles[: roles.index("user")]


def _begins_with_assistant(history: History) -> bool:
    count = _leading_systems(history.roles)
    return history.roles[count : count + 1] == ["assistant"]


def _user_first(messages: list[Json]) -> list[Json]:
    count = _leading_systems(History.of(messages).roles)
    return [*messages[:count], _OPENING, *messages[count:]]


def _has_stray_result(history: History) -> bool:
    return _results_as_text(history.messages) != history.messages


def _results_as_text(messages: list[Json]) -> list[Json]:
    """A client that trims its history may keep a result and drop the call."""
    mended, follows_call = [], False
    for message in messages:
        if message.get("role") == "assistant":
            follows_call = bool(message.get("tool_calls"))
        elif message.get("role") == "tool" and not follows_call:
            message = {
                "role": "user",
                "content": f"A tool said:\n{text_of(message.get('content'))}",
            }
        mended.append(message)
    return mended


def _is_unanswered(message: Json, following: Json) -> bool:
    return bool(message.get("tool_calls")) and following.get("role") in ("user", "assistant")


def _with_results(messages: list[Json]) -> list[Json]:
    mended = []
    for message, following in pairwise([*messages, {}]):
        mended.append(message)
        if _is_unanswered(message, following):
            mended += [
                {"role": "tool", "tool_call_id": call.get("id"), "content": _NO_RESULT}
                for call in objects_in(message["tool_calls"])
            ]
    return mended


def _one_prefill(messages: list[Json]) -> list[Json]:
    roles = History.of(messages).roles
    start = max((at + 1 for at, role in enumerate(roles) if role != "assistant"), default=0)
    return messages[:start] + _joining(_roles_are("assistant", "assistant"))(messages[start:])


def _lacks_reasoning(message: Json) -> bool:
    return message.get("role") == "assistant" and not message.get("reasoning_content")


def _with_blank_reasoning(messages: list[Json]) -> list[Json]:
    # llama-server leaves an empty field out again. A last message is a prefill, and needs none.
    earlier = [
        message | {"reasoning_content": "\n"} if _lacks_reasoning(message) else message
        for message in messages[:-1]
    ]
    return earlier + messages[-1:]


def _said(role: str, content: Any) -> Json:
    reasoning = {"reasoning_content": "Hm."} if role == "assistant" else {}
    return {"role": role, "content": content} | reasoning


# No sample's text is part of another's, so each can be looked for in the prompt.
_SYSTEM, _LATE = _said("system", "Rule one."), _said("system", "Rule two.")
_USER, _AGAIN = _said("user", "Question one."), _said("user", "Question two.")
_ANSWER, _MORE = _said("assistant", "Answer one."), _said("assistant", "Answer two.")
_CALL, _RESULT = CONVERSATION[1] | {"reasoning_content": "Hm."}, CONVERSATION[2]
_PARTS = [{"type": "text", "text": "Part one."}, {"type": "text", "text": "Part two."}]
TOOL_LOOP = [_USER, _CALL, _RESULT]

# In the order in which they are tried. A mend may bring about a later quirk.
QUIRKS = (
    Quirk(
        "text parts are joined into one text",
        lambda history: any(map(_has_text_parts, history.messages)),
        [[_said("user", _PARTS)], [_USER, _said("assistant", _PARTS), _AGAIN]],
        _plain_text,
    ),
    Quirk(
        "developer messages became system messages",
        lambda history: "developer" in history.roles,
        [[_said("developer", "Rule one."), _USER]],
        _system_role_only,
    ),
    Quirk(
        "the leading system messages are joined",
        lambda history: _leading_systems(history.roles) > 1,
        [[_SYSTEM, _LATE, _USER]],
        _one_system_message,
    ),
    Quirk(
        "a late system message is joined to the turn before it",
        lambda history: any(
            a not in _SYSTEM_ROLES and b in _SYSTEM_ROLES for a, b in history.pairs
        ),
        [[_SYSTEM, _USER, _LATE], [_USER, _ANSWER, _LATE, _AGAIN], [*TOOL_LOOP, _LATE]],
        _no_late_system_messages,
    ),
    Quirk(
        "the system message became the user's",
        lambda history: history.roles[0] in _SYSTEM_ROLES,
        [[_SYSTEM, _USER]],
        _system_as_user,
    ),
    Quirk(
        "a result with no call became the user's message",
        lambda history: "tool" in history.roles and _has_stray_result(history),
        [[_USER, _ANSWER, _RESULT], [_USER, _RESULT]],
        _results_as_text,
    ),
    Quirk(
        "a user's message is put first",
        _began_without_user,
        [[_SYSTEM], [_SYSTEM, _CALL, _RESULT]],
        _user_first,
    ),
    Quirk(
        "a user's message is put before the assistant's",
        _begins_with_assistant,
        [[_ANSWER, _USER]],
        _user_first,
    ),
    Quirk(
        "a call with no result is given one",
        lambda history: any(_is_unanswered(*pair) for pair in pairwise(history.messages)),
        [[_USER, _CALL, _AGAIN]],
        _with_results,
    ),
    Quirk(
        "user messages in a row are joined",
        lambda history: ("user", "user") in history.pairs,
        [[_USER, _AGAIN]],
        _joining(_roles_are("user", "user")),
    ),
    Quirk(
        "assistant messages in a row are joined",
        lambda history: ("assistant", "assistant") in history.pairs,
        [[_USER, _ANSWER, _MORE, _AGAIN]],
        _joining(_roles_are("assistant", "assistant")),
    ),
    Quirk(
        "the last assistant messages are joined into one prefill",
        lambda history: history.roles[-2:] == ["assistant", "assistant"],
        [[_USER, _ANSWER, _MORE]],
        _one_prefill,
    ),
    Quirk(
        "a user's message after a result is joined to that result",
        lambda history: ("tool", "user") in history.pairs,
        [[*TOOL_LOOP, _AGAIN]],
        _joining(_roles_are("tool", "user")),
    ),
    Quirk(
        "an earlier answer with no reasoning is given a blank one",
        lambda history: any(map(_lacks_reasoning, history.messages[:-1])),
        [[_USER, without(_ANSWER, "reasoning_content"), _AGAIN]],
        _with_blank_reasoning,
    ),
)
