"""A grammar must let a model write its calls just as its real chat template writes them."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from proxy.formats import detection
from proxy.formats.derivation.markers import shared_start
from proxy.formats.grammar import ReplyGrammar
from proxy.wire.chat_request import function_tool
from tests.support.gbnf_matcher import Matcher
from tests.support.llama import LlamaServer
from tests.support.parse import TABLE
from tests.support.templates import QUESTION, turn
from tests.support.web import fetch

pytestmark = pytest.mark.templates

FOLDER = os.environ.get("CHAT_TEMPLATES")
PATHS = sorted(Path(FOLDER).glob("*.jinja")) if FOLDER else []
PROPERTIES = {
    "city": {"type": "string"},
    "days": {"type": "integer", "maximum": 9},
    "scale": {"type": "string", "enum": ["C", "F"]},
    "hourly": {"type": "boolean"},
    "units": {"type": "array", "items": {"type": "string"}},
}
TOOLS = {"forecast": {"type": "object", "properties": PROPERTIES, "required": ["city", "days"]}}
ARGUMENTS = {"city": "St Ives", "days": 3, "scale": "C", "hourly": True, "units": ["mm", "h"]}
ASK = {"messages": [QUESTION], "tools": [function_tool("forecast", "A tool.", TOOLS["forecast"])]}


def history(count):
    called = turn([("forecast", ARGUMENTS)] * count, reasoning_content="Let me look.")
    result = {"role": "tool", "name": "forecast", "content": "Wet."}
    results = [result | {"tool_call_id": call["id"]} for call in called["tool_calls"]]
    return ASK | {"messages": [QUESTION, called, *results]}


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_the_templates_own_calls_are_allowed(path, tmp_path):
    source = path.read_text(encoding="utf-8")
    if "tool_calls" not in source:
        pytest.skip("the template renders no call")
    model = SimpleNamespace(template=source, eos="</s>", markers=[], control=False)
    server = LlamaServer(tmp_path, model, parses=True)
    try:
        requests = detection.PROBES | {"ask": ASK, 1: history(1), 2: history(2)}
        url = f"{server.url}/apply-template"
        texts = {name: fetch(url, requests[name]).json().get("prompt") for name in requests}
    finally:
        server.stop()
    if "St Ives" not in (texts[1] or ""):
        pytest.skip("the template renders no call")
    if "mmh" in texts[1]:
        pytest.skip("the server runs this template's list items together")
    probes = {name: texts[name] for name in detection.PROBES}
    row = detection.detect(TABLE, probes, source, "</s>", None).dialect
    for count in filter(texts.get, (1, 2)):
        prompt, called = (texts[name].rpartition("Weather?")[2] for name in ("ask", count))
        start = shared_start(prompt, called)
        reply = called[start:].partition("Wet.")[0]
        ends = [reply.find(stop, reply.index("St Ives")) for stop in row.stops]
        ends += [reply.find(token, reply.rindex("St Ives")) for token in row.drop]
        reply = reply[: min((at for at in ends if at >= 0), default=None)]
        is_open = any(closer in reply for closer in row.think_close)
        is_open &= row.region_after(called[:start]) == "think"
        for make in (ReplyGrammar.free, ReplyGrammar.forcing):
            grammar = make(ReplyGrammar(row, "open" if is_open else "optional"), TOOLS, False)
            assert Matcher(grammar).allows(reply), f"{make.__name__}: {reply!r}"
            assert not Matcher(grammar).allows(reply.replace("3", "33")), (
                f"{make.__name__}: {reply!r}"
            )
