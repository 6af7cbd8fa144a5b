"""The SDKs' `.parse()` with a trained model: make test-trained TRAINED_MODEL=model.gguf

The schema goes only where each SDK puts it, so the model learns the keys from the grammar alone.
"""

import os
from typing import Literal

import anthropic
import openai
import pydantic
import pytest

from tests.support.model_file import SERVER_FLAGS, serve
from tests.support.processes import Proxy

pytestmark = pytest.mark.trained


class Address(pydantic.BaseModel):
    city: str
    country: Literal["France", "Norway", "Peru"]


class Person(pydantic.BaseModel):
    name: str
    age: int = pydantic.Field(ge=0, le=120)
    address: Address


TEXT = "Extract the person as JSON: Ingrid Dahl is 34 years old and lives in Bergen, Norway."
MESSAGES = [{"role": "user", "content": TEXT}]
INGRID = Person(name="Ingrid Dahl", age=34, address=Address(city="Bergen", country="Norway"))
COMMON = {"model": "local", "extra_body": {"temperature": 0}}


@pytest.fixture(scope="module", params=SERVER_FLAGS.values(), ids=SERVER_FLAGS)
def proxy(request):
    if not (path := os.environ.get("TRAINED_MODEL")):
        pytest.fail("set TRAINED_MODEL to the GGUF file of a model that is trained to call tools")
    server = serve(path, "--ctx-size", 4096, *request.param)
    try:
        started = Proxy(server.url, "--api", "messages", "--api", "responses")
        yield started
        started.stop()
    finally:
        server.stop()


@pytest.fixture
def client(proxy):
    return openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="none")


def test_openai_chat(client):
    reply = client.chat.completions.parse(
        messages=MESSAGES, response_format=Person, max_tokens=200, **COMMON
    )
    assert reply.choices[0].message.parsed == INGRID


def test_openai_responses(client):
    reply = client.responses.parse(input=TEXT, text_format=Person, max_output_tokens=200, **COMMON)
    assert reply.output_parsed == INGRID


def test_anthropic(proxy):
    client = anthropic.Anthropic(base_url=proxy.url, api_key="none")
    reply = client.messages.parse(messages=MESSAGES, output_format=Person, max_tokens=200, **COMMON)
    assert reply.parsed_output == INGRID


def test_a_call_that_the_model_chose(client):
    tool = openai.pydantic_function_tool(Person, name="save_person", description="Saves a person.")
    order = [{"role": "user", "content": "Save Ingrid Dahl, 34, of Bergen in Norway."}]
    reply = client.chat.completions.parse(messages=order, tools=[tool], max_tokens=200, **COMMON)
    (call,) = reply.choices[0].message.tool_calls
    assert call.function.parsed_arguments == INGRID
