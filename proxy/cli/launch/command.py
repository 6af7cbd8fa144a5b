"""The `launch` command: find the model, start the proxy, and run the agent against it.

Whatever can be known to fail is checked before the agent takes over the screen, and is told in one
line, with its fix.
"""

import logging
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import click

from proxy.cli import config
from proxy.cli.launch.agents import AGENTS
from proxy.cli.launch.agents.agent import KEY_VARIABLE, Agent, Invocation, Target
from proxy.cli.launch.lasting import LOOPBACK, given_flags, print_setup
from proxy.cli.launch.log import logging_to_file
from proxy.cli.launch.model import Model, find_model
from proxy.cli.launch.process import run_agent
from proxy.cli.options import with_options
from proxy.formats.table import Table
from proxy.server.run import run, serving
from proxy.settings import Settings

log = logging.getLogger("chatsieve")


# These two exit as a shell would.
class _CannotRun(click.ClickException):
    exit_code = 126


class _NotFound(click.ClickException):
    exit_code = 127


class _Launch(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        name = next((word for word in args if word.lower() in AGENTS), "AGENT")
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            example = f"chatsieve launch {name} -- {error.option_name} ..."
            fix = f"The agent's own arguments go after `--`, as in: {example}"
            raise click.UsageError(f"{error.format_message()} {fix}") from None


@with_options()
@click.command(cls=_Launch)
@click.argument(
    "name", type=click.Choice(list(AGENTS), case_sensitive=False), required=False, metavar="[AGENT]"
)
@click.argument("arguments", nargs=-1, metavar="[-- AGENT ARGUMENTS]")
@click.option("--model", help="The model to use, if the engine has several.")
@click.option("--api-key", envvar=KEY_VARIABLE, help="The engine's key, if it needs one.")
@click.option(
    "--context-size",
    type=click.IntRange(1),
    metavar="N",
    help="The context size in tokens, in place of what the engine reports.",
)
@click.option(
    "--vision/--no-vision",
    default=None,
    help="Whether the model sees images, in place of what the engine reports.",
)
@click.option(
    "--print", "prints", is_flag=True, help="Only show the settings for a lasting set-up."
)
@click.pass_context
def launch(
    context: click.Context,
    /,
    name: str | None,
    arguments: tuple[str, ...],
    model: str | None,
    api_key: str | None,
    context_size: int | None,
    vision: bool | None,
    prints: bool,
    **options: object,
) -> None:
    """Run a coding agent on the engine's model. With no AGENT, list them.

    The proxy listens on a free loopback port for as long as the agent runs. The agent is set up
    for that run only, so none of your files is changed.
    """
    if name is None:
        _list_agents()
        return
    settings, table = config.load(context)
    agent, key = AGENTS[name], (api_key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise click.UsageError("the engine's key must be one line of ASCII text")
    program = name if prints else _find_program(name, agent)
    found = run(find_model(settings, model, key))
    found = replace(found, context_size=context_size or found.context_size)
    _check_context(agent, found)
    sees_images = found.sees_images if vision is None else vision
    target = Target("", found.name, found.context_size, sees_images, key)
    if prints:
        print_setup(context, settings, agent, target, Invocation(arguments, os.environ))
        return
    # A config file's port is that of a lasting proxy, which may be running.
    port = settings.port if "port" in given_flags(context) else 0
    apis = (*settings.api, *agent.apis)
    settings = replace(settings, host=LOOPBACK, port=port, api=apis, shutdown_timeout=0)
    user = Invocation(arguments, _inherited_variables(agent, key))
    with logging_to_file(settings.verbose) as log_file:
        status = run(_serve_agent(settings, table, agent, target, program, user))
        log_file.is_wanted |= 0 < status < 128  # from 128 up, it was told to stop
    context.exit(status)


def _list_agents() -> None:
    line = "{:10}{:14}{:>13}{:>18}  {}".format
    click.echo(line("AGENT", "", "First request", "Smallest context", "Installed"))
    for name, agent in sorted(AGENTS.items(), key=lambda item: item[1].first_request):
        state = "yes" if shutil.which(name) else f"no: {agent.install}"
        sizes = f"{agent.first_request:,}", f"{agent.smallest_context:,}"
        click.echo(line(name, agent.title, *sizes, state))
    click.echo("\nSizes are in tokens. On a slow machine, try pi.")
    click.echo("Start one with: chatsieve launch AGENT [-- ITS OWN ARGUMENTS]")


def _find_program(name: str, agent: Agent) -> str:
    if program := shutil.which(name):
        return program
    fix = f"install {agent.title} with: {agent.install}"
    raise _NotFound(f"{name} is not on PATH; {fix}")


def _check_context(agent: Agent, model: Model) -> None:
    if model.context_size is None:
        warning = f"the engine does not tell its context size, so {agent.title} may overflow it"
        click.echo(f"chatsieve: {warning}; give the size with --context-size", err=True)
    elif model.context_size < agent.smallest_context:
        fix = model.how_to_enlarge.format(size=agent.smallest_context)
        raise click.ClickException(
            f"{agent.title} needs a context of at least {agent.smallest_context} tokens, and the"
            f" model has {model.context_size}; {fix}"
        )


async def _serve_agent(
    settings: Settings, table: Table, agent: Agent, target: Target, program: str, user: Invocation
) -> int:
    async with serving(settings, table) as url:
        log.info("listening on %s for %s, with the model %a", url, agent.title, target.model)
        with tempfile.TemporaryDirectory(prefix="chatsieve-", ignore_cleanup_errors=True) as folder:
            setup = agent.for_one_run(replace(target, url=url), user, Path(folder))
            for path, text in setup.files.items():
                path.write_text(text, encoding="utf-8")
            arguments = [*setup.arguments, *user.arguments]
            try:
                status = await run_agent(program, arguments, {**user.variables, **setup.variables})
            except OSError as error:
                problem = f"cannot run {program}: {error.strerror}; install {agent.title} again"
                raise _CannotRun(problem) from None
        log.info("%s ended with status %d", agent.title, status)
        return status


def _inherited_variables(agent: Agent, key: str) -> dict[str, str]:
    variables = {
        name: value for name, value in os.environ.items() if not agent.could_redirect(name)
    }
    # An agent that is set to use a web proxy would send it the requests for loopback too.
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if direct != "*":
        direct = f"{direct},{LOOPBACK}" if direct else LOOPBACK
    variables["NO_PROXY"] = direct
    if os.name != "nt":  # where the two are one variable
        variables["no_proxy"] = direct
    return variables | {KEY_VARIABLE: key} if key else variables
