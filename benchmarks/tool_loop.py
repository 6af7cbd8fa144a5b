"""Prompt tokens that llama-server processes on each turn of a tool loop."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import proxy
from tests.support import tiny_model
from tests.support.llama import required
from tests.support.models import HERMES
from tests.support.processes import Process, free_port, listens
from tests.support.web import QUESTION, fetch

TURNS = 5
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOLS = [{"type": "function", "function": {"name": "write", "parameters": SCHEMA}}]
# The reply's tokens: 50 of reasoning, and a call that writes a file of 200.
REPLY = [
    *(f"p{number:03}" for number in range(50)),
    *("</think>", "<tool_call>", '\n{"name": "write", "arguments": {"text": "'),
    *(f"f{number:03}" for number in range(200)),
    *('"}}\n', "</tool_call>"),
]


def write_model(path):
    """Each token of the reply is followed by the next, and is read back as the same token."""
    first, width = tiny_model.FIRST_MARKER_ID, 32 * (len(REPLY) // 32 + 1)
    states = np.arange(1, len(REPLY) + 1)
    tokens = states - 1 + first

    def weights(name, shape):
        values = np.zeros(shape)
        if name == "token_embd":
            values[:first, 0] = values[tokens, states] = 1
        elif name == "output":
            values[[*tokens, tiny_model.EOS_ID], [0, *states]] = 10
        return values

    kinds = dict.fromkeys(REPLY, tiny_model.USER_DEFINED)
    tiny_model.write_gguf(path, kinds, HERMES.template, HERMES.eos, weights, False, width)


@contextlib.contextmanager
def llama_server(model):
    port = free_port()
    flags = ("-m", model, "--port", port, "--threads", 1, "--parallel", 1, "-c", 8192)
    server = Process(required("llama-server"), *flags)
    server.url = f"http://127.0.0.1:{port}"
    try:
        server.wait_for(lambda: listens(port) and fetch(f"{server.url}/health").status == 200)
        yield server
    finally:
        server.stop()


def processed(server, drops_reasoning):
    messages, counts = list(QUESTION), []
    for _ in range(TURNS):
        request = {"messages": messages, "tools": TOOLS}
        reply = fetch(f"{server.url}/v1/chat/completions", request).json()
        counts.append(reply["timings"]["prompt_n"])
        said = reply["choices"][0]["message"]
        assert said["reasoning_content"]
        if drops_reasoning:
            del said["reasoning_content"]
        result = {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "Done."}
        messages += [said, result]
    return counts


def run():
    cases = {
        "llama-server alone, reasoning sent back": (None, False),
        "llama-server alone, reasoning dropped": (None, True),
        "chatsieve, reasoning dropped": ((), True),
        "the same, --no-restore-reasoning": (("--no-restore-reasoning",), True),
    }
    totals = []
    with tempfile.TemporaryDirectory() as folder:
        write_model(model := Path(folder, "model.gguf"))
        for name, (flags, drops_reasoning) in cases.items():
            with contextlib.ExitStack() as stack:
                server = stack.enter_context(llama_server(model))
                front = server if flags is None else stack.enter_context(proxy(server, *flags))
                counts = processed(front, drops_reasoning)
            totals.append(sum(counts))
            print(f"{name:42}", *(f"{count:6}" for count in counts), flush=True)
    print("Target: with reasoning dropped, no more than when it is sent back.")
    return totals[2] <= totals[0]
