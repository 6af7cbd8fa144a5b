"""Shapes of history that some chat templates refuse or lose part of, and the mend for each.

One template raises an error for a second system message, and another silently drops it. Each quirk
below has sample conversations that show whether a template has it. `mending.py` renders them, and
applies the mend, from `mends.py`, only if it does.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

from proxy.generation.adaptation import mends
from proxy.jsonio import Json, dumps, objects_in, without
from proxy.wire.chat_request import function_tool, tool_call


class History(NamedTuple):
    messages: list[Json]
    roles: list[str]
    pairs: set[tuple[str, str]]  # each two roles that follow one another

    @classmethod
    def of(cls, messages: list[Json]) -> "History":
        roles = mends.roles_of(messages)
        return cls(messages, roles, set(pairwise(roles)))


class Quirk(NamedTuple):
    change: str  # what the mend does, for the inspector
    occurs: Callable[[History], bool]
    samples: list[list[Json]]  # a template that fails any of them has the quirk
    mend: Callable[[list[Json]], list[Json]]
    unless: list[Json] | None = None  # but if it keeps this one, it failed for another reason
    is_about_lost_calls: bool = False  # the other quirks do not look for a call's text


def has_tool_use(messages: list[Json]) -> bool:
    return any(each.get("role") == "tool" or each.get("tool_calls") for each in messages)


def _began_without_user(history: History) -> bool:
    """A user's later message does not undo this: the turns before it must stay as they were."""
    roles = history.roles
    return "user" not in roles or "tool" in roles[: roles.index("user")]


def _begins_with_assistant(history: History) -> bool:
    count = mends.leading_systems(history.roles)
    return history.roles[count : count + 1] == ["assistant"]


def _said(role: str, content: Any) -> Json:
    reasoning = {"reasoning_content": "Hm."} if role == "assistant" else {}
    return {"role": role, "content": content} | reasoning


def _calling(*words: str) -> Json:
    calls = [
        tool_call(f"sample{word}", "look_up", dumps({"query": f"Query {word}."}).decode())
        for word in words
    ]
    return _said("assistant", "") | {"tool_calls": calls}


def _result(word: str) -> Json:
    return _said("tool", f"Result {word}.") | {"tool_call_id": f"sample{word}", "name": "look_up"}


def _bare(message: Json) -> Json:
    return without(message, "reasoning_content", "name")


# No sample's text is part of another's, so each can be looked for in the prompt.
_SYSTEM, _LATE = _said("system", "Rule one."), _said("system", "Rule two.")
_USER, _AGAIN = _said("user", "Question one."), _said("user", "Question two.")
_ANSWER, _MORE = _said("assistant", "Answer one."), _said("assistant", "Answer two.")
_CALL, _RESULT = _calling("one"), _result("one")
_TEXT_AND_CALL = _CALL | {"content": "Answer one."}
_PARTS = [{"type": "text", "text": "Part one."}, {"type": "text", "text": "Part two."}]
_PARAMETERS = {
    "type": "object",
    "properties": {"query": {"type": "string", "description": "What."}},
}
TOOLS = [function_tool("look_up", "Looks it up.", _PARAMETERS)]
TOOL_LOOP = [_USER, _CALL, _RESULT]

