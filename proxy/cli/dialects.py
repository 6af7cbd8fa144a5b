"""`chatsieve dialects`."""

import click

from proxy.cli import config
from proxy.cli.options import with_options


@with_options("config")
@click.command()
@click.pass_context
def dialects(context: click.Context, /, **options: object) -> None:
    """List the dialects, and whether llama-server needs --special for each."""
    _, table = config.load(context)
    lines = [("NAME", "--special", "MODELS")] + [
        (
            dialect.name,
            "yes" if dialect.special else "no",
            ", ".join(dialect.models) or "(only when chosen)",
        )
        for dialect in table.dialects.values()
    ]
    width = max(len(name) for name, _, _ in lines)
    for name, special, models in lines:
        click.echo(f"{name:{width}}  {special:9}  {models}")
