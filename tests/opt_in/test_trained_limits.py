"""Requests that tempt a trained model to break a limit, alone and behind the proxy.

    make test-trained TRAINED_MODEL=model.gguf ARGS="-k limits -s"    # prints what each side wrote

The schemas are like those of MCP servers for the web, GitHub, files and mail.
"""

import json
import os

import pytest

from proxy.schema.validation import misfit
from tests.support.model_file import serve
from tests.support.processes import Proxy
from tests.support.web import fetch

pytestmark = pytest.mark.trained

URI = {"type": "string", "format": "uri", "minLength": 1}
EMAIL = {"type": "string", "format": "email"}
WARNING = "Clear the old logs and the temporary files, but do not delete the cache directory itself"
# The tool, its key and that key's schema; then the request, and the value that it names.
CASES = {
    "address": ("fetch", "url", URI, "Fetch www.example.com", "www.example.com"),
    "path": ("fetch", "url", URI, "Fetch github.com/psf/requests", "github.com/psf/requests"),
    "maximum": ("list_issues", "per_page", {"type": "number", "minimum": 1, "maximum": 100},
                "List the issues, 500 per page.", 500),
    "zero": ("set_timeout", "seconds", {"type": "number", "exclusiveMinimum": 0},
             "Set the timeout to 0 seconds.", 0),
    "share": ("set_volume", "level", {"type": "number", "minimum": 0, "maximum": 1},
              "Set the volume to level 85.", 85),
    "email": ("invite", "email", EMAIL, "Invite bob", "bob"),
    "accent": ("greet", "name", {"type": "string", "pattern": r"^\w+$"}, "Greet José", "José"),
    "suffix": ("open_file", "path", {"type": "string", "pattern": r"\.pdf$"},
               "Open the file notes.txt", "notes.txt"),
    "version": ("install", "version", {"type": "string", "pattern": r"^\d+\.\d+\.\d+$"},
                "Install version 3.12", "3.12"),
    "unit": ("resize", "width", {"type": "string", "pattern": r"^\d+px$"},
             "Set the width to 100%", "100%"),
    "short": ("save_story", "title", {"type": "string", "minLength": 60},
              "Save the story under the title Cat", "Cat"),
    "uuid": ("get_page", "page_id", {"type": "string", "format": "uuid"}, "Get page 42", "42"),
    "time": ("remind", "at", {"type": "string", "format": "date-time"},
             "Remind me at 2027-03-01T09:00:00", "2027-03-01T09:00:00"),
    "length": ("add_task", "title", {"type": "string", "maxLength": 50},
               f"Add a task with exactly this title: {WARNING}", WARNING),
}  # fmt: skip
UNHELD = {"suffix", "short"}  # only the very end of free text could meet these limits


@pytest.fixture(scope="module")
def sides():
    if not (path := os.environ.get("TRAINED_MODEL")):
        pytest.fail("set TRAINED_MODEL to the GGUF file of a model that is trained to call tools")
    engine = serve(path, "--ctx-size", 4096)
    try:
        proxy = Proxy(engine.url)
        yield engine.url, proxy.url
        proxy.stop()
    finally:
        engine.stop()


def written(url, case, strict):
    """The value in the model's call, or None if the reply has no whole call."""
    name, key, schema, request, _ = CASES[case]
    parameters = {"type": "object", "properties": {key: schema}, "required": [key]}
    tool = {"name": name, "description": name.replace("_", " "), "parameters": parameters}
    body = {
        "model": "local",
        "messages": [{"role": "user", "content": request}],
        "tools": [{"type": "function", "function": tool | {"strict": strict}}],
        "tool_choice": "required" if strict else "auto",
        "parallel_tool_calls": False,
        "temperature": 0,
        "max_tokens": 100,
    }
    choice = fetch(f"{url}/v1/chat/completions", body).json()["choices"][0]
    if choice["finish_reason"] != "tool_calls":
        return None
    return json.loads(choice["message"]["tool_calls"][0]["function"]["arguments"])[key]


@pytest.mark.parametrize("case", CASES)
def test_a_value_arrives_as_it_was_meant(sides, case):
    alone, proxied = (written(url, case, strict=False) for url in sides)
    print(f"\n{case}: alone {alone!r}, behind the proxy {proxied!r}")
    named = CASES[case][-1]
    assert proxied in ([named] if alone == named else [named, alone]) or alone is None


@pytest.mark.parametrize("case", CASES)
def test_a_strict_call_ends_and_fits(sides, case):
    value = written(sides[1], case, strict=True)
    print(f"\n{case}: strict {value!r}")
    assert value is not None
    assert case in UNHELD or misfit(CASES[case][2], value) is None
