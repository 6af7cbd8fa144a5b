"""A real llama-server reads the compiler's grammars, and holds a model to them."""

import json
from random import Random

import pytest
from jsonschema import Draft202012Validator

from tests.support.llama import required
from tests.support.processes import Process, free_port, listens
from tests.support.schemas import grammar_for, random_schema, with_definitions
from tests.support.tiny_model import EOS_ID, write_talker
from tests.support.web import fetch
from tests.unit.test_schema_compiler import record

TICKET = {
    "properties": {
        "seats": {"type": "integer", "minimum": 1, "maximum": 9},
        "due": {"format": "date"},
        'naïve "key"': {"pattern": "^[é-ü😀]+$", "maxLength": 3},
    },
    "required": ["seats"],
}
GOOD = [{"due": "2024-02-29", "seats": 9}, {'naïve "key"': "é😀", "seats": 1}]
BAD = [{"seats": 10}, {"due": "2024-02-29"}, {"seats": 1, 'naïve "key"': "éééé"}]
TEXTS = [json.dumps(value, ensure_ascii=False) for value in GOOD + BAD]


@pytest.fixture(scope="module")
def complete(tmp_path_factory):
    path, port = tmp_path_factory.mktemp("talker") / "model.gguf", free_port()
    wants = write_talker(path, TEXTS, "{{ messages[0].content }}")
    url = f"http://127.0.0.1:{port}"

    def complete(grammar, text=None, **fields):
        body = {"prompt": "Go.", "grammar": grammar} | wants.get(text, {}) | fields
        reply = fetch(f"{url}/v1/completions", body)
        assert reply.status == 200, grammar
        return reply.json()["choices"][0]

    server = Process(required("llama-server"), "-m", path, "--port", port, "--threads", 1)
    try:
        server.wait_for(lambda: listens(port) and fetch(f"{url}/health").status == 200)
        yield complete
    finally:
        server.stop()


def test_only_valid_values_get_through(complete):
    grammar = grammar_for(TICKET)
    said = [text for text in TEXTS if complete(grammar, text, temperature=0)["text"] == text]
    assert said == TEXTS[: len(GOOD)]


def test_a_model_that_babbles_writes_valid_values(complete):
    eager_to_end = [[EOS_ID, 20], *([ord(char), 3] for char in '"]},')]
    finished = 0
    for seed in range(25):
        schema = with_definitions(random_schema(Random(seed), is_exact=True))
        grammar = grammar_for(schema, in_order=bool(seed % 2))
        choice = complete(grammar, seed=seed, max_tokens=200, logit_bias=eager_to_end)
        if choice["finish_reason"] == "stop":
            finished += 1
            assert Draft202012Validator(schema).is_valid(json.loads(choice["text"])), schema
    assert finished >= 15


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "minLength": 1999, "maxLength": 1999},
        {"type": "string", "format": "uri", "maxLength": 200},
        {"type": "array", "minItems": 5000, "maxItems": 6000},
        {"type": "array", "prefixItems": [{"type": "null"}] * 1000},
        {"enum": ["a" * n for n in range(300)]},
        record(120, required=False),
        record(1000),
    ],
)
def test_large_schemas_stay_within_the_limits(complete, schema):
    assert complete(grammar_for(schema, in_order=True), max_tokens=5)["text"]
