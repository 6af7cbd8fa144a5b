"""What agents send beyond messages and functions: their newer items, blocks, tools and fields."""

import json
import logging

import openai.types.responses
import pytest
from anthropic.types.beta import BetaCompactionBlockParam
from pydantic import TypeAdapter

from proxy.apis import unknown
from proxy.apis.responses.request import translate as responses
from proxy.apis.translated import Outcome
from proxy.parsing.events import Arguments, CallEnd, CallStart
from proxy.wire.errors import ApiError
from tests.support.web import QUESTION
from tests.unit.test_api_events import RESPONSES_EVENT
from tests.unit.test_api_requests import TOOL, call, from_messages, from_responses, text

SEARCH = {"type": "tool_search", "execution": "client", "description": "Finds tools."}
FUNCTION = {"type": "function", "name": "ls"}
RAN = {"stdout": "a.txt", "stderr": "slow", "outcome": {"type": "exit", "exit_code": 3}}
TIMED_OUT = {"stdout": "", "stderr": "", "outcome": {"type": "timeout"}}
# A tool, the model's arguments, the client's output item, and what the model is told of that.
BUILTINS = [
    (
        {"type": "shell", "environment": {"type": "local"}},
        {"timeout_ms": 5, "commands": ["ls", "sleep 9"]},
        {"type": "shell_call_output", "output": [RAN, TIMED_OUT]},
        "a.txt\nStandard error:\nslow\nExit code: 3\n\nEnded by: timeout",
    ),
    (
        {"type": "local_shell"},
        {"command": ["ls", "-l"], "working_directory": "/"},
        {"type": "local_shell_call_output", "output": "a.txt"},
        "a.txt",
    ),
    (
        {"type": "apply_patch"},
        {"path": "a.txt", "operation": "update_file", "diff": "@@\n-a\n+b\n"},
        {"type": "apply_patch_call_output", "status": "failed", "output": "No match."},
        "Error: the patch was not applied.\n\nNo match.",
    ),
    (
        {"type": "apply_patch"},
        {"operation": "delete_file", "path": "a.txt"},
        {"type": "apply_patch_call_output", "status": "completed"},
        "The patch was applied.",
    ),
    (
        SEARCH,
        {"query": "list"},
        {"type": "tool_search_output", "execution": "client", "tools": [FUNCTION]},
        "These tools are now available: ls",
    ),
]


def names(chat):
    return [tool["function"]["name"] for tool in chat.get("tools", [])]


def reply(tools, name, arguments, complete=True):
    """The stream's events, checked against the SDK, and the one item of the whole reply."""
    _, writer = responses({"model": "m", "input": "Hi", "tools": tools})
    events = writer.begin() + writer.write(CallStart("", name))
    events += writer.write(Arguments(arguments[:3])) + writer.keep_alive()
    for piece in arguments[3:]:
        events += [json.loads(line[6:]) for line in writer.more(piece).splitlines()[1::3]]
    events += writer.write(CallEnd(complete, 0, 0)) + writer.end(Outcome("tool_calls"))
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    for event in events:
        RESPONSES_EVENT.validate_python(event)
    (item,) = writer.whole()["output"]
    added, done = (event["item"] for event in events if "item" in event)
    assert (added["id"], added["status"], done) == (item["id"], "in_progress", item)
    return events, item


@pytest.mark.parametrize("tool, arguments, output, told", BUILTINS)
def test_a_builtin_tool_makes_the_round_trip(tool, arguments, output, told):
    kind, written = tool["type"], json.dumps(arguments, separators=(",", ":"))
    _, item = reply([tool], kind, written)
    assert (item["type"], item["status"]) == (f"{kind}_call", "completed")
    output = output | {"id" if kind == "local_shell" else "call_id": item["call_id"]}
    TypeAdapter(openai.types.responses.ResponseInputItem).validate_python(output)
    chat = from_responses(tools=[tool], input=[*QUESTION, item, output])
    assert names(chat) == [kind] + ["ls"] * (tool is SEARCH)
    assert chat["tools"][0]["function"]["parameters"]["properties"].keys() >= arguments.keys()
    assert chat["messages"][1:] == [
        {"role": "assistant", "content": "", "tool_calls": [call(item["call_id"], kind, written)]},
        {"role": "tool", "tool_call_id": item["call_id"], "content": told},
    ]


def test_a_shell_call_streams_each_command():
    events, _ = reply([{"type": "shell"}], "shell", '{"commands": ["ls", "pwd"]}')
    assert [
        (event["type"].rpartition(".")[2], event.get("command", event.get("delta")))
        for event in events
        if event.get("command_index") == 1
    ] == [("added", ""), ("delta", "pwd"), ("done", "pwd")]


