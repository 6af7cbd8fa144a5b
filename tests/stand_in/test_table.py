"""Names, detection and users' own rows."""

import ast
import json
import re

import pytest

from proxy.formats import detection
from proxy.formats.fields import FIELDS
from proxy.formats.table import Table
from tests.support.formats import markers_of, write_call
from tests.support.parse import TABLE
from tests.support.processes import ROOT
from tests.support.web import chat

NAMES = {
    "laguna": ["poolside/Laguna-XS.2", "laguna-s-2.1-Q4_K_M.gguf"],
    "glm": ["unsloth/GLM-4.7-Flash-GGUF:Q4_K_M", "glm4.6", "GLM-5.3", "glm_4_5_air"],
    "hermes": ["qwen3:8b", "Qwen3-8B", "QwQ-32B", "Hermes-3-Llama-3.1-8B", "Qwen2.5-Coder-7B"],
    "qwen-xml": ["Qwen3-Coder-Next", "qwen3.5:9b", "Qwen3.8-27B", "NVIDIA-Nemotron-3-Nano"],
    "kimi-k2": ["Kimi-K2.6", "kimi_k2_thinking"],
    "deepseek-v3": ["DeepSeek-V3-0324", "DeepSeek-R1-0528-Qwen3-8B"],
    "deepseek-v3.1": ["DeepSeek-V3.1-Terminus", "DeepSeek-V3.2-Exp"],
    "deepseek-dsml": ["DeepSeek-V3.2", "/models/deepseek-v3/DeepSeek-V4.1-Flash.gguf"],
    "harmony": ["gpt-oss:20b", "ggml-org_gpt-oss-120b-mxfp4.gguf"],
    "llama3": ["llama3.1", "Meta-Llama-3.3-70B-Instruct"],
    "pythonic": ["Llama-4-Scout-17B", "LFM2.5-8B-A1B", "Olmo-3-7B-Instruct"],
    "mistral": ["Devstral-Small-2507", "mistralai/Ministral-3-14B"],
    "gemma4": ["gemma-4-31B-it", "gemma4:e4b"],
    None: ["local", "medgemma-4b-it", "gemma-3-27b", "glm-4-9b", "Llama-2-7b", "gpt-4o", ""],
}


@pytest.mark.parametrize("name, model", [(name, m) for name in NAMES for m in NAMES[name]])
def test_names(name, model):
    assert TABLE.for_model(model) == TABLE.dialects.get(name)


@pytest.mark.parametrize("row", TABLE.dialects.values(), ids=lambda row: row.name)
def test_each_row_is_detected_from_its_own_call(row):
    function = detection.CONVERSATION[1]["tool_calls"][0]["function"]
    call = write_call(row, function["name"], json.loads(function["arguments"]))
    lead = (
        "".join(row.content_close[:1] + row.router.message_open[:1]) if row.router else "\nmodel: "
    )
    lead += row.loose_open[0] if row.has_bare_names else ""
    prompt = detection.QUESTION["content"] + lead + call + "".join(row.stops[:1]) + "\ntool: yes"
    assert (row in detection.dialects_that_fit(TABLE.dialects.values(), prompt, "")) == row.detect


def test_an_unknown_wrapper_is_not_taken_for_a_bare_call():
    call = '{"name": "probe0001", "arguments": {"word": "sieve"}}'
    assert (
        detection.dialects_that_fit(TABLE.dialects.values(), f"<new>{call}</new><|eot_id|>", "")
        == []
    )


def test_no_marker_is_spelled_in_python():
    # Those with no bracket of their own are punctuation, or words such as "call:".
    markers = {
        m for row in TABLE.dialects.values() for m in markers_of(row) if re.search(r"[<\[].", m)
    }
    for path in (ROOT / "proxy").rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text()))
        texts = [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]
        assert not [marker for marker in markers for text in texts if marker in text], path


def test_the_docs_name_every_row_and_field():
    page = (ROOT / "docs/models.md").read_text()
    fields = list(FIELDS)
    assert [name for name in [*TABLE.dialects, *fields] if f"`{name}`" not in page] == []


@pytest.mark.parametrize(
    "fields, field",
    [
        ({"extends": "nothing"}, "extends"),
        ({"extends": "hermes", "call_opn": "x"}, "call_opn"),
        ({"extends": "hermes", "call_open": ""}, "call_open"),
        ({"extends": "hermes", "call_open": [3]}, "call_open"),
        ({"extends": "hermes", "call_open": []}, "call_open"),
        ({"extends": "hermes", "special": "yes"}, "special"),
        ({"extends": "hermes", "body": "yaml"}, "body"),
        ({"extends": "hermes", "body": "tagged"}, "key_open"),
        ({"extends": "hermes", "section_open": "<s>"}, "section_close"),
        ({"call_open": "<c>"}, "body"),
    ],
)
def test_a_bad_row_names_the_row_and_the_field(fields, field):
    with pytest.raises(ValueError, match=f"dialect 'mine', field '{field}'"):
        Table({"mine": fields})


def test_rows_extend_in_any_order_but_not_in_a_circle():
    table = Table({"b": {"extends": "A"}, "a": {"extends": "hermes", "stops": "END"}})
    assert (table.named("b").stops, table.named("b").models) == (("END",), ())
    with pytest.raises(ValueError, match="extends this row in turn"):
        Table({"a": {"extends": "b"}, "b": {"extends": "a"}})


def test_own_rows_and_the_map_serve(upstream, start_proxy, config):
    flags = config(
        """
        [dialects.acme]
        extends = "hermes"
        models = "qwen3-acme"
        call_open = "(.*["
        call_close = '\\d$'
        [dialects.hermes]
        stops = "THE END"
        [models]
        "Laguna-Tuned" = "acme"
        """
    )
    proxy = start_proxy(upstream, *flags)
    upstream.says('So (.*[{"name": "read_file", "arguments": {}}\\d$THE END')
    for model in ("Qwen3-ACME-7B", "my-laguna-tuned"):
        reply = chat(proxy, model=model)
        assert (reply.content, reply.parsed_calls) == ("So", [("read_file", {})])
    assert chat(proxy, model="qwen3").content.endswith("\\d$")
