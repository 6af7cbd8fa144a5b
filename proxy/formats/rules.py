"""Pieces of GBNF that several bodies use."""

from proxy.schema.gbnf import Grammar

ANY_KEY = r"[a-zA-Z0-9_] [a-zA-Z0-9_.\u002d]{0,63}"
COMMA = '"," gap'


def raw_text(grammar: Grammar, closers: tuple[str, ...]) -> str:
    """Any text up to and including one of `closers`. A grammar has one such rule."""
    if not grammar.has("raw"):
        grammar.define(grammar.through(dict.fromkeys(closers, "")), "raw")
    return "raw"
