"""Ways to rewrite a history into a shape that more templates accept. `quirks.py` says when.

Each mend depends only on the messages up to the end of the turn that it changes. So an earlier
turn is written the same way on every later turn, and the engine's prompt cache holds.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from proxy.formats.writing import calls_as_text, joined
from proxy.jsonio import Json, as_object, objects_in, without
from proxy.wire.chat_request import text_of

SYSTEM_ROLES = ("system", "developer")
_OPENING = {"role": "user", "content": "Continue."}
_NO_ANSWER = "[No answer.]"
_NO_RESULT = "[The call was not run.]"


def roles_of(messages: list[Json]) -> list[str]:
    return [str(message.get("role")) for message in messages]


def with_more_content(message: Json, *more: Any) -> Json:
    return message | {"content": joined("\n\n", message.get("content"), *more)}


def without_images(message: Json) -> Json:
    """An image in the history would make a text-only engine refuse every later turn."""
    if not isinstance(message["content"], list):
        return message
    note = {"text": "[An image was left out, because this model cannot see.]"}
    parts = [part if "text" in part else note for part in objects_in(message["content"])]
    return message | {"content": text_of(parts)}


def system_role_only(messages: list[Json]) -> list[Json]:
    return [
        message | {"role": "system"} if message.get("role") == "developer" else message
        for message in messages
    ]


def has_text_parts(message: Json) -> bool:
    content = message.get("content")
    return isinstance(content, list) and all(
        as_object(part).get("type") == "text" for part in content
    )


def plain_text(messages: list[Json]) -> list[Json]:
    return [
        message | {"content": text_of(message["content"])} if has_text_parts(message) else message
        for message in messages
    ]


def leading_systems(roles: list[str]) -> int:
    return next((at for at, role in enumerate(roles) if role not in SYSTEM_ROLES), len(roles))


def _joined(messages: list[Json]) -> Json:
    """The last of these messages, with the content and reasoning of them all."""
    joined = with_more_content(messages[0], *(message.get("content") for message in messages[1:]))
    reasonings = [text_of(message.get("reasoning_content")) for message in messages]
    if any(reasonings):
        joined["reasoning_content"] = "\n\n".join(filter(None, reasonings))
    return joined | without(messages[-1], "role", "content", "reasoning_content", "name")


def joining(belongs: Callable[[Json, Json], bool]) -> Callable[[list[Json]], list[Json]]:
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


def roles_are(first: str, second: str) -> Callable[[Json, Json], bool]:
    return lambda one, other: (one.get("role"), other.get("role")) == (first, second)


def one_system_message(messages: list[Json]) -> list[Json]:
    count = leading_systems(roles_of(messages))
    return [_joined(messages[:count]), *messages[count:]]


def no_late_system_messages(messages: list[Json]) -> list[Json]:
    """Each joins the user's message or the result before it, or else becomes the user's."""
    count = leading_systems(roles_of(messages))
    groups = [[message] for message in messages[:count]]
    waiting: list[Json] = []  # nothing may stand between a call and its first result
    for message in messages[count:]:
        if message.get("role") not in SYSTEM_ROLES:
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


def system_as_user(messages: list[Json]) -> list[Json]:
    return [
        message | {"role": "user"} if message.get("role") in SYSTEM_ROLES else message
        for message in messages
    ]


def user_first(messages: list[Json]) -> list[Json]:
    count = leading_systems(roles_of(messages))
    return [*messages[:count], _OPENING, *messages[count:]]


def strays_as_text(messages: list[Json]) -> list[Json]:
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


def is_unanswered(message: Json, following: Json) -> bool:
    return bool(message.get("tool_calls")) and following.get("role") in ("user", "assistant")


def with_results(messages: list[Json]) -> list[Json]:
    mended = []
    for message, following in pairwise([*messages, {}]):
        mended.append(message)
        if is_unanswered(message, following):
            mended += map(_no_result, objects_in(message["tool_calls"]))
    return mended


def _no_result(call: Json) -> Json:
    return {"role": "tool", "tool_call_id": call.get("id"), "content": _NO_RESULT}


def one_prefill(messages: list[Json]) -> list[Json]:
    roles = roles_of(messages)
    start = max((at + 1 for at, role in enumerate(roles) if role != "assistant"), default=0)
    return messages[:start] + joining(roles_are("assistant", "assistant"))(messages[start:])


def lacks_reasoning(message: Json) -> bool:
    return message.get("role") == "assistant" and not message.get("reasoning_content")


def with_blank_reasoning(messages: list[Json]) -> list[Json]:
    # llama-server leaves an empty field out again. A last message is a prefill, and needs none.
    earlier = [
        message | {"reasoning_content": "\n"} if lacks_reasoning(message) else message
        for message in messages[:-1]
    ]
    return earlier + messages[-1:]


def without_reasoning(messages: list[Json]) -> list[Json]:
    return [without(each, "reasoning_content") for each in messages[:-1]] + messages[-1:]


def _rounds(messages: list[Json]) -> list[list[Json]]:
    """Each of the assistant's messages, with all that follows it up to the next."""
    rounds: list[list[Json]] = []
    for message in messages:
        if not rounds or message.get("role") == "assistant":
            rounds.append([])
        rounds[-1].append(message)
    return rounds