# In the order in which they are tried. A mend may bring about a later quirk.
QUIRKS = (
    Quirk(
        "text parts are joined into one text",
        lambda history: any(map(mends.has_text_parts, history.messages)),
        [
            [_said("system", _PARTS), _USER],
            [_said("user", _PARTS)],
            [_USER, _said("assistant", _PARTS), _AGAIN],
            [_USER, _CALL, _RESULT | {"content": _PARTS}],
        ],
        mends.plain_text,
    ),
    Quirk(
        "earlier reasoning is left out, as the template would lose the answer beside it",
        lambda history: any(each.get("reasoning_content") for each in history.messages[:-1]),
        [[_USER, _ANSWER, _AGAIN]],
        mends.without_reasoning,
    ),
    Quirk(
        "what was said during a call is put after its results",
        lambda history: any(
            a not in ("assistant", "tool") and b == "tool" for a, b in history.pairs
        ),
        [[_USER, _CALL, _AGAIN, _RESULT]],
        mends.results_first,
    ),
    Quirk(
        "calls and results became text",
        lambda history: has_tool_use(history.messages),
        [TOOL_LOOP],
        mends.tool_use_as_text,
        unless=[_USER, _bare(_CALL), _RESULT],
    ),
    Quirk(
        "each call is noted in its result, as the template leaves calls out",
        lambda history: any(each.get("tool_calls") for each in history.messages),
        [TOOL_LOOP],
        mends.calls_into_results,
        is_about_lost_calls=True,
    ),
    Quirk(
        "each call is given a turn of its own",
        lambda history: any(
            len(objects_in(each.get("tool_calls"))) > 1 for each in history.messages
        ),
        [[_USER, _calling("one", "two"), _RESULT, _result("two")]],
        mends.one_call_a_turn,
    ),
    Quirk(
        "developer messages became system messages",
        lambda history: "developer" in history.roles,
        [[_said("developer", "Rule one."), _USER]],
        mends.system_role_only,
    ),
    Quirk(
        "the leading system messages are joined",
        lambda history: mends.leading_systems(history.roles) > 1,
        [[_SYSTEM, _LATE, _USER]],
        mends.one_system_message,
    ),
    Quirk(
        "a late system message is joined to the turn before it",
        lambda history: any(
            a not in mends.SYSTEM_ROLES and b in mends.SYSTEM_ROLES for a, b in history.pairs
        ),
        [[_SYSTEM, _USER, _LATE], [_USER, _ANSWER, _LATE, _AGAIN], [*TOOL_LOOP, _LATE]],
        mends.no_late_system_messages,
    ),
    Quirk(
        "the system message became the user's",
        lambda history: history.roles[0] in mends.SYSTEM_ROLES,
        [[_SYSTEM, _USER], [_SYSTEM, *TOOL_LOOP]],
        mends.system_as_user,
    ),
    Quirk(
        "a result with no call became the user's message",
        lambda history: (
            "tool" in history.roles and mends.strays_as_text(history.messages) != history.messages
        ),
        [[_USER, _ANSWER, _bare(_RESULT)], [_USER, _bare(_RESULT)]],
        mends.strays_as_text,
    ),
    Quirk(
        "a user's message is put first",
        _began_without_user,
        [[_SYSTEM], [_SYSTEM, _CALL, _RESULT]],
        mends.user_first,
    ),
    Quirk(
        "a user's message is put before the assistant's",
        _begins_with_assistant,
        [[_ANSWER, _USER]],
        mends.user_first,
    ),
    Quirk(
        "a call with no result is given one",
        lambda history: any(mends.is_unanswered(*pair) for pair in pairwise(history.messages)),
        [[_USER, _CALL, _AGAIN]],
        mends.with_results,
    ),
    Quirk(
        "user messages in a row are joined",
        lambda history: ("user", "user") in history.pairs,
        [[_USER, _AGAIN]],
        mends.joining(mends.roles_are("user", "user")),
    ),
    Quirk(
        "assistant messages in a row are joined",
        lambda history: ("assistant", "assistant") in history.pairs,
        [[_USER, _ANSWER, _MORE, _AGAIN]],
        mends.joining(mends.roles_are("assistant", "assistant")),
    ),
    Quirk(
        "the last assistant messages are joined into one prefill",
        lambda history: history.roles[-2:] == ["assistant", "assistant"],
        [[_USER, _ANSWER, _MORE]],
        mends.one_prefill,
    ),
    Quirk(
        "the text beside a call is moved into its result",
        lambda history: any(map(mends.has_text_and_call, history.messages)),
        [[_USER, _TEXT_AND_CALL, _RESULT]],
        mends.text_after_call,
        unless=[_USER, _bare(_TEXT_AND_CALL), _RESULT],
    ),
    Quirk(
        "the text beside a call is joined to its reasoning",
        lambda history: any(map(mends.has_text_and_call, history.messages[:-1])),
        [[_USER, _TEXT_AND_CALL, _RESULT]],
        mends.text_into_reasoning,
    ),
    Quirk(
        "an empty answer is given a note",
        lambda history: any(map(mends.is_empty_answer, history.messages[:-1])),
        [[_USER, _said("assistant", "") | {"reasoning_content": "\n"}, _AGAIN]],
        mends.no_empty_answers,
    ),
    Quirk(
        "a user's message after a result is joined to that result",
        lambda history: ("tool", "user") in history.pairs,
        [[*TOOL_LOOP, _AGAIN]],
        mends.joining(mends.roles_are("tool", "user")),
    ),
    Quirk(
        "an earlier answer with no reasoning is given a blank one",
        lambda history: any(map(mends.lacks_reasoning, history.messages[:-1])),
        [[_USER, _bare(_ANSWER), _AGAIN]],
        mends.with_blank_reasoning,
    ),
)
