"""One agent's conversation, of any length, as each API's request."""

import orjson

from tests.support.web import PARAMETERS, QUESTION

FILE = 'def add(a, b):\n    """Adds é."""\n    return a + b\n' * 88
ARGUMENTS = {"path": "a.py", "limit": 40}
PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}


def request(api, turns, tools):
    """Each turn is a call and its result, of 5 KB. Each tool takes 1.5 KB."""
    functions = [{"name": f"tool{n}", "description": "Reads. " * 200} for n in range(tools)]
    fields = {"chat": _chat, "messages": _messages, "responses": _responses}[api](turns, functions)
    return orjson.dumps({"model": "laguna", "stream": True} | fields)


def _chat(turns, functions):
    messages = list(QUESTION)
    for turn in range(turns):
        function = {"name": "tool0", "arguments": orjson.dumps(ARGUMENTS).decode()}
        call = {"id": f"call_{turn}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": FILE})
    tools = [{"type": "function", "function": f | {"parameters": PARAMETERS}} for f in functions]
    return {"messages": messages, "tools": tools}


def _messages(turns, functions):
    messages = list(QUESTION)
    for turn in range(turns):
        use = {"type": "tool_use", "id": f"toolu_{turn}", "name": "tool0", "input": ARGUMENTS}
        result = {"type": "tool_result", "tool_use_id": use["id"], "content": FILE}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    tools = [function | {"input_schema": PARAMETERS} for function in functions]
    return {"max_tokens": 9, "messages": messages, "tools": tools}


def _responses(turns, functions):
    items = list(QUESTION)
    for turn in range(turns):
        call = {"name": "tool0", "arguments": orjson.dumps(ARGUMENTS).decode()}
        items.append({"type": "function_call", "call_id": f"call_{turn}"} | call)
        items.append({"type": "function_call_output", "call_id": f"call_{turn}", "output": FILE})
    tools = [{"type": "function", "parameters": PARAMETERS} | function for function in functions]
    return {"input": items, "tools": tools}
