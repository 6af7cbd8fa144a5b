"""`chatsieve parse`."""

import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import click

from proxy.apis.chat.choice import ChoiceWriter, Style
from proxy.cli import config
from proxy.cli.options import with_options
from proxy.cli.terminal import coloured, printable
from proxy.engines.deltas import Chunk
from proxy.generation.turn import Turn
from proxy.jsonio import Json, as_object, dumps
from proxy.parsing.dialect import Dialect, Region
from proxy.parsing.events import Event
from proxy.parsing.options import Options
from proxy.parsing.result import assemble, regions_of
from proxy.profile import Profile


class _AnyTool(Mapping[str, Any]):
    """With no --tools, every name counts as offered, with no schema."""

    def __getitem__(self, name: str) -> None:
        if not name:
            raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 1


@with_options("config", "dialect", "starts_in", "content_first")
@click.command()
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--tools", metavar="FILE", help="JSON: a list of tools, or a request that has one.")
@click.option(
    "--finish", type=click.Choice(["stop", "length"]), default="stop", help="Why the reply ended."
)
@click.pass_context
def parse(
    context: click.Context, /, file: BinaryIO, tools: str | None, finish: str, **options: object
) -> None:
    """Parse a saved raw reply, from FILE or standard input.

    Prints coloured regions on a terminal, and JSON otherwise.
    """
    settings, table = config.load(context)
    if settings.dialect == "auto":
        raise click.UsageError("parse needs --dialect NAME; `chatsieve dialects` lists the names")
    dialect = table.named(settings.dialect)
    try:
        offered = _read_tools(Path(tools)) if tools else _AnyTool()
    except ValueError as error:
        raise click.UsageError(f"{tools}: {error}") from None
    raw = _read_reply(file)
    start = _likely_start(dialect, raw) if settings.starts_in == "auto" else settings.starts_in
    turn = Turn("0", Profile("", dialect, starts_in=start), Options(tools=offered))
    chunk = Chunk.of({"choices": [{"message": {"content": raw}, "finish_reason": finish}]})
    said = turn.read(chunk, chunk.choices[0])
    events, choice = said.events, ChoiceWriter(Style()).whole(said)
    if sys.stdout.isatty():
        _show(raw, events)
    else:
        empty: Json = {"reasoning_content": None, "content": None, "tool_calls": []}
        notes = [note._asdict() for note in assemble(events).notes]
        ending = {"finish_reason": choice["finish_reason"], "notes": notes}
        click.echo(dumps(empty | choice["message"] | ending))


def _read_reply(file: BinaryIO) -> str:
    try:
        text = file.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise click.UsageError(
            f"{file.name}: the file is not UTF-8 text; save it as UTF-8"
        ) from None
    # Where every line ends in CRLF an editor wrote them; where only some do, the model did.
    return text.replace("\r\n", "\n") if text.count("\r\n") == text.count("\n") else text


def _likely_start(dialect: Dialect, raw: str) -> Region:
    """There is no prompt to look at, but a closer with no opener before it is as telling."""
    closed = min((raw.index(marker) for marker in dialect.think_close if marker in raw), default=-1)
    if closed < 0 or dialect.routes_by_header:
        return dialect.starts_in
    before = raw[:closed]
    openers = dialect.think_open + dialect.section_open + dialect.call_open
    is_explained = before.endswith("`") or any(marker in before for marker in openers)
    return dialect.starts_in if is_explained else "think"


def _read_tools(path: Path) -> dict[str, Any]:
    given = json.loads(config.read_text(path))
    if isinstance(given, dict):
        given = given.get("tools", given.get("functions", [given]))
    if not isinstance(given, list):
        raise ValueError("must hold a list of tools, or a request that has one")
    tools = {}
    for number, tool in enumerate(given, 1):
        function = as_object(as_object(tool).get("function", tool))
        if not function.get("name") or not isinstance(function["name"], str):
            raise ValueError(f'tool {number} has no "name"')
        tools[function["name"]] = function.get("parameters", function.get("input_schema"))
    return tools


def _show(raw: str, events: list[Event]) -> None:
    legend = {"think": "reasoning", "content": "content", "call": "call", "markup": "dropped"}
    click.echo("  ".join(coloured(kind, f"■ {label}") for kind, label in legend.items()) + "\n")
    click.echo("".join(coloured(kind, text) for kind, text in regions_of(raw, events)) + "\n")
    result = assemble(events)
    for call in result.calls:
        click.echo(coloured("call", f"{call.name} {call.arguments}"))
    for note in result.notes:
        click.echo(printable(f"{note.kind} at character {note.at}: {note.reason}"))
