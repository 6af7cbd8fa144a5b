"""Writes earlier calls as their model would, for templates that leave them out of the history.

Without this, such a model sees results for calls that it never made. Each message is rewritten from
itself and those before it, so earlier turns stay the same and the engine's prompt cache holds.
"""

from typing import Any

from proxy.jsonio import Json, as_object, load_object, objects_in, without
from proxy.parsing.dialect import Dialect, first


def calls_as_text(
    messages: list[Json],
    dialect: Dialect | None,
    keep_results: bool = False,
    names_results: bool = False,
) -> list[Json]:
    """Results become the user's words, unless `keep_results` says that the template shows them."""
    turns: list[list[Json]] = []
    names: dict[str, Any] = {}
    after_result = False
    for message in messages:
        is_result = message.get("role") == "tool" and not keep_results
        if calls := objects_in(message.get("tool_calls")):
            functions = [as_object(call.get("function")) for call in calls]
            ids = (str(call.get("id")) for call in calls)
            names.update(zip(ids, (each.get("name") for each in functions), strict=True))
            content = joined("\n", message.get("content"), write_calls(dialect, functions))
            message = without(message, "tool_calls") | {"content": content}
        elif is_result:
            name = names.get(str(message.get("tool_call_id"))) or message.get("name") or "the tool"
            content = joined("\n", f"Result of {name}:" * names_results, message.get("content"))
            message = {"role": "user", "content": content}
        # Such templates often insist that the roles alternate.
        follows_user = bool(turns) and turns[-1][0].get("role") == "user"
        if (is_result or after_result) and follows_user and message.get("role") == "user":
            turns[-1].append(message)
        else:
            turns.append([message])
        after_result = is_result
    between = "\n\n" if names_results else "\n"
    return [
        turn[0] | {"content": joined(between, *(each.get("content") for each in turn))}
        if len(turn) > 1
        else turn[0]
        for turn in turns
    ]


def write_calls(dialect: Dialect | None, functions: list[Json]) -> str:
    """Each of `functions` has a name and arguments. With no dialect, they are only described."""
    if dialect is None:
        return "\n".join(
            f"[Called {each.get('name')}: {each.get('arguments')}]" for each in functions
        )
    format = dialect.formats[0]
    calls = [
        format.write(dialect, str(each.get("name")), _arguments(each.get("arguments")), position)
        for position, each in enumerate(functions)
    ]
    if dialect.call_list:
        calls = [f"[{', '.join(calls)}]"]
    is_bare = dialect.bare != "never" and not dialect.call_close
    opener = first((() if is_bare else dialect.call_open) or dialect.loose_open)
    # Models put a lone JSON object on a line of its own.
    gap = "\n" if format.first_character and dialect.call_close and not dialect.call_list else ""
    texts = [gap.join([opener, call, first(dialect.call_close)]) for call in calls]
    if not dialect.section_open:
        return "\n".join(texts)
    groups = texts if dialect.section_holds_one_call else ["\n".join(texts)]
    opener, closer = dialect.section_open[0], dialect.section_close[0]
    return "\n".join(f"{opener}\n{text}\n{closer}" for text in groups)


def joined(between: str, *contents: Any) -> Any:
    """Contents are text, or lists of parts, which may hold images."""
    given = [content for content in contents if content]
    if all(isinstance(content, str) for content in given):
        return between.join(given)
    parts = ([{"type": "text", "text": item}] if isinstance(item, str) else item for item in given)
    return [part for each in parts for part in objects_in(each)]


def _arguments(given: Any) -> Json:
    return as_object(load_object(given) if isinstance(given, str) else given)
