"""Reads the `input` of a Responses request: a flat list of messages, reasoning, calls and outputs.

Each type of item has one method here, which feeds it to a `Conversation`. Some items also change
the rest of the request: `additional_tools` and `tool_search_output` bring tools, and
`configuration_update` sets the reasoning effort. For any other type, see `apis/unknown.py`.
"""

from collections.abc import Callable

from proxy.apis.chat.custom_tools import custom_arguments
from proxy.apis.conversation import Conversation, Part, image, texts
from proxy.apis.fields import Fields
from proxy.apis.responses.builtin_tools import BUILTIN_TOOLS
from proxy.apis.responses.tools import Toolbox, flat_name
from proxy.apis.unknown import unknown_text
from proxy.jsonio import Json, dumps
from proxy.wire.errors import bad_field

STATELESS = "is not supported, as nothing is stored; send the whole conversation in input"
_ROLES = ("user", "assistant", "system", "developer")
_TEXT_KEYS = {"input_text": "text", "output_text": "text", "text": "text", "refusal": "refusal"}


class History:
    def __init__(self, request: Fields, toolbox: Toolbox) -> None:
        self.effort: str | None = None  # the last one that an item set
        self._toolbox = toolbox
        self._conversation = Conversation()
        self._conversation.system(request.get("instructions", str) or "")
        given = request.need("input", str, list)
        if given == []:
            raise bad_field("input", "must not be empty")
        if isinstance(given, str):
            self._conversation.user([given])
        else:
            for item in request.each("input"):
                _READERS.get(item.get("type", str) or "message", History._unknown)(self, item)

    def messages(self) -> list[Json]:
        return self._conversation.messages()

    def _message(self, item: Fields) -> None:
        self._say(item.one_of("role", _ROLES), _parts(item, "content"))

    def _say(self, role: object, parts: list[Part]) -> None:
        if role == "user":
            self._conversation.user(parts)
        elif role == "assistant":
            self._conversation.assistant("".join(texts(parts)))
        else:
            self._conversation.system("\n\n".join(texts(parts)))

    def _agent_message(self, item: Fields) -> None:
        """A task or a report from another agent, which is this model's user for the moment."""
        author, recipient = item.need("author", str), item.need("recipient", str)
        parts: list[Part | None] = [f"A message from the agent {author} to {recipient}:"]
        if type(content := item.need("content", str, list)) is str:
            parts.append(content)
        else:
            for block in item.each("content"):
                # Codex puts the sender's words here, and counts on OpenAI to have encrypted them.
                is_words = block.need("type", str) == "encrypted_content"
                parts.append(block.need("encrypted_content", str) if is_words else _part(block))
        self._conversation.user([part for part in parts if part])

    def _reasoning(self, item: Fields) -> None:
        parts = item.each("content") or item.each("summary")
        if reasoning := "".join(map(_reasoning_part, parts)):
            self._conversation.assistant(reasoning=reasoning)

    def _function_call(self, item: Fields) -> None:
        self._named_call(item, item.need("arguments", str))

    def _custom_call(self, item: Fields) -> None:
        self._named_call(item, custom_arguments(item.need("input", str)))

    def _named_call(self, item: Fields, arguments: str) -> None:
        name = flat_name(item.need("name", str), item.get("namespace", str))
        self._conversation.call(item.need("call_id", str), name, arguments)

    def _builtin_call(self, item: Fields) -> None:
        kind = item.value["type"].removesuffix("_call")
        arguments = dumps(BUILTIN_TOOLS[kind].arguments(item)).decode()
        self._conversation.call(_call_id(item), self._toolbox.builtin_name(kind), arguments)

    def _output(self, item: Fields) -> None:
        parts = _parts(item, "output")
        if item.get("call_id", str) is None and (name := item.get("name", str)):
            # A tool may report on its own, with no call to answer.
            self._say("system", [f"Output of the tool {name}:", *parts])
        else:
            self._conversation.result(_call_id(item), parts)

    def _shell_output(self, item: Fields) -> None:
        item.need("output", list)
        self._conversation.result(_call_id(item), [_ran(each) for each in item.each("output")])

    def _patch_output(self, item: Fields) -> None:
        has_failed = item.one_of("status", ("completed", "failed")) == "failed"
        verdict = "Error: the patch was not applied." if has_failed else "The patch was applied."
        output = item.get("output", str)
        self._conversation.result(_call_id(item), [verdict, output] if output else [verdict])

    def _search_call(self, item: Fields) -> None:
        if _is_clients_search(item):
            self._builtin_call(item)

    def _search_output(self, item: Fields) -> None:
        item.need("tools", list)
        names = ", ".join(self._toolbox.add(item.each("tools")))
        if _is_clients_search(item):
            found = f"These tools are now available: {names}" if names else "No tools were found."
            self._conversation.result(_call_id(item), [found])

    def _additional_tools(self, item: Fields) -> None:
        self._toolbox.add(item.each("tools"))

    def _configuration_update(self, item: Fields) -> None:
        self.effort = item.child("reasoning").get("effort", str) or self.effort

    def _reference(self, item: Fields) -> None:
        raise bad_field(item.path("type"), f"item_reference {STATELESS}")

    def _unknown(self, item: Fields) -> None:
        if text := unknown_text(item):
            self._say(item.value.get("role"), [text])


