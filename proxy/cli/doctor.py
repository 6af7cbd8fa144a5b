"""`chatsieve doctor`: a checklist of the engine, with a fix for each problem."""

import secrets
import time
from dataclasses import replace

import aiohttp
import click

from proxy.cli import config
from proxy.cli.launch.fit import context_finding, first_waits
from proxy.cli.launch.model import how_to_start
from proxy.cli.options import with_options
from proxy.cli.terminal import printable
from proxy.engines.client import Client
from proxy.engines.discovery import ENGINES, named_engine
from proxy.engines.link import Origin
from proxy.engines.model_info import Credentials, ModelInfo
from proxy.engines.openai import WrongSetup
from proxy.formats.detection import as_toml
from proxy.formats.table import Table
from proxy.generation.planner import Plan, Planner
from proxy.jsonio import Json, as_object, load_object, objects_in
from proxy.profile import Profile
from proxy.server.run import run, serving
from proxy.settings import Settings
from proxy.wire.chat_request import function_tool
from proxy.wire.errors import ApiError, from_engine

_TIMEOUT = 5
_ROUTERS = {"llama-server": "llama-server, in router mode", "llama-swap": "llama-swap", None: ""}
_START_SOURCES = {
    "option": "from --starts-in",
    "prompt": "from the prompt's tail",
    "table": "from the table",
}
_CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_TEST_CALL: Json = {
    "messages": [{"role": "user", "content": "Use the tool to get the weather in Paris."}],
    "tools": [function_tool("get_weather", "Gets the weather in a city.", _CITY)],
    "max_tokens": 1024,
}
_FILLER = "The river runs past the old mill and down to the sea. "  # 12 tokens
_SHORT_PROMPT, _LONG_PROMPT = 32, 256  # in sentences
_QUICK = 1  # seconds