@pytest.mark.parametrize(
    "kind, arguments, complete",
    [
        ("shell", '{"commands": [1]}', True),
        ("local_shell", '{"command": ["ls"], "env": {"A": 1}}', True),
        ("apply_patch", '{"operation": "create_file", "path": "a"}', True),
        ("apply_patch", '{"operation": "delete_file", "path": "a"}', False),
        ("shell", '{"commands": ["rm -r /tm', False),
    ],
)
def test_a_builtin_call_that_is_cut_or_misfits_is_a_function_call(kind, arguments, complete):
    _, item = reply([{"type": kind}], kind, arguments, complete)
    assert (item["type"], item["name"], item["arguments"]) == ("function_call", kind, arguments)
    assert item["status"] == ("completed" if complete else "incomplete")


def test_a_function_keeps_its_name_beside_a_builtin_tool():
    tools = [{"type": "shell"}, FUNCTION | {"name": "shell"}]
    chat = from_responses(tools=tools, tool_choice={"type": "shell"})
    assert names(chat) == ["shell", "builtin_shell"]
    assert chat["tool_choice"]["function"]["name"] == "builtin_shell"
    assert reply(tools, "shell", '{"commands": []}')[1]["type"] == "function_call"
    assert reply(tools, "builtin_shell", '{"commands": []}')[1]["type"] == "shell_call"


def test_what_the_vendor_runs_is_left_out_but_the_tools_it_found_are_not():
    hosted = [{"type": "tool_search"}, {"type": "shell", "environment": {"type": "container_auto"}}]
    search = {"call_id": None, "execution": "server"}
    items = [
        search | {"type": "tool_search_call", "arguments": {}},
        search | {"type": "tool_search_output", "tools": [FUNCTION]},
    ]
    chat = from_responses(tools=hosted, input=[*QUESTION, *items])
    assert (names(chat), chat["messages"]) == (["ls"], QUESTION)


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_allowed_tools(mode):
    space = {"type": "namespace", "name": "fs", "tools": [FUNCTION]}
    tools = [FUNCTION, FUNCTION | {"name": "rm"}, space, {"type": "shell"}, {"type": "web_search"}]
    choice = {"type": "allowed_tools", "mode": mode, "tools": [FUNCTION, *tools[2:]]}
    picks = [{"type": "function", "function": {"name": name}} for name in ("ls", "fs__ls", "shell")]
    assert from_responses(tools=tools, tool_choice=choice)["tool_choice"] == {
        "type": "allowed_tools",
        "allowed_tools": {"mode": mode, "tools": picks},
    }


def test_allowing_only_the_vendors_tools_allows_no_call():
    choice = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "web_search"}]}
    assert from_responses(tools=[FUNCTION], tool_choice=choice)["tool_choice"] == "none"


def test_an_agent_message_is_a_user_message():
    content = [
        text("Task:", "input_text"),
        {"type": "encrypted_content", "encrypted_content": "Go"},
    ]
    item = {"type": "agent_message", "author": "/root", "recipient": "/root/a", "content": content}
    assert from_responses(input=[item])["messages"] == [
        {"role": "user", "content": "A message from the agent /root to /root/a:\n\nTask:\n\nGo"}
    ]


def test_an_output_with_no_call_is_a_note():
    item = {"type": "function_call_output", "name": "watch", "output": "It changed."}
    (message,) = from_responses(input=[*QUESTION, item])["messages"]
    assert message["content"].endswith("Output of the tool watch:\n\nIt changed.")


def test_the_history_can_set_the_effort():
    item = {"type": "configuration_update", "reasoning": {"effort": "low"}}
    message = {"role": "system", "output_config": {"effort": "low"}}
    for chat in (
        from_responses(input=[*QUESTION, item], reasoning={"effort": "high"}),
        from_messages(messages=[*QUESTION, message], output_config={"effort": "high"}),
    ):
        assert (chat["reasoning_effort"], chat["messages"]) == ("low", QUESTION)


def change(kind, name):
    return {"type": f"tool_{kind}", "tool": {"type": "tool_reference", "name": name}}


DEFINITION = {"type": "tool_definition", "definition": TOOL | {"name": "new"}}


@pytest.mark.parametrize(
    "blocks, offered, told",
    [
        ([{"type": "tool_addition", "tool": DEFINITION}], ["read_file", "new"], "new is now"),
        ([change("removal", "read_file")], [], "read_file is no longer"),
        (
            [change("removal", "read_file"), change("addition", "read_file")],
            ["read_file"],
            "is now",
        ),
    ],
)
def test_blocks_change_the_tools(blocks, offered, told):
    chat = from_messages(tools=[TOOL], messages=[*QUESTION, {"role": "system", "content": blocks}])
    assert names(chat) == offered
    assert told in chat["messages"][-1]["content"]


