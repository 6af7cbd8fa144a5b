"""Real chat templates, rendered by a real llama-server: as they are, and with renamed markers.

The row comes from the probes. It is then judged on a turn that detection has not seen.
"""

import codecs
import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from proxy.formats import detection
from proxy.formats.derivation.markers import shared_start
from proxy.wire.chat_request import function_tool
from tests.support.llama import LlamaServer
from tests.support.parse import TABLE
from tests.support.templates import PARAMETERS, QUESTION, read, turn
from tests.support.web import fetch

pytestmark = pytest.mark.templates

FOLDER = os.environ.get("CHAT_TEMPLATES")
PATHS = sorted(Path(FOLDER).glob("*.jinja")) if FOLDER else []
CALLS = [("forecast", {"city": "St Ives", "days": 3})]
RESULT = {"role": "tool", "tool_call_id": "a1b2c3d40", "name": "forecast", "content": "Wet."}
ASK = {
    "messages": [QUESTION],
    "tools": [function_tool(name, "A tool.", schema) for name, schema in PARAMETERS.items()],
}
CALLED = ASK | {"messages": [QUESTION, turn(CALLS, reasoning_content="Let me look."), RESULT]}
# The words of a marker. Some formats name an element after its key, which must stay as it is.
MARKER = re.compile(r"(?<=<)(?!/?(?:q[a-z]+|city|days)>)[^<>\s=]+|(?<=\[)/?[A-Z_]{4,}(?=\])")


def renamed(text):
    return text and MARKER.sub(lambda found: codecs.encode(found[0], "rot13"), text)


@pytest.fixture(scope="module", params=PATHS, ids=lambda path: path.stem)
def rendered(request, tmp_path_factory):
    source = request.param.read_text(encoding="utf-8")
    if "tool_calls" not in source:
        pytest.skip("the template renders no call")
    model = SimpleNamespace(template=source, eos="</s>", markers=[], control=False)
    server = LlamaServer(tmp_path_factory.mktemp("model"), model, parses=True)
    try:
        requests = detection.PROBES | {"ask": ASK, "called": CALLED}
        replies = {name: fetch(f"{server.url}/apply-template", requests[name]) for name in requests}
    finally:
        server.stop()
    texts = {name: reply.json().get("prompt") for name, reply in replies.items()}
    if "St Ives" not in (texts["called"] or ""):
        pytest.skip("the template renders no call")
    return texts | {"source": source}


@pytest.mark.parametrize("spell", [lambda text: text, renamed], ids=["as it is", "renamed"])
def test_the_templates_own_call_is_read(rendered, spell):
    texts = {name: spell(text) for name, text in rendered.items()}
    renderings = {name: texts[name] for name in detection.PROBES}
    row = detection.detect(TABLE, renderings, texts["source"], spell("</s>"), None).dialect
    prompt, called = (texts[name].rpartition("Weather?")[2] for name in ("ask", "called"))
    start = shared_start(prompt, called)
    reply = called[start:].partition("Wet.")[0]
    last_value = reply.index("St Ives")
    stops = [
        at + len(stop)
        for stop in row.stops + row.dropped
        if (at := reply.find(stop, last_value)) >= 0
    ]
    is_closed = any(closer in reply for closer in row.think_close)
    starts_in = row.region_after(called[:start]) if is_closed else "content"
    thought = "Let me look." if "Let me look." in reply else None
    assert read(row, reply[: min(stops)], starts_in) == (thought, None, CALLS)