@with_options()
@click.command()
@click.option("--model", help="The model to try, if the engine has several.")
@click.option("--api-key", envvar="CHATSIEVE_API_KEY", help="The engine's key, if it needs one.")
@click.pass_context
def doctor(
    context: click.Context, /, model: str | None, api_key: str | None, **options: object
) -> None:
    """Try the engine, and say how to fix each problem."""
    settings, table = config.load(context)
    credentials = {"Authorization": f"Bearer {api_key.strip()}"} if api_key else {}
    # A retry or a rescue would hide the faults that are looked for.
    settings = replace(settings, retries=0, rescue=False)
    context.exit(run(_examine(settings, table, model, credentials)))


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
        info = await self._planner.describe({"model": model}, self._key)
        if info.status == 401:
            return self._say("key", "missing or refused", "pass the engine's key with --api-key")
        self._say("kind", _ROUTERS[info.router] or ENGINES[info.engine].title)
        listed_sizes = info.context_sizes
        model = await self._model(info, model)
        if model is None:
            return None
        request = _TEST_CALL | {"model": model}
        info = await self._planner.describe(request, self._key)
        context_size = await ENGINES[info.engine].context_size(self._client, info, self._key)
        context_size = context_size or listed_sizes.get(model)
        self._say(*context_finding(info, context_size))
        try:
            plan = await self._planner.plan(request, info, Origin(self._key), insists=True)
        except ApiError as error:
            return self._say("request", error.message, "correct --model, or see the engine's log")
        if not self._dialect(plan.profile):
            return None
        for finding in await plan.engine.findings(plan.profile, plan.route):
            self._say(*finding)
        settings = replace(self._settings, host="127.0.0.1", port=0, admin_port=None)
        async with (
            serving(settings, self._table) as url,
            aiohttp.ClientSession(url, headers=self._key) as http,
        ):
            was_answered = await self._test_call(http, request, plan)
            # An engine without a chat API counts no tokens, and cannot be held to one.
            if was_answered and plan.engine.has_chat_api:
                await self._prompt_speed(http, model, context_size)
        return None

    def _say(self, check: str, finding: str, fix: str = "", warns: bool = False) -> None:
        word, colour = ("FAIL", "red") if fix else ("warn", "yellow") if warns else ("ok", "green")
        mark = click.style(f"{word:4}", fg=colour)
        click.echo(f"{mark}  {check:13} {printable(' '.join(finding.split()))}")
        if fix:
            self.problems += 1
            click.echo(f"      {'':13} fix: {fix}")

    async def _reachable(self) -> bool:
        fix = how_to_start(self._settings)
        try:
            await named_engine(self._settings).check_setup(self._settings, self._client)
            status = (await self._client.ask("/v1/models", self._key, None, _TIMEOUT)).status
        except WrongSetup as error:
            self._say("set-up", error.message, "correct the config file or --upstream")
            return False
        except (ApiError, TimeoutError) as error:
            self._say("reachable", str(error) or f"{self._client.address} does not answer", fix)
            return False
        fixes = {503: "wait until the model has loaded"}
        if self._settings.upstream.endswith("/v1"):
            fixes[404] = "give --upstream the server's base URL, without /v1"
        finding = self._client.address + (f" answers {status}" if status in fixes else "")
        self._say("reachable", finding, fixes.get(status, ""))
        return status not in fixes

    async def _model(self, info: ModelInfo, asked: str | None) -> str | None:
        model = asked or info.model or (info.models[0] if len(info.models) == 1 else "")
        listed = printable(", ".join(info.models)) or "none are listed"
        choices = f"name a model with --model ({listed})"
        if not model:
            self._say("model", "the engine does not have exactly one", choices)
            return None
        info = await self._planner.describe({"model": model}, self._key)
        if info.router == "llama-server" and not info.template:
            self._say("model", f"{model} did not load", choices)
        elif not self._planner.profiler.passes_filter(info):
            self._say("model", f"{info.model} fails the filter", "correct --model-id")
        else:
            self._say("model", info.model)
            return model
        return None

    def _dialect(self, profile: Profile) -> bool:
        """Whether anything will read the model's calls."""
        if profile.dialect is None and profile.engine_parses:
            self._say("dialect", f"none: {profile.why}")
            return True
        if profile.dialect is None or not profile.reads_calls:
            fix = "name a dialect with --dialect, add one, or use --prompted-tools"
            self._say("dialect", f"none that reads calls: {profile.why}", fix)
            return False
        self._say("dialect", f"{profile.dialect.name}: {profile.why}")
        if profile.is_derived:
            click.echo("\nTo keep or edit this dialect, put it in your config file:\n")
            click.echo(printable(as_toml(profile.dialect)))
        self._say("start region", f"{profile.starts_in}, {_START_SOURCES[profile.start_source]}")
        return True

    async def _test_call(self, http: aiohttp.ClientSession, request: Json, plan: Plan) -> bool:
        """Whether the engine replied, with a call or without."""
        try:
            reply = await _chat(http, request)
        except ApiError as error:
            self._say("test call", error.message, "see the engine's log")
            return False
        if plan.engine.info.router == "llama-swap" and plan.engine.can_render:
            await self._unseen_changes(plan, as_object(reply.get("usage")).get("prompt_tokens"))
        self._judge_reply(reply, plan)
        return True

    def _judge_reply(self, reply: Json, plan: Plan) -> None:
        choice = (objects_in(reply.get("choices")) or [{}])[0]
        said = as_object(choice.get("message"))
        for call in objects_in(said.get("tool_calls")):
            function = as_object(call.get("function"))
            return self._say("test call", f"{function.get('name')} {function.get('arguments')}")
        content = str(said.get("content") or "")[:80]
        finding = f"no call; finish_reason {choice.get('finish_reason')}, content {content!r}"
        fix = "look at the raw text with --admin-port; with no tool support, use --prompted-tools"
        if choice.get("finish_reason") == "length":
            fix = "the test ran out of tokens; try again, or with reasoning switched off"
        return self._say("test call", finding, plan.route.fix_for_lost_calls or fix)

    async def _prompt_speed(
        self, http: aiohttp.ClientSession, model: str, context_size: int | None
    ) -> None:
        try:
            tokens, seconds = await _time_prompt(http, model, _SHORT_PROMPT)
            # On a fast engine, a short prompt would mostly measure the cost of any request.
            has_room = tokens * _LONG_PROMPT / _SHORT_PROMPT < (context_size or 0)
            if seconds < _QUICK and has_room:
                tokens, seconds = await _time_prompt(http, model, _LONG_PROMPT)
        except ApiError as error:
            return self._say("prompt speed", f"not measured: {error.message}", warns=True)
        if not tokens:
            return self._say("prompt speed", "not measured, as the engine counts no tokens")
        waits, is_slow = first_waits(tokens / seconds, context_size)
        finding = f"{tokens / seconds:,.0f} tokens a second, so {waits}"
        return self._say("prompt speed", finding, warns=is_slow)

    async def _unseen_changes(self, plan: Plan, prompt_tokens: object) -> None:
        """llama-swap's filters apply to a real request, and not to our probes."""
        try:
            expected = await plan.engine.count_tokens(plan.route.request)
        except (ApiError, KeyError, TimeoutError):
            return self._say("filters", "could not be checked")
        if prompt_tokens == expected or plan.profile.start_source == "option":
            return self._say("filters", "none that hides where a reply begins")
        finding = "llama-swap changes the prompt unseen, so an answer may be taken for reasoning"
        fix = (
            "move chat_template_kwargs from llama-swap's setParams to the defaults of a chatsieve "
            "alias; or, if it switches thinking off for every model, pass --starts-in content"
        )
        return self._say("filters", finding, fix)


async def _chat(http: aiohttp.ClientSession, request: Json) -> Json:
    try:
        async with http.post("/v1/chat/completions", json=request) as response:
            body = await response.read()
    except TimeoutError:
        raise ApiError(504, "no reply in five minutes") from None
    if response.status != 200:
        error = from_engine(response.status, body)
        raise ApiError(error.status, f"{response.status}: {error.message}")
    return load_object(body) or {}


async def _time_prompt(
    http: aiohttp.ClientSession, model: str, sentences: int
) -> tuple[int, float]:
    """The tokens that the engine processed, and the seconds that it took."""
    text = f"{secrets.token_hex(4)} {_FILLER * sentences}"  # no cache holds a random start
    request = {"model": model, "messages": [{"role": "user", "content": text}], "max_tokens": 1}
    start = time.perf_counter()
    reply = await _chat(http, request)
    seconds = time.perf_counter() - start
    timings, usage = as_object(reply.get("timings")), as_object(reply.get("usage"))
    if timings.get("prompt_n") and timings.get("prompt_ms"):  # these leave out a wait for a slot
        return timings["prompt_n"], timings["prompt_ms"] / 1000
    cached = as_object(usage.get("prompt_tokens_details")).get("cached_tokens") or 0
    return (usage.get("prompt_tokens") or 0) - cached, seconds
