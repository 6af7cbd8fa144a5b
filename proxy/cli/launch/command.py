"""The `launch` command: find the model, start the proxy, and run the agent against it.

Whatever can be known to fail is checked before the agent takes over the screen, and is told in one
line, with its fix.
"""

import logging
import os
import shlex
import shutil
from dataclasses import replace

import click
from click.core import ParameterSource
from yarl import URL

from proxy.cli import config
from proxy.cli.launch.agents import AGENTS, KEY_VARIABLE, Agent, Target
from proxy.cli.launch.log import logging_to_file
from proxy.cli.launch.model import Model, find_model
from proxy.cli.launch.process import run_agent
from proxy.cli.options import OPTIONS, with_options
from proxy.formats.table import Table
from proxy.server.run import run, serving
from proxy.settings import Settings

log = logging.getLogger("chatsieve")

_LOOPBACK = "127.0.0.1"


# These two exit as a shell would.
class _CannotRun(click.ClickException):
    exit_code = 126


class _NotFound(click.ClickException):
    exit_code = 127


@with_options()
@click.command()
@click.argument("name", type=click.Choice(list(AGENTS), case_sensitive=False))
@click.argument("arguments", nargs=-1, metavar="[-- AGENT ARGUMENTS]")
@click.option("--model", help="The model to use, if the upstream has several.")
@click.option("--api-key", envvar=KEY_VARIABLE, help="The upstream's key, if it needs one.")
@click.option(
    "--context-size",
    type=click.IntRange(1),
    metavar="N",
    help="The context size in tokens, in place of what the upstream reports.",
)
@click.option(
    "--print", "prints", is_flag=True, help="Only show the settings for a lasting set-up."
)
@click.pass_context
def launch(
    context: click.Context,
    /,
    name: str,
    arguments: tuple[str, ...],
    model: str | None,
    api_key: str | None,
    context_size: int | None,
    prints: bool,
    **options: object,
) -> None:
    """Run a coding agent on the upstream's model.

    The proxy listens on a free loopback port for as long as the agent runs. The agent is set up
    through its flags and variables, so none of your files is changed.
    """
    settings, table = config.load(context)
    agent, key = AGENTS[name], (api_key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise click.UsageError("the upstream's key must be one line of ASCII text")
    program = name if prints else _find_program(name, agent)
    found = run(find_model(settings, model, key))
    found = replace(found, context_size=context_size or found.context_size)
    _check_context(agent, found)
    target = Target("", found.name, found.context_size, needs_key=bool(key))
    if prints:
        _print_setup(context, settings, agent, target)
        return
    # A config file's port is that of a lasting proxy, which may be running.
    port = settings.port if "port" in _flags(context) else 0
    apis = (*settings.api, *agent.apis)
    settings = replace(settings, host=_LOOPBACK, port=port, api=apis, shutdown_timeout=0)
    with logging_to_file(settings.verbose) as log_file:
        status = run(_serve_agent(settings, table, agent, target, [program, *arguments], key))
        log_file.is_wanted |= 0 < status < 128  # from 128 up, it was told to stop
    context.exit(status)


def _find_program(name: str, agent: Agent) -> str:
    if program := shutil.which(name):
        return program
    fix = f"install {agent.title} with: npm install -g {agent.package}"
    raise _NotFound(f"{name} is not on PATH; {fix}")


def _check_context(agent: Agent, model: Model) -> None:
    if model.context_size is None:
        warning = f"the upstream does not tell its context size, so {agent.title} may overflow it"
        click.echo(f"chatsieve: {warning}; give the size with --context-size", err=True)
    elif model.context_size < agent.smallest_context:
        fix = model.how_to_enlarge.format(size=agent.smallest_context)
        raise click.ClickException(
            f"{agent.title} needs a context of at least {agent.smallest_context} tokens, and the"
            f" model has {model.context_size}; {fix}"
        )


async def _serve_agent(
    settings: Settings, table: Table, agent: Agent, target: Target, argv: list[str], key: str
) -> int:
    program, *arguments = argv
    async with serving(settings, table) as url:
        log.info("listening on %s for %s, with the model %a", url, agent.title, target.model)
        target = replace(target, url=url)
        environment = agent.environment(target, _inherited_variables(key))
        try:
            status = await run_agent([program, *agent.arguments(target), *arguments], environment)
        except OSError as error:
            problem = f"cannot run {program}: {error.strerror}; install {agent.title} again"
            raise _CannotRun(problem) from None
        log.info("%s ended with status %d", agent.title, status)
        return status


def _inherited_variables(key: str) -> dict[str, str]:
    # An agent that is set to use a web proxy would send it the requests for loopback too.
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if direct != "*":
        direct = f"{direct},{_LOOPBACK}" if direct else _LOOPBACK
    variables = {**os.environ, "no_proxy": direct, "NO_PROXY": direct}
    return variables | {KEY_VARIABLE: key} if key else variables


def _print_setup(context: click.Context, settings: Settings, agent: Agent, target: Target) -> None:
    upstream = URL(settings.upstream)
    # llama-server's default port is chatsieve's too.
    is_taken = upstream.host in (_LOOPBACK, "localhost") and upstream.port == settings.port
    port = (settings.port or Settings.port) + is_taken
    flags = {"upstream": settings.upstream} | _flags(context)
    flags |= {"port": port, "api": tuple(dict.fromkeys((*settings.api, *agent.apis)))}
    words = [word for name, value in flags.items() for word in _spelled(name, value)]
    host = _LOOPBACK if settings.host in ("0.0.0.0", "::") else settings.host
    url = str(URL.build(scheme="http", host=host, port=port))
    place, text = agent.config_file(replace(target, url=url))
    click.echo(f"# Keep this running:\n{shlex.join(['chatsieve', *words])}\n")
    if target.needs_key:
        click.echo(f"# Set {KEY_VARIABLE} to the upstream's key wherever {agent.title} runs.\n")
    click.echo(f"# Put this in {place}:\n{text}")


def _flags(context: click.Context) -> dict[str, object]:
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