_READERS: dict[str, Callable[[History, Fields], None]] = {
    "message": History._message,
    "agent_message": History._agent_message,
    "reasoning": History._reasoning,
    "function_call": History._function_call,
    "function_call_output": History._output,
    "custom_tool_call": History._custom_call,
    "custom_tool_call_output": History._output,
    "shell_call": History._builtin_call,
    "shell_call_output": History._shell_output,
    "local_shell_call": History._builtin_call,
    "local_shell_call_output": History._output,
    "apply_patch_call": History._builtin_call,
    "apply_patch_call_output": History._patch_output,
    "tool_search_call": History._search_call,
    "tool_search_output": History._search_output,
    "additional_tools": History._additional_tools,
    "configuration_update": History._configuration_update,
    "item_reference": History._reference,
}


def _call_id(item: Fields) -> str:
    """The items of local_shell, the oldest of these tools, may have only an `id`."""
    has_only_id = item.value["type"].startswith("local_shell") and not item.get("call_id", str)
    return str(item.need("id" if has_only_id and "id" in item.value else "call_id", str))


def _is_clients_search(item: Fields) -> bool:
    """A search that OpenAI ran has no call id. Only the tools that it found matter."""
    execution = item.get("execution", str)
    return bool(execution == "client" or (execution is None and item.get("call_id", str)))


def _ran(command: Fields) -> str:
    """What one shell command printed, and how it ended."""
    outcome = command.child("outcome")
    if outcome.need("type", str) == "exit":
        ending = f"Exit code: {outcome.need('exit_code', int)}"
    else:
        ending = f"Ended by: {outcome.value['type']}"
    stdout, stderr = command.get("stdout", str), command.get("stderr", str)
    return "\n".join(filter(None, (stdout, stderr and f"Standard error:\n{stderr}", ending)))


def _reasoning_part(block: Fields) -> str:
    is_known = block.get("type", str) in (None, "text", "reasoning_text", "summary_text")
    return block.need("text", str) if is_known else unknown_text(block)


def _parts(item: Fields, key: str) -> list[Part]:
    given = item.need(key, str, list)
    if type(given) is str:
        return [given]
    return [part for block in item.each(key) if (part := _part(block)) is not None]


def _part(block: Fields) -> Part | None:
    kind = block.need("type", str)
    if kind in _TEXT_KEYS:
        return str(block.need(_TEXT_KEYS[kind], str))
    if kind == "input_image" and (block.get("image_url", str) or not block.get("file_id", str)):
        return image(block.need("image_url", str))
    if kind in ("input_image", "input_file"):
        return "[A file was left out.]"
    return unknown_text(block) or None
