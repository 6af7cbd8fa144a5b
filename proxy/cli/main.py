"""The `chatsieve` command."""

import contextlib
import io
import logging
import sys

import click

from proxy.cli import config
from proxy.cli.demo import demo
from proxy.cli.dialects import dialects
from proxy.cli.doctor import doctor
from proxy.cli.launch.command import launch
from proxy.cli.launch.model import how_to_start
from proxy.cli.options import with_options
from proxy.cli.parse import parse
from proxy.cli.terminal import printable
from proxy.engines.client import Client, Unreachable
from proxy.engines.discovery import named_engine
from proxy.engines.openai import WrongSetup
from proxy.formats.table import Table
from proxy.server.run import CannotListen, run, serve
from proxy.settings import Settings
from proxy.wire.errors import ApiError

_PROBE_TIMEOUT = 3  # seconds; Windows takes two to report a refused connection


@with_options()
@click.group(
    invoke_without_command=True,
    commands=[demo, dialects, doctor, launch, parse],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="chatsieve")
@click.pass_context
def chatsieve(context: click.Context, /, **options: object) -> None:
    """Turn a local model's raw text into reasoning, content and tool calls.

    With no command, serve as a proxy in front of llama-server, vLLM or a Gradio app.
    Each option is also a CHATSIEVE_* variable and a key of the config file.
    """
    if context.invoked_subcommand is None:
        settings, table = config.load(context)
        logging.getLogger("chatsieve").setLevel("DEBUG" if settings.verbose else "INFO")
        run(_check_and_serve(settings, table))


async def _check_and_serve(settings: Settings, table: Table) -> None:
    client, warning = Client(settings), ""
    try:
        await named_engine(settings).check_setup(settings, client)
        if settings.upstream == Settings.upstream:  # a new user may not know that one is needed
            with contextlib.suppress(TimeoutError):
                await client.ask("/v1/models", {}, None, _PROBE_TIMEOUT)
    except WrongSetup as error:
        raise click.UsageError(printable(error.message)) from None
    except ApiError as error:  # the proxy may well start before its engine
        warning = f"{error.message}; the set-up is checked later"
        if isinstance(error, Unreachable) and settings.upstream == Settings.upstream:
            warning = f"no engine answers at {client.address} yet; {how_to_start(settings)}"
    finally:
        await client.close()
    await serve(settings, table, warning)


def _without_request_bytes(record: logging.LogRecord) -> bool:
    """aiohttp quotes a malformed request in its error, keys and all."""
    error = record.exc_info[1] if record.exc_info else None
    if error and type(error).__module__ == "aiohttp.http_exceptions":
        record.msg, record.args = "refused a malformed request (%s)", (type(error).__name__,)
        record.exc_info = None
    return True


def main() -> None:
    # Windows gives a pipe or a file an old code page, which cannot hold a model's text.
    for stream in (sys.stdout, sys.stderr):
        if sys.platform == "win32" and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("aiohttp.server").addFilter(_without_request_bytes)
    # On Windows click expands *, ~ and %NAME% as a shell would, even in an agent's quoted prompt.
    expands = "--" not in sys.argv
    try:
        sys.exit(
            chatsieve(prog_name="chatsieve", standalone_mode=False, windows_expand_args=expands)
        )
    except click.ClickException as error:
        click.echo(f"chatsieve: {' '.join(error.format_message().split())}", err=True)
        sys.exit(error.exit_code)
    except CannotListen as error:
        sys.exit(f"chatsieve: {error}")
    except click.Abort:
        sys.exit(130)
