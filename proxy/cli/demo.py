"""`chatsieve demo`: the real proxy, in front of an engine that replays one canned reply."""

import asyncio
import json
import logging
import re
import shlex
import shutil
import textwrap
from dataclasses import replace
from itertools import zip_longest

import aiohttp
import click
from aiohttp import web

from proxy.cli import config
from proxy.cli.options import with_options
from proxy.formats.table import Table
from proxy.jsonio import Json, load_object
from proxy.parsing.dialect import Dialect
from proxy.server.run import listening, run, serving, stop_signal
from proxy.settings import Settings
from proxy.wire import sse
from proxy.wire.chat_request import function_tool

_MODEL = "laguna-canned-demo"
_PARAMETERS = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "limit": {"type": "integer"}},
}
_REQUEST = {
    "model": _MODEL,
    "messages": [{"role": "user", "content": "What does app.py do?"}],
    "tools": [function_tool("read_file", "Reads a file.", _PARAMETERS)],
}
_TOKEN_GAP = 0.02


@with_options("config", "host", "port", "admin_port", "api", "stream_arguments", "verbose")
@click.command()
@click.option("--once", is_flag=True, help="Use free ports, and exit after showing the result.")
@click.pass_context
def demo(context: click.Context, /, once: bool, **options: object) -> None:
    """Show the proxy at work on a canned reply. Needs no model."""
    given, _ = config.load(context)
    settings = Settings(
        api=given.api, stream_arguments=given.stream_arguments, verbose=given.verbose
    )
    if once:
        settings = replace(settings, port=0)
    else:
        settings = replace(settings, host=given.host, port=given.port, admin_port=given.admin_port)
    run(_demo(settings, once))


async def _demo(settings: Settings, once: bool) -> None:
    table, stop = Table(), stop_signal()
    raw = _canned_reply(table.named("laguna"))
    async with (
        listening(_canned_engine(raw), "127.0.0.1", 0) as upstream,
        serving(replace(settings, upstream=upstream), table) as url,
        aiohttp.ClientSession() as http,
    ):
        endpoint = f"{url}/v1/chat/completions"
        async with http.post(endpoint, json=_REQUEST) as response:
            choice = (await response.json())["choices"][0]
        click.echo("No model is running: the engine replays one canned Laguna reply.\n")
        _side_by_side(raw, json.dumps(choice, indent=2))
        body = shlex.quote(json.dumps(_REQUEST | {"stream": True}))
        click.echo(f"\nTo see it streamed{' from `chatsieve demo`' if once else ''}:\n")
        click.echo(f"curl -N {endpoint} -H 'Content-Type: application/json' -d {body}")
        if not once:
            if settings.admin_port:
                click.echo(f"\nThe inspector is at http://127.0.0.1:{settings.admin_port}")
            click.echo(f"\nServing on {url}. Press Ctrl-C to stop.")
            logging.getLogger("chatsieve").setLevel("DEBUG" if settings.verbose else "INFO")
            await stop.wait()


def _canned_reply(dialect: Dialect) -> str:
    tags = {
        field: spellings[0] for field, spellings in vars(dialect.formats[0]).items() if spellings
    }
    pairs = "".join(
        "{key_open}{}{key_close}\n{value_open}{}{value_close}\n".format(key, value, **tags)
        for key, value in (("path", "app.py"), ("limit", 40))
    )
    return (
        f"I have to read the file before I can say.\n{dialect.think_close[0]}\n"
        f"Let me look at it.\n{dialect.call_open[0]}read_file\n{pairs}{dialect.call_close[0]}"
    )


def _canned_engine(raw: str) -> web.Application:
    def reply(kind: str, finish: str | None, **part: Json) -> Json:
        choice = {"index": 0, **part, "finish_reason": finish}
        return {
            "id": "chatcmpl-demo",
            "object": kind,
            "created": 0,
            "model": _MODEL,
            "choices": [choice],
        }

    async def chat(request: web.Request) -> web.StreamResponse:
        if not (load_object(await request.read()) or {}).get("stream"):
            message = {"role": "assistant", "content": raw}
            return web.json_response(reply("chat.completion", "stop", message=message))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        tokens = [{"content": token} for token in re.findall(r"\s*\w+|\W", raw)]
        for delta in ({"role": "assistant"}, *tokens, {}):
            chunk = reply("chat.completion.chunk", None if delta else "stop", delta=delta)
            await response.write(sse.data_event(chunk))
            await asyncio.sleep(_TOKEN_GAP)
        await response.write_eof(b"data: [DONE]\n\n")
        return response

    async def models(request: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [{"id": _MODEL, "object": "model"}]})

    app = web.Application(client_max_size=0)
    app.router.add_post("/v1/chat/completions", chat)
    app.router.add_get("/v1/models", models)
    return app


def _side_by_side(raw: str, parsed: str) -> None:
    left = ["What the model wrote", "", *raw.split("\n")]
    width = max(map(len, left))
    room = max(shutil.get_terminal_size((120, 24)).columns - width - 3, 36)
    right = ["What the client gets", ""] + [
        piece
        for line in parsed.split("\n")
        for piece in textwrap.wrap(line, room, subsequent_indent=" " * 12, break_long_words=False)
    ]
    for first, second in zip_longest(left, right, fillvalue=""):
        click.echo(f"{first:{width}} | {second}".rstrip())
