"""`launch --print`: the proxy's command and the agent's config files, for a lasting set-up."""

import shlex
import subprocess
import sys
from dataclasses import replace

import click
from click.core import ParameterSource
from yarl import URL

from proxy.cli.launch.agents.agent import KEY_PLACEHOLDER, KEY_VARIABLE, Agent, Invocation, Target
from proxy.cli.options import OPTIONS
from proxy.settings import Settings

LOOPBACK = "127.0.0.1"


def print_setup(
    context: click.Context, settings: Settings, agent: Agent, target: Target, user: Invocation
) -> None:
    upstream = URL(settings.upstream)
    # llama-server's default port is chatsieve's too.
    is_taken = upstream.host in (LOOPBACK, "localhost") and upstream.port == settings.port
    port = (settings.port or Settings.port) + is_taken
    flags = {"upstream": settings.upstream} | given_flags(context)
    flags |= {"port": port, "api": tuple(dict.fromkeys((*settings.api, *agent.apis)))}
    words = [word for name, value in flags.items() for word in _spelled(name, value)]
    host = LOOPBACK if settings.host in ("0.0.0.0", "::") else settings.host
    url = str(URL.build(scheme="http", host=host, port=port))
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    click.echo(f"# Keep this running:\n{join(['chatsieve', *words])}\n")
    files = agent.lasting(replace(target, url=url), user)
    if any(KEY_PLACEHOLDER in text for text in files.values()):
        click.echo(f"# Write the engine's key in place of {KEY_PLACEHOLDER}.\n")
    elif target.key:
        click.echo(f"# Set {KEY_VARIABLE} to the engine's key wherever {agent.title} runs.\n")
    if unwanted := sorted(filter(agent.could_redirect, user.variables)):
        click.echo(f"# Unset these, which may lead to a cloud: {' '.join(unwanted)}\n")
    click.echo("\n\n".join(f"# Put this in {place}:\n{text}" for place, text in files.items()))


def given_flags(context: click.Context) -> dict[str, object]:
    """The proxy's options that are on this command line, before the word `launch` or after it."""
    return {
        name: value
        for each in (context.find_root(), context)
        for name, value in each.params.items()
        if name in OPTIONS and each.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }


def _spelled(name: str, value: object) -> list[str]:
    option = OPTIONS[name]
    if option.is_flag:
        return option.opts if value else option.secondary_opts
    values = value if isinstance(value, tuple) else (value,)
    return [word for each in values for word in (option.opts[0], str(each))]
