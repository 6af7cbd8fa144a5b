"""Histories written as one letter for each message, and one conversation in each API's terms."""

import json
from itertools import count

from tests.support.web import PARAMETERS, TOOLS, fetch

_ROLES = {"S": "system", "D": "developer", "U": "user", "A": "assistant", "R": "tool"}


def history(letters):
    """Returns the messages, and the texts in them, of which none is part of another.

    S, D, U, A and R are the five roles, and in lower case their text is in parts. C is a call, T a
    call with text, P two calls, and E an empty answer. A result answers the oldest open call.
    """
    messages, texts, numbers, open_calls = [], [], count(100), []

    def text():
        texts.append(f"text{next(numbers)}.")
        return texts[-1]

    def call():
        open_calls.append(f"call{next(numbers):05}")
        function = {"name": "read_file", "arguments": json.dumps({"path": text()})}
        return {"id": open_calls[-1], "type": "function", "function": function}

    for letter in letters:
        if letter in "CTP":
            open_calls.clear()
            message = {"role": "assistant", "content": text() if letter == "T" else None}
            message["tool_calls"] = [call() for _ in range(1 + (letter == "P"))]
        elif letter == "E":
            message = {"role": "assistant", "content": ""}
        else:
            parts = range(2 * letter.islower())
            content = [{"type": "text", "text": text()} for _ in parts] or text()
            message = {"role": _ROLES[letter.upper()], "content": content}
        if letter in "Rr":
            message["tool_call_id"] = open_calls.pop(0) if open_calls else "call99999"
        messages.append(message)
    return messages, texts


def ask(server, api, messages, key="key", **fields):
    """Sends a chat history through any of the APIs, without its reasoning."""
    path, body = {"chat": _chat, "messages": _messages, "responses": _responses}[api](messages)
    headers = {"X-Api-Key": key} if api == "messages" else {"Authorization": f"Bearer {key}"}
    response = fetch(f"{server.url}/v1/{path}", {"model": "local"} | body | fields, headers)
    assert response.status == 200, response.body
    return response


def _chat(messages):
    return "chat/completions", {"messages": messages, "tools": TOOLS}


def _messages(messages):
    def translated(message):
        content = message["content"] or []
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
        if message["role"] == "tool":
            result = {"type": "tool_result", "tool_use_id": message["tool_call_id"]}
            return {"role": "user", "content": [result | {"content": blocks}]}
        for call in message.get("tool_calls", ()):
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
        return {"role": message["role"], "content": blocks}

    tools = [{"name": "read_file", "input_schema": PARAMETERS}]
    return "messages", {"messages": [*map(translated, messages)], "tools": tools, "max_tokens": 99}


def _responses(messages):
    items = []
    for message in messages:
        if message["role"] == "tool":
            output = {"call_id": message["tool_call_id"], "output": message["content"]}
            items.append({"type": "function_call_output"} | output)
        elif message["content"]:
            items.append({"role": message["role"], "content": message["content"]})
        for call in message.get("tool_calls", ()):
            items.append({"type": "function_call", "call_id": call["id"]} | call["function"])
    tools = [{"type": "function", "name": "read_file", "parameters": PARAMETERS}]
    return "responses", {"input": items, "tools": tools}
