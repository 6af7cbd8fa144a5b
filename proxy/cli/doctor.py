"""`chatsieve doctor`: a checklist of the upstream, with a fix for each problem."""

from dataclasses import replace

import aiohttp
import click

from proxy.cli import config
from proxy.cli.options import with_options
from proxy.cli.terminal import printable
from proxy.engines.client import Client
from proxy.engines.survey import Backend, Credentials
from proxy.formats.table import Table
from proxy.generation.planner import Plan, Planner
from proxy.jsonio import Json, as_object, load_object, objects_in
from proxy.parsing.dialect import Dialect
from proxy.server.run import run, serving
from proxy.settings import Settings
from proxy.wire.chat_request import function_tool
from proxy.wire.errors import ApiError, from_upstream

_PATIENCE = 5
_CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_TEST_CALL: Json = {
    "messages": [{"role": "user", "content": "Use the tool to get the weather in Paris."}],
    "tools": [function_tool("get_weather", "Gets the weather in a city.", _CITY)],
    "max_tokens": 1024,
}


@with_options()
@click.command()
@click.option("--model", help="The model to try, if the upstream has several.")
@click.option("--api-key", envvar="CHATSIEVE_API_KEY", help="The upstream's key, if it needs one.")
@click.pass_context
def doctor(
    context: click.Context, /, model: str | None, api_key: str | None, **options: object
) -> None:
    """Try the upstream, and say how to fix each problem."""
    settings, table = config.load(context)
    credentials = {"Authorization": f"Bearer {api_key.strip()}"} if api_key else {}
    context.exit(run(_examine(replace(settings, retries=0), table, model, credentials)))


async def _examine(settings: Settings, table: Table, model: str | None, key: Credentials) -> int:
    client = Client(settings)
    try:
        examination = _Examination(settings, table, client, key)
        await examination.run(model)
        return 1 if examination.problems else 0
    finally:
        await client.close()


class _Examination:
    def __init__(self, settings: Settings, table: Table, client: Client, key: Credentials) -> None:
        self.problems = 0
        self._settings = settings
        self._table = table
        self._client = client
        self._key = key
        self._planner = Planner(settings, table, client)

    async def run(self, model: str | None) -> None:
        if not await self._reachable():
            return None
        backend = await self._planner.backend({"model": model}, self._key)
        if backend.status == 401:
            return self._say("key", "missing or refused", "pass the upstream's key with --api-key")
        self._kind(backend)
        model = await self._model(backend, model)
        if model is None:
            return None
        request = _TEST_CALL | {"model": model}
        backend = await self._planner.backend(request, self._key)
        plan = await self._planner.plan(request, backend, self._key, translated=False)
        row = plan.pick.row
        if row is None:
            fix = "name a row with --dialect, add one, or use --prompted-tools"
            return self._say("dialect", f"none: {plan.pick.why}", fix)
        self._say("dialect", f"{row.name}, because {plan.pick.why}")
        await self._start_region(plan)
        if plan.backend.engine == "llama-server":
            await self._llama_server_flags(plan, row)
        return await self._test_call(request)

    def _say(self, check: str, finding: str, fix: str = "") -> None:
        mark = click.style("FAIL", fg="red") if fix else click.style("ok  ", fg="green")
        click.echo(f"{mark}  {check:13} {printable(finding)}")
        if fix:
            self.problems += 1
            click.echo(f"      {'':13} fix: {fix}")

    async def _reachable(self) -> bool:
        fix = "start llama-server --skip-chat-parsing or vLLM there, or correct --upstream"
        try:
            status = (await self._client.ask("/v1/models", self._key, None, _PATIENCE)).status
        except (ApiError, TimeoutError) as error:
            self._say("reachable", str(error) or f"{self._client.address} does not answer", fix)
            return False
        fixes = {503: "wait until the model has loaded"}
        if self._settings.upstream.endswith("/v1"):
            fixes[404] = "give --upstream the server's base URL, without /v1"
        finding = self._client.address + (f" answers {status}" if status in fixes else "")
        self._say("reachable", finding, fixes.get(status, ""))
        return status not in fixes

    def _kind(self, backend: Backend) -> None:
        kinds = {
            "router": "llama-server, in router mode",
            "vllm": "vLLM",
            "unknown": "not recognised, so the model's name alone decides the dialect",
        }
        kind = backend.front or backend.engine
        self._say("kind", kinds.get(kind, kind))

    async def _model(self, backend: Backend, asked: str | None) -> str | None:
        model = asked or backend.model or (backend.models[0] if len(backend.models) == 1 else "")
        listed = printable(", ".join(backend.models)) or "none are listed"
        choices = f"name a model with --model ({listed})"
        if not model:
            self._say("model", "the upstream does not have exactly one", choices)
            return None
        backend = await self._planner.backend({"model": model}, self._key)
        if backend.front == "router" and backend.engine == "unknown":
            self._say("model", f"{model} did not load", choices)
        elif not self._planner.passes_filter(backend):
            self._say("model", f"{backend.model} fails the filter", "correct --model-id")
        else:
            self._say("model", backend.model)
            return model
        return None

    async def _start_region(self, plan: Plan) -> None:
        tail = await plan.probes.prompt_tail(plan.sent)
        recipe = self._planner.recipe(replace(plan, prompt_tail=tail, is_binding=True), "")
        assert recipe
        if self._settings.starts_in != "auto":
            source = "from --starts-in"
        else:
            source = "from the table" if tail is None else "from the prompt's tail"
        self._say("start region", f"{recipe.options.starts_in}, {source}")

    async def _llama_server_flags(self, plan: Plan, row: Dialect) -> None:
        if plan.parses_itself:
            fix = "restart llama-server with --skip-chat-parsing"
            return self._say("parsing", "still switched on upstream", fix)
        self._say("parsing", "switched off upstream")
        if not plan.has_control_markers:
            return self._say("--special", "not needed")
        try:
            printed = await plan.probes.prints_markers(row)
        except (ApiError, KeyError, TimeoutError):
            return self._say("--special", "needed, and could not be checked")
        if printed:
            return self._say("--special", "needed, and on")
        fix = "restart llama-server with --special"
        return self._say("--special", "missing, so this dialect's markers are hidden", fix)

    async def _test_call(self, request: Json) -> None:
        settings = replace(self._settings, host="127.0.0.1", port=0, admin_port=None)
        try:
            async with (
                serving(settings, self._table) as url,
                aiohttp.ClientSession(headers=self._key) as http,
                http.post(f"{url}/v1/chat/completions", json=request) as response,
            ):
                body = await response.read()
        except TimeoutError:
            return self._say("test call", "no reply in five minutes", "see the upstream's log")
        if response.status != 200:
            message = from_upstream(response.status, body).message
            return self._say("test call", f"{response.status}: {message}", "see the upstream's log")
        choice = (objects_in((load_object(body) or {}).get("choices")) or [{}])[0]
        said = as_object(choice.get("message"))
        for call in objects_in(said.get("tool_calls")):
            function = as_object(call.get("function"))
            return self._say("test call", f"{function.get('name')} {function.get('arguments')}")
        content = str(said.get("content") or "")[:80]
        finding = f"no call; finish_reason {choice.get('finish_reason')}, content {content!r}"
        fix = "look at the raw text with --admin-port; with no tool support, use --prompted-tools"
        if choice.get("finish_reason") == "length":
            fix = "the test ran out of tokens; try again, or with reasoning switched off"
        return self._say("test call", finding, fix)