def test_a_compaction_stands_for_what_came_before_it():
    def compacted(summary):
        block = {"type": "compaction", "content": summary}
        block["tool_changes"] = [{"type": "tool_addition", "tool": DEFINITION}]
        TypeAdapter(BetaCompactionBlockParam).validate_python(block)
        turn = {"role": "assistant", "content": [block, text("On we go.")]}
        return from_messages(system="Be brief.", messages=[*QUESTION, turn])

    system = {"role": "system", "content": "Be brief."}
    last = {"role": "assistant", "content": "On we go."}
    summary = {"role": "user", "content": "A summary of the conversation so far:\n\nFigs."}
    assert compacted("Figs.")["messages"] == [system, summary, last]
    assert names(compacted("Figs.")) == ["new"]
    assert compacted(None)["messages"] == [system, *QUESTION, last]


def everywhere(entry):
    """The histories of requests that hold this entry, in each place where one can stand."""
    use = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [entry]}
    used = [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    output = {"type": "function_call_output", "call_id": "a", "output": [entry]}
    said = [{"role": role, "content": [entry]} for role in ("user", "assistant", "system")]
    chats = [
        from_messages(system=[entry]),
        from_messages(messages=used),
        *(from_messages(messages=[*QUESTION, message]) for message in said),
        *(from_responses(input=[*QUESTION, item]) for item in (entry, output, *said)),
    ]
    return [json.dumps(chat["messages"]) for chat in chats]


@pytest.mark.parametrize(
    "fields",
    [
        {"text": "Figs."},
        {"content": "Figs."},
        {"content": [{"type": "x", "text": "Figs."}, None, 5]},
        {"output": {"content": ["Figs."]}, "role": []},
    ],
)
def test_an_unknown_entry_shows_its_text(fields):
    for history in everywhere({"type": "novel", "id": "hidden"} | fields):
        assert "Figs." in history
        assert "hidden" not in history


def test_an_unknown_entry_with_no_text_is_skipped_and_logged_once(caplog, monkeypatch):
    monkeypatch.setattr(unknown, "_logged", set())
    caplog.set_level(logging.INFO, "chatsieve")
    entry = {"type": "novel\n\x1b[2J" + "x" * 9000, "encrypted_content": "hidden"}
    assert not any("hidden" in history or "novel" in history for history in everywhere(entry))
    (line,) = caplog.messages
    assert "'novel\\n\\x1b[2J" in line
    assert len(line) < 200
    from_responses(input=[*QUESTION, *({"type": f"t{number}"} for number in range(1000))])
    assert len(caplog.messages) == len(unknown._logged) == 100


@pytest.mark.parametrize(
    "item, field",
    [
        ({"type": "agent_message", "author": "a", "recipient": "b"}, "content"),
        ({"type": "shell_call", "call_id": "a", "action": {"commands": "ls"}}, "action.commands"),
        ({"type": "shell_call_output", "call_id": "a", "output": [{}]}, "output.0.outcome.type"),
        ({"type": "local_shell_call", "action": {"command": []}}, "call_id"),
        ({"type": "apply_patch_call", "call_id": "a", "operation": {}}, "operation.type"),
        ({"type": "apply_patch_call_output", "call_id": "a"}, "status"),
        ({"type": "tool_search_call", "call_id": "a"}, "arguments"),
        ({"type": "tool_search_output", "call_id": "a"}, "tools"),
        ({"type": "function_call_output", "output": ""}, "call_id"),
        (
            {"type": "additional_tools", "tools": [{"type": "namespace", "name": "n" * 257}]},
            "tools.0.name",
        ),
    ],
)
def test_a_malformed_known_item_names_the_field(item, field):
    with pytest.raises(ApiError) as caught:
        from_responses(input=[item])
    assert (caught.value.status, caught.value.param) == (400, f"input.0.{field}")


@pytest.mark.parametrize(
    "block, field",
    [
        ({"type": "tool_addition"}, "tool.type"),
        ({"type": "tool_removal", "tool": {"type": "tool_reference"}}, "tool.name"),
        ({"type": "compaction", "content": 5}, "content"),
        ({"text": "No type."}, "type"),
    ],
)
def test_a_malformed_known_block_names_the_field(block, field):
    with pytest.raises(ApiError) as caught:
        from_messages(messages=[{"role": "system", "content": [block]}])
    assert (caught.value.status, caught.value.param) == (400, f"messages.0.content.0.{field}")
