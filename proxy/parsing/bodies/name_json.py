"""A name, a separator, then the arguments as one JSON object."""

from proxy.parsing.attempt import Attempt
from proxy.parsing.buffer import Reading
from proxy.parsing.values import Malformed


def read(attempt: Attempt) -> Reading[None]:
    buffer, marks = attempt.buffer, attempt.marks
    yield from attempt.read_name()
    yield from buffer.take_after_space(marks.name_close)
    if (yield from buffer.take_after_space(marks.name_tail)):
        yield from buffer.word(attempt.name_chars)
    yield from read_arguments(attempt)
    attempt.end_call()


def read_arguments(attempt: Attempt) -> Reading[None]:
    buffer, marks = attempt.buffer, attempt.marks
    opened = yield from buffer.take_after_space(marks.args_open)
    if opened:
        if (yield from buffer.take_after_space(marks.args_open)):
            attempt.repair("the argument marker is doubled")
        attempt.header_end = buffer.position
    yield from buffer.space()
    if (yield from buffer.sees(marks.call_close)):
        return
    if not opened and attempt.row.args_open:
        if (yield from buffer.peek()) != "{":
            raise Malformed("no arguments follow the name")
        attempt.repair("the argument marker is missing")
    yield from attempt.read_json_arguments()
    yield from buffer.take_after_space(marks.args_close)
