"""The [gradio] section, the check at start, `doctor`, and the way to the app."""

import asyncio
import json
import ssl

import aiohttp
import openai
import pytest
import trustme
from aiohttp import web

from tests.gradio_apps.test_replies import CALL
from tests.stand_in.test_gateway import socks5_handshake
from tests.support.launch import fake_agents
from tests.support.processes import free_port, run
from tests.support.stand_in import StandIn
from tests.support.web import chat

MODELS = """
[gradio]
temperature = false
[gradio.fixed]
"max new tokens" = 64
[gradio.models.quick]
effort = "Off"
[gradio.models.deep]
"Model size" = "large"
rules = "Be deep."
[aliases]
other = "deep"
"""
UNCLEAR = '[gradio]\nendpoint = "ask"\nmessage = "Two"\noutput = "answer"\nfixed.first = "x"'


def test_each_model_fixes_its_own_values(apps, serve, config):
    proxy = serve("blocks", *config(MODELS))
    client = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="key")
    assert [model.id for model in client.models.list()] == ["quick", "deep", "other"]
    apps.plays("Yes.")
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    fields = {"max_tokens": 99, "temperature": 1, "reasoning_effort": "high"}
    for model, message, settings in [
        ("quick", "Hi", ["Be brief.", 64, 0.7, "Off", "small"]),
        ("other", "Be brief.\n\nHi", ["Be deep.", 64, 0.7, "High", "large"]),
    ]:
        client.chat.completions.create(model=model, messages=messages, **fields)
        box, _, *values = apps.last_inputs.values()
        assert (box["text"], values) == (message, settings)
    with pytest.raises(openai.NotFoundError, match="there are quick, deep"):
        client.chat.completions.create(model="third", messages=messages)


def test_an_unclear_app_works_once_it_is_mapped(apps, serve, config):
    apps.plays("Yes.")
    assert chat(serve("unclear", *config(UNCLEAR)), tools=None).content == "Yes."
    assert apps.last_inputs == {"first": "x", "second": "What does it do?"}


@pytest.mark.parametrize(
    "app, text, words",
    [
        ("unclear", "", ["endpoint is unclear", "/ask takes first (Textbox 'One')", "/echo"]),
        ("unclear", 'gradio.endpoint = "/ask"', ["which input takes the message", "second ("]),
        ("unclear", UNCLEAR.replace("fixed.", "#"), ["first has no value", "second ("]),
        ("unclear", UNCLEAR.replace("output", "#"), ["which output", "Answer"]),
        ("stock", 'gradio.endpoint = "/ask"', ["no endpoint '/ask'", "/reply takes message"]),
        ("stock", 'gradio.history = "history"', ["gradio.history", "are: message (Textbox"]),
        ("blocks", 'gradio.system = "heat"', ["heat cannot take the system", "rules ("]),
        ("blocks", 'gradio.models.a.size = "huge"', ["models.a.size: must be one of 'small'"]),
        ("blocks", "gradio.fixed.limit = 9999", ["between 16 and 4096"]),
        ("blocks", "gradio.temperature = 0.5", ["goes under [gradio.fixed]"]),
        ("blocks", 'gradio.mesage = "box"', ["no key 'mesage'", "message"]),
        ("nothing", "", ["answers 404"]),
    ],
)
def test_a_wrong_mapping_is_refused_at_start(app, text, words, apps, config):
    result = run(
        "--engine", "gradio", "--upstream", f"{apps.url}/{app}", "--port", 0, *config(text)
    )
    (line,) = result.stderr.splitlines()
    assert (result.returncode, [each for each in words if each not in line]) == (2, []), line


def test_the_section_needs_the_engine(config):
    assert "needs --engine gradio" in run(*config("[gradio]")).stderr


def test_doctor(apps):
    apps.plays(CALL.replace("read_file", "get_weather").replace("path", "city"))
    result = run("doctor", "--engine", "gradio", "--upstream", f"{apps.url}/blocks")
    assert result.returncode == 0, result.stdout
    for words in ("a Gradio app", "/respond", "message = box", "history = chat", "get_weather"):
        assert words in result.stdout
    result = run("doctor", "--engine", "gradio", "--upstream", f"{apps.url}/unclear")
    assert (result.returncode, "/ask takes first" in result.stdout) == (1, True)


def test_launch(apps, tmp_path):
    flags = ["--engine", "gradio", "--upstream", f"{apps.url}/stock", "--context-size", 20000]
    result = run("launch", "codex", *flags, env=fake_agents(tmp_path))
    assert 'model="gradio"' in json.loads(result.stdout)["argv"]


def test_the_app_gets_the_configured_headers_and_none_of_the_clients(apps, serve, config):
    apps.plays("Yes.")
    proxy = serve("stock", *config('[upstream_headers]\nX-Token = "ours"'))
    chat(proxy, {"Authorization": "Bearer theirs", "X-Other": "theirs"})
    headers = apps.last_inputs["headers"]
    assert (headers["x-token"], "theirs" in str(headers)) == ("ours", False)


def test_an_app_behind_a_socks_proxy(apps, serve, upstream):
    ports = []

    async def pipe(reader, writer):
        while data := await reader.read(9999):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        ports.append(await socks5_handshake(reader, writer))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", ports[-1])
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    port = free_port()
    upstream.run(asyncio.start_server(tunnel, "127.0.0.1", port))
    proxy = serve("stock", "--upstream-proxy", f"socks5://me:p%40ss@127.0.0.1:{port}")
    assert ports, "the check at start went past the proxy"
    ports.clear()
    apps.plays("Yes.")
    assert chat(proxy, stream=True).content == "Yes."
    assert len(ports) >= 2  # the call, and its events


def test_a_sleeping_app_behind_https(apps, keep, start_proxy, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    host, naps = keep(StandIn(ssl_context=context)), []

    async def front(request):
        if naps:
            return web.Response(status=naps.pop(), text="<p>Starting</p>", content_type="text/html")
        return await relay_json_to(f"{apps.url}/stock", request)

    host.other = front
    naps += [503] * 9
    flags = ["--engine", "gradio", "--upstream-ca", tmp_path / "ca.pem", "--retries", 2]
    proxy = start_proxy(host.url.replace("http", "https"), *flags)
    assert "may be asleep" in proxy.log
    apps.plays("Yes.")
    reply = chat(proxy)
    assert (reply.response.status, "may be asleep" in reply.error["message"]) == (503, True)
    for statuses in ([200, 503], [502]):  # before its description is known, and after
        naps[:] = statuses
        assert chat(proxy).content == "Yes."


async def relay_json_to(url, request):
    async with (
        aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as http,
        http.request(request.method, url + request.raw_path, data=await request.read()) as reply,
    ):
        body = await reply.read()
    return web.Response(status=reply.status, body=body, content_type=reply.content_type)
