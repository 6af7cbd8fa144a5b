"""Showing a model's text on a terminal."""

import re

import click

_COLOURS = {"think": "magenta", "content": "green", "call": "cyan", "markup": "bright_black"}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Escape sequences in a reply must not drive the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def coloured(kind: str, text: str) -> str:
    return click.style(printable(text), fg=_COLOURS[kind])
