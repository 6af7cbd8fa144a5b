"""Markers that are control tokens, which llama-server leaves out of its text unless told otherwise.

On the raw route we name them in the request. On the chat route only the server's `--special` flag
prints them, so there we can only notice that it is missing, and say so.
"""

from aiohttp import ClientResponse

from proxy.engines.deltas import Decoder
from proxy.engines.generation import Generation
from proxy.engines.link import Link
from proxy.engines.openai import Finding
from proxy.formats.fields import fields_of
from proxy.jsonio import Json
from proxy.parsing.dialect import Dialect
from proxy.warnings import warn_once
from proxy.wire.errors import ApiError

_OPENERS = ("think_open", "section_open", "call_open", "args_open", "key_open", "raw_quote")


async def of_dialect(link: Link, dialect: Dialect) -> list[str]:
    """The tokens that the dialect's markers are made of, less those that end a reply."""

    async def piece_of(token: Json | int) -> object:
        if isinstance(token, int):  # ik_llama.cpp ignores with_pieces
            return (await link.post("/detokenize", {"tokens": [token]}))["content"]
        return token["piece"]

    async def probe() -> list[str]:
        body = {"content": "\n".join(dialect.markers), "with_pieces": True}
        pieces = [await piece_of(each) for each in (await link.post("/tokenize", body))["tokens"]]
        return sorted({piece for piece in pieces if isinstance(piece, str) and len(piece) > 2})

    pieces = await link.learn("its markers' tokens", probe, dialect) or dialect.markers
    return [piece for piece in pieces if piece not in dialect.stops]


async def may_be_hidden(link: Link, dialect: Dialect) -> bool:
    """Whether the chat route would hide some of the dialect's markers without --special."""
    if not dialect.special and dialect.bare != "never":
        return False

    async def probe() -> bool:
        as_tokens, as_text = [
            await link.post("/tokenize", {"content": _openers(dialect), "parse_special": special})
            for special in (True, False)
        ]
        return bool(as_tokens["tokens"] != as_text["tokens"])

    found = await link.learn("its control tokens", probe, dialect)
    return dialect.special if found is None else found


class PerhapsHidden(Generation):
    """With --special, a reply that the model ended itself ends in its stop token."""

    def __init__(self, response: ClientResponse, decoder: Decoder, dialect: Dialect) -> None:
        super().__init__(response, decoder)
        self._dialect = dialect

    def check_ending(self, text: str) -> None:
        dialect = self._dialect
        if not (dialect.spelt_stops or text.rstrip().endswith(dialect.stops)):
            warn_once(
                f"llama-server hides the markers of the dialect {dialect.name}, so calls cannot be "
                "read: start it with --special"
            )


async def finding(link: Link, dialect: Dialect) -> Finding:
    if not await may_be_hidden(link, dialect):
        return Finding("--special", "not needed")
    try:
        is_printed = await _prints_markers(link, dialect)
    except (ApiError, KeyError, TimeoutError):
        return Finding("--special", "needed, and could not be checked")
    if is_printed:
        return Finding("--special", "needed, and on")
    fix = "restart llama-server with --special, or with neither flag"
    return Finding("--special", "missing, so this dialect's markers are hidden", fix)


async def _prints_markers(link: Link, dialect: Dialect) -> bool:
    """Has the dialect's markers generated. This takes a slot, so only `doctor` does it."""
    tokens = (await link.post("/tokenize", {"content": _openers(dialect)}))["tokens"]
    grammar = "root ::= " + " ".join(f"<[{token}]>" for token in tokens)
    body = {"prompt": "Say it.", "grammar": grammar, "n_predict": len(tokens)}
    return _openers(dialect) in str((await link.post("/completion", body)).get("content"))


def _openers(dialect: Dialect) -> str:
    fields = fields_of(dialect)
    return " ".join(fields[name][0].strip() for name in _OPENERS if fields.get(name))
