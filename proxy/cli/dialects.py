"""`chatsieve dialects`."""

import click

from proxy.cli import config
from proxy.cli.options import with_options


@with_options("config")
@click.command()
@click.pass_context
def dialects(context: click.Context, /, **options: object) -> None:
    """List the table's rows, and whether llama-server needs --special for each."""
    _, table = config.load(context)
    lines = [("NAME", "--special", "MODELS")] + [
        (row.name, "yes" if row.special else "no", ", ".join(row.models) or "(only when chosen)")
        for row in table.dialects.values()
    ]
    width = max(len(name) for name, _, _ in lines)
    for name, special, models in lines:
        click.echo(f"{name:{width}}  {special:9}  {models}")