def _places_of_results(messages: list[Json]) -> dict[str, list[int]]:
    """By the call's id, last first. Some clients give every call the same id."""
    places: dict[str, list[int]] = {}
    for at in reversed(range(len(messages))):
        if messages[at].get("role") == "tool":
            places.setdefault(str(messages[at].get("tool_call_id")), []).append(at)
    return places


def results_first(messages: list[Json]) -> list[Json]:
    """What was said while a call ran now follows its results."""
    mended = []
    for first, *rest in _rounds(messages):
        if first.get("tool_calls"):
            rest.sort(key=lambda message: message.get("role") != "tool")
        mended += [first, *rest]
    return mended


def one_call_a_turn(messages: list[Json]) -> list[Json]:
    """Calls A and B, and then their results, become A, its result, B, and its result."""
    mended = []
    for first, *rest in _rounds(messages):
        calls = objects_in(first.get("tool_calls"))
        if len(calls) < 2:
            mended += [first, *rest]
            continue
        waiting, placed = _places_of_results(rest), set()
        for call in calls:
            mended.append(first | {"tool_calls": [call]})
            if places := waiting.get(str(call.get("id"))):
                placed.add(places[-1])
                mended.append(rest[places.pop()])
            first = {"role": "assistant", "content": ""}
        mended += [message for at, message in enumerate(rest) if at not in placed]
    return mended


def calls_into_results(messages: list[Json]) -> list[Json]:
    """In the assistant's own turn, the note would teach the model a wrong way to call."""
    mended = []
    for first, *rest in _rounds(messages):
        if first is messages[-1] or not first.get("tool_calls"):
            mended += [first, *rest]
            continue
        waiting, bare_calls, missing = _places_of_results(rest), [], []
        for call in objects_in(first["tool_calls"]):
            function = as_object(call.get("function"))
            bare_calls.append(call | {"function": function | {"arguments": "{}"}})
            if places := waiting.get(str(call.get("id"))):
                at = places.pop()
                rest[at] = _with_note_of(function, rest[at])
            else:
                missing.append(_with_note_of(function, _no_result(call)))
        mended += [first | {"tool_calls": bare_calls}, *missing, *rest]
    return mended


def _with_note_of(function: Json, result: Json) -> Json:
    note = f"[You called {function.get('name')} with {function.get('arguments')}]"
    return with_more_content(result | {"content": note}, result.get("content"))


def has_text_and_call(message: Json) -> bool:
    return bool(message.get("tool_calls") and text_of(message.get("content")).strip())


def text_after_call(messages: list[Json]) -> list[Json]:
    """As a turn of its own, the text would teach the model to stop after it, with no call."""
    mended = list(messages)
    for at, (message, following) in enumerate(pairwise(messages)):
        if has_text_and_call(message) and following.get("role") in ("tool", "user"):
            note = f"[With this call, you wrote: {text_of(message['content'])}]"
            mended[at] = message | {"content": ""}
            mended[at + 1] = with_more_content(
                following | {"content": note}, following.get("content")
            )
    return mended


def text_into_reasoning(messages: list[Json]) -> list[Json]:
    def moved(message: Json) -> Json:
        texts = (text_of(message[key]) for key in ("reasoning_content", "content"))
        return message | {"content": "", "reasoning_content": "\n\n".join(texts)}

    return [
        moved(each) if has_text_and_call(each) and each.get("reasoning_content") else each
        for each in messages
    ]


def is_empty_answer(message: Json) -> bool:
    says_nothing = not (message.get("content") or message.get("tool_calls"))
    return says_nothing and message.get("role") == "assistant"


def no_empty_answers(messages: list[Json]) -> list[Json]:
    earlier = messages[:-1]
    filled = [each | {"content": _NO_ANSWER} if is_empty_answer(each) else each for each in earlier]
    return filled + messages[-1:]


def tool_use_as_text(messages: list[Json]) -> list[Json]:
    return strays_as_text(calls_as_text(messages, None, keep_results=True))
