"""A name, then bracketed pairs of keys and literal values: f(a=1) or f{a:1}."""

from proxy.parsing.attempt import Attempt
from proxy.parsing.buffer import Reading
from proxy.parsing.values import LiteralReader, Malformed


def read(attempt: Attempt) -> Reading[None]:
    opener, closer = attempt.row.brackets[0], attempt.row.brackets[1]
    # Where it is not the row's own form, function syntax may be code that the model shows.
    attempt.ambiguous |= attempt.row.body[0] != "literal"
    yield from attempt.read_name()
    yield from attempt.buffer.space()
    if not (yield from attempt.buffer.accept(opener)):
        raise Malformed("no arguments follow the name")
    attempt.begin_arguments()
    yield from LiteralReader(attempt.buffer, attempt.write, attempt.marks.raw_quote).members(closer)
    attempt.end_call()


def follows(attempt: Attempt) -> Reading[bool]:
    """Whether such a call begins here. Reads nothing."""
    start = attempt.buffer.position
    name = yield from attempt.buffer.word(attempt.name_chars)
    found = bool(name) and (yield from attempt.buffer.peek()) == attempt.row.brackets[0]
    attempt.buffer.seek(start)
    return found
