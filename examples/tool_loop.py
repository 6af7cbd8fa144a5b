"""A streaming tool loop with the openai SDK: python tool_loop.py [BASE_URL]"""

import json
import sys

from openai import OpenAI

FILES = {"app.py": "def add(a, b):\n    return a + b\n"}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "read_file",
            "description": "Reads the first lines of a file.",
            "parameters": {
                "type": "object",
                "properties": {"path": {"type": "string"}, "limit": {"type": "integer"}},
                "required": ["path"],
            },
        },
    }
]
MOST_TURNS = 8


def read_file(path, limit=None):
    return "\n".join(FILES.get(path, "There is no such file.").split("\n")[:limit])


def main(base_url="http://127.0.0.1:8080/v1"):
    client = OpenAI(base_url=base_url, api_key="none")
    model = client.models.list().data[0].id
    messages = [{"role": "user", "content": "What does app.py do?"}]
    for _ in range(MOST_TURNS):
        with client.chat.completions.stream(model=model, messages=messages, tools=TOOLS) as stream:
            for event in stream:
                if event.type == "chunk" and event.chunk.choices:
                    delta = event.chunk.choices[0].delta
                    reasoning = getattr(delta, "reasoning_content", None)
                    print(reasoning or "", end="", file=sys.stderr, flush=True)
                    print(delta.content or "", end="", flush=True)
            message = stream.get_final_completion().choices[0].message
        print()
        if not message.tool_calls:
            return
        messages.append(message)
        for call in message.tool_calls:
            print(f"-> {call.function.name} {call.function.arguments}")
            result = read_file(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


if __name__ == "__main__":
    main(*sys.argv[1:])
