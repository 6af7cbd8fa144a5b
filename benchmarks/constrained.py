"""Generation speed with a coding agent's tools, over a real llama-server's own (target 0.95x)"""

import contextlib
import json
import tempfile
import time
from itertools import islice, product
from pathlib import Path
from statistics import median
from string import ascii_lowercase

from benchmarks import harness
from benchmarks.agent_tools import TOOLS
from tests.support.model_file import serve
from tests.support.models import HERMES, QWEN_XML
from tests.support.talker import write_model
from tests.support.web import chat

ROUNDS = 15
# A grammar's cost grows with the vocabulary, so the scripted model has one of a real size.
VOCABULARY = 100_000
PROSE = (
    "The test fails because `total` skips the last row. I will write the corrected module now, "
    "and then run the suite again to see whether anything else depended on the old behaviour.\n"
)
CODE = '''import csv


def total(path, column="amount"):
    """Adds up one column, for rows where 0 < value."""
    with open(path, newline="") as file:
        values = [float(row[column]) for row in csv.DictReader(file)]
    return sum(value for value in values if value > 0)
'''
ARGUMENTS = {"file_path": "src/report/totals.py", "content": CODE}
_PAIRS = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in ARGUMENTS.items())
# llama-server's own parser for these tags needs ChatML's turn header, and markers that are tokens.
_CHATML = QWEN_XML.template.replace("'@assistant:", "'<|im_start|>assistant")
CALLS = {
    "JSON calls": (HERMES, json.dumps({"name": "Write", "arguments": ARGUMENTS})),
    "tagged calls": (
        QWEN_XML._replace(template=_CHATML, control=True),
        f"<function=Write>\n{_PAIRS}</function>",
    ),
}
REQUEST = {
    "tools": TOOLS,
    "stream": True,
    "stream_options": {"include_usage": True},
    "max_tokens": 1000,
    "chat_template_kwargs": {"enable_thinking": False},
}


def tokens_a_second(side):
    """Of a whole request, so that setting up its grammar counts too."""
    started = time.perf_counter()
    reply = chat(side, **REQUEST)
    seconds = time.perf_counter() - started
    assert reply.parsed_calls == [("Write", ARGUMENTS)], reply.response.body[-2000:]
    return reply.response.events()[-1]["usage"]["completion_tokens"] / seconds


def measure(name, model, call):
    words = islice(map("".join, product(ascii_lowercase, repeat=4)), VOCABULARY)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        path = Path(folder, "model.gguf")
        write_model(path, model, [f"{PROSE}<tool_call>\n{call}\n</tool_call>"], other_words=words)
        server = serve(path, "--parallel", 1, "--ctx-size", 16384)
        stack.callback(server.stop)
        sides = [server, stack.enter_context(harness.proxy(server))]
        # The sides take turns. The first round fills the prompt cache, and compiles the grammar.
        rounds = [list(map(tokens_a_second, sides)) for _ in range(ROUNDS + 1)][1:]
    alone, through = map(median, zip(*rounds, strict=True))
    ratio = median(ours / own for own, ours in rounds)
    print(f"{name:13} alone {alone:.0f} tokens/s, through the proxy {through:.0f}: {ratio:.2f}x")
    return ratio


def run():
    return min(measure(name, *case) for name, case in CALLS.items()) >= 0.95
