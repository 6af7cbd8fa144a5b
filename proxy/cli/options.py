"""The options. Each is a flag, a CHATSIEVE_* variable and a key of the config file."""

import importlib.util
import math
import re
import ssl
from collections.abc import Callable
from typing import Any, TypeVar

import click
from yarl import URL

from proxy.engines.discovery import ENGINES
from proxy.settings import Settings

Command = TypeVar("Command", bound=click.Command)


class _Checked(click.ParamType[Any]):
    def __init__(self, name: str, check: Callable[[str], Any]) -> None:
        self.name = name
        self._check = check

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._check(str(value))
        except (ValueError, OSError) as error:
            self.fail(str(error), param, ctx)


class _Repeatable(click.Option):
    def value_from_envvar(self, ctx: click.Context) -> Any:
        value = self.resolve_envvar_value(ctx)
        return re.findall(r"[^,\s]+", value) if value else None


def _upstream(text: str) -> str:
    url = URL(text.strip())
    if url.scheme not in ("http", "https") or not url.host or url.query or url.fragment:
        raise ValueError("must be a base URL such as http://127.0.0.1:8081")
    if url.user or url.password:
        raise ValueError("must hold no credentials; give them under [upstream_headers]")
    return str(url).rstrip("/")


def _proxy(text: str) -> str:
    url = URL(text.strip())
    if url.scheme not in ("socks5", "http") or not url.host or not url.explicit_port:
        raise ValueError(
            "must be a URL such as socks5://HOST:PORT or http://USER:PASSWORD@HOST:PORT"
        )
    if not importlib.util.find_spec("aiohttp_socks"):
        raise ValueError("needs the socks extra: pip install '.[socks]' in the checkout")
    return text.strip()


def _certificates(path: str) -> str:
    ssl.create_default_context(cafile=path)
    return path


def _seconds(text: str) -> float:
    if not 0 <= (value := float(text)) < math.inf:
        raise ValueError("must be a number of seconds, 0 or more")
    return value


def _interval(text: str) -> float:
    if not (value := _seconds(text)):
        raise ValueError("must be more than 0")
    return value


def _choice(*words: str) -> click.Choice[str]:
    return click.Choice(words, case_sensitive=False)


def _option(name: str, meaning: str, **details: Any) -> click.Option:
    kind = _Repeatable if details.get("multiple") else click.Option
    default = getattr(Settings, name, None)
    flag = "--" + name.replace("_", "-")
    if details.get("is_flag"):
        flag += f"/--no-{flag[2:]}"  # so that a flag can overrule a variable or the file
    elif default:
        meaning += f"  [default: {default}]"
    return kind([flag, name], envvar=f"CHATSIEVE_{name.upper()}", help=meaning, **details)


_PORT = click.IntRange(0, 65535)
_SECONDS = _Checked("seconds", _seconds)

OPTIONS = {
    str(option.name): option
    for option in (
        _option("config", "A TOML file of options.", metavar="FILE"),
        _option("host", "The address to listen on."),
        _option("port", "The port to listen on.", type=_PORT, metavar="N"),
        _option("upstream", "The engine's base URL.", type=_Checked("url", _upstream)),
        _option("engine", "What the engine is.", type=_choice("auto", *ENGINES)),
        _option(
            "model_id", "Rewrite only models whose name holds this; repeatable.", multiple=True
        ),
        _option("dialect", "The dialect to parse with.", metavar="NAME"),
        _option("starts_in", "Where a reply begins.", type=_choice("auto", "think", "content")),
        _option("content_first", "Short for --starts-in content.", is_flag=True),
        _option("stream_arguments", "Send a call's arguments as they are written.", is_flag=True),
        _option(
            "reasoning_field",
            "The field that carries reasoning.",
            type=_choice("reasoning_content", "reasoning", "both"),
        ),
        _option(
            "route", "How llama-server is asked for raw text.", type=_choice("auto", "chat", "raw")
        ),
        _option(
            "constrain",
            "What a grammar holds. shape: every call's name, keys and types, and a strict tool's "
            "limits on values too. The others hold the whole schema: of all calls, of those to "
            "strict tools and forced ones, or only of forced ones.",
            type=_choice("shape", "always", "strict", "forced"),
        ),
        _option(
            "rescue",
            "Go on with a turn that ends with no answer, and end reasoning that loops.  "
            "[default: on]",
            is_flag=True,
        ),
        _option(
            "restore_reasoning",
            "Put back the reasoning that a client drops from its history.  [default: on]",
            is_flag=True,
        ),
        _option(
            "show_schema", "Show the model its JSON answer's schema.  [default: on]", is_flag=True
        ),
        _option(
            "preload",
            "Have the next prompt processed during a pause.  [default: on]",
            is_flag=True,
        ),
        _option(
            "save_prompts",
            "Keep this many prompts for each model in llama-server's --slot-save-path.",
            type=click.IntRange(0, 1000),
            metavar="N",
        ),
        _option(
            "append_only",
            "Never rewrite a prompt: keep all reasoning, and describe a tool where it is loaded.",
            is_flag=True,
        ),
        _option(
            "prompted_tools",
            "Describe tools in the prompt for models whose name holds this; repeatable.",
            multiple=True,
        ),
        _option(
            "api",
            "Also answer this API; repeatable.",
            type=_choice("messages", "responses"),
            multiple=True,
        ),
        _option(
            "admin_port", "A loopback port for the inspector and metrics.", type=_PORT, metavar="N"
        ),
        _option("verbose", "Log region changes and why a dialect was chosen.", is_flag=True),
        _option(
            "retries",
            "Further tries when the engine refuses or is loading.",
            type=click.IntRange(0),
            metavar="N",
        ),
        _option(
            "keep_alive", "The longest silence in a stream.", type=_Checked("seconds", _interval)
        ),
        _option("stall_timeout", "Give up on a stream that stalls; 0 never does.", type=_SECONDS),
        _option("shutdown_timeout", "How long replies may run after SIGTERM.", type=_SECONDS),
        _option("reuse_port", "Let several processes share the port.", is_flag=True),
        _option("cors_origin", "An origin that browsers may call from; repeatable.", multiple=True),
        _option("upstream_ca", "The CA of an HTTPS engine.", type=_Checked("file", _certificates)),
        _option("upstream_socket", "Reach the engine through this Unix socket.", metavar="PATH"),
        _option("upstream_proxy", "Reach it through this proxy.", type=_Checked("url", _proxy)),
    )
}


def with_options(*names: str) -> Callable[[Command], Command]:
    """Gives a command these options, or with no names, all. `config.load` reads their values."""

    def decorate(command: Command) -> Command:
        command.params += [OPTIONS[name] for name in names or OPTIONS]
        return command

    return decorate
