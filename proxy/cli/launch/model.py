"""Asks the engine which model the agent will use, and how large its context really is.

Agents assume the window of their vendor's models, and would shorten their history far too late.
The size that counts is that of one request: llama-server may share its context among several slots.
"""

from dataclasses import dataclass, replace

import click

from proxy.cli.terminal import printable
from proxy.engines.client import Client
from proxy.engines.discovery import ENGINES, Discovery, named_engine
from proxy.engines.model_info import Credentials, ModelInfo
from proxy.engines.openai import WrongSetup
from proxy.settings import Settings
from proxy.wire.errors import ApiError

_TIMEOUT = 10
_LLAMA_SERVERS = ("llama-server", "ik-llama")


@dataclass(frozen=True)
class Model:
    name: str  # as requests must give it
    context_size: int | None
    sees_images: bool | None  # None if the engine does not say
    how_to_enlarge: str  # a fix for too small a context, with {size} for the size that is needed


async def find_model(settings: Settings, asked: str | None, key: str) -> Model:
    """Raises ClickException, with one line that holds the fix."""
    credentials = {"Authorization": f"Bearer {key}"} if key else {}
    client = Client(replace(settings, retries=0))
    try:
        await _check_reachable(client, settings, credentials)
        discovery = Discovery(settings, client)
        front = await discovery.in_front(credentials, insists=True)
        _check_key(front.status)
        alias = settings.aliases.get(asked or "")
        name = _choose(front, alias.model if alias else asked)
        # A router loads the model now, which can take minutes.
        info = await discovery.describe(name, credentials, front, insists=True)
        size = await ENGINES[info.engine].context_size(client, info, credentials)
    finally:
        await client.close()
    _check_key(info.status)
    if info.router and not _has_loaded(info):
        if name not in front.models:
            raise _no_such_model(front, name)
        raise click.ClickException(printable(f"{name} did not load; the router's log says why"))
    size = size or front.context_sizes.get(name)
    # Where an engine is silent, the proxy passes images on, but no agent should be invited to.
    sees_images = info.sees_images if info.engine in _LLAMA_SERVERS else None
    return Model(asked if asked and alias else name, size, sees_images, how_to_enlarge(info))


async def _check_reachable(client: Client, settings: Settings, credentials: Credentials) -> None:
    try:
        await named_engine(settings).check_setup(settings, client)
        status = (await client.ask("/v1/models", credentials, None, _TIMEOUT)).status
    except WrongSetup as error:
        raise click.ClickException(printable(error.message)) from None
    except (ApiError, TimeoutError):
        fix = how_to_start(settings)
        raise click.ClickException(f"no engine answers at {client.address}; {fix}") from None
    _check_key(status)
    if status == 503:
        raise click.ClickException("the engine is still loading its model; try again when it has")
    if status == 404 and settings.upstream.endswith("/v1"):
        raise click.ClickException("the engine answers 404; give --upstream without the /v1")


def _check_key(status: int) -> None:
    if status in (401, 403):
        fix = "set CHATSIEVE_API_KEY to the engine's key, or give it with --api-key"
        raise click.ClickException(f"the engine's key is missing or was refused; {fix}")


def _has_loaded(info: ModelInfo) -> bool:
    if info.router == "llama-server":  # it answers some questions itself, whatever the model
        return info.engine == "llama-server"
    return info.status == 200 and not info.is_guess


def _choose(front: ModelInfo, asked: str | None) -> str:
    if not asked:
        if len(front.models) == 1:
            return front.models[0]
        raise click.ClickException(f"choose a model with --model; {_choices(front)}")
    # llama-server takes any name, and a router may know a model by names that it does not list.
    takes_other_names = front.router or front.engine in _LLAMA_SERVERS or not front.models
    if asked not in front.models and not takes_other_names:
        raise _no_such_model(front, asked)
    return asked


def _no_such_model(front: ModelInfo, name: str) -> click.ClickException:
    return click.ClickException(
        f"there is no model {name!r}, so correct --model; {_choices(front)}"
    )


def _choices(front: ModelInfo) -> str:
    return printable(f"the upstream lists {', '.join(front.models) or 'none'}")


def how_to_start(settings: Settings) -> str:
    """The fix for an engine that does not answer."""
    if settings.upstream != Settings.upstream or settings.upstream_socket:
        return "start it there, or give its address with --upstream"
    command = "llama-server -m MODEL.gguf -c 65536 --port 8081"
    return f"start one with `{command}`, or name another with --upstream URL"


def how_to_enlarge(info: ModelInfo) -> str:
    fixes = {
        "llama-server": "start llama-server with -c {size} or more (times N, with --parallel N)",
        "ik-llama": "start ik_llama.cpp with -c {size} or more (times N, with --parallel N)",
        "ollama": "restart Ollama with OLLAMA_CONTEXT_LENGTH={size}, or raise the model's num_ctx",
        "vllm": "start vLLM with --max-model-len {size} or more",
    }
    return fixes.get(info.engine, "give the model a context of {size} or more")
