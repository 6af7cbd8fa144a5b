"""One try at reading call markup: its state, and the steps that all formats share.

An opener may turn out to begin no call, so reading one is only an attempt. A format fills in the
current `call` with `set_name` and `write`, reports any slip with `repair`, and finishes with
`end_call`. If it raises `Malformed` instead, calls.py gives the text back to the reply.
"""

import io
import json
import re

from proxy.parsing.buffer import Buffer, Markers, Reading
from proxy.parsing.dialect import Dialect
from proxy.parsing.ids import NUMBERED
from proxy.parsing.lexicon import lexicon
from proxy.parsing.output import Call, Output
from proxy.parsing.tools import Tools
from proxy.parsing.values import JsonReader, Malformed, read_mended
from proxy.schema.reading import Schema

MAX_HELD_CALLS = 10_000
_COLON = Markers(":")


class Attempt:
    def __init__(self, dialect: Dialect, buffer: Buffer, output: Output, tentative: bool) -> None:
        self.dialect = dialect
        self.markers = lexicon(dialect)
        self.buffer = buffer
        self.tools: Tools = output.tools
        self.name_chars = self.tools.name_chars
        self.tentative = tentative  # what follows it will decide whether it is a call
        self.ambiguous = False  # the same text could be part of an answer
        self.is_foreign = False  # it is not in the dialect's own wrapper
        self.self_closed = False  # the call's opening tag closed it too
        self.has_arguments = False  # some have begun, and so may have been streamed
        self.call = Call(buffer.position)
        self.finished: list[Call] = []  # read to their end, and waiting for their wrapper's
        self.opener_end = buffer.position  # where to read on if this is no call
        self.header_end = buffer.position  # how far the markup holds no argument
        self._output = output
        self._last_call: Call | None = None

    @property
    def schema(self) -> Schema | None:
        """The parameters of the tool that the current call names."""
        return self.tools.schema(self.call.name)

    @property
    def follows_text(self) -> bool:
        """Whether the model may have written text of its own before this markup."""
        return self.tentative or "content" in self._output.begun

    def repair(self, reason: str, at: int | None = None) -> None:
        self.call.repairs.setdefault(reason, self.buffer.position if at is None else at)

    def repair_last_call(self, reason: str, at: int) -> None:
        """Reports a slip in the markup after a call, which may have been sent by now."""
        call = self._last_call
        if call and reason not in call.repairs:
            call.repairs[reason] = at
            if not (self.finished or self.tentative):
                self._output.note("repair", reason, call.start, at)

    def write(self, text: str) -> None:
        """Adds JSON text to the inside of the call's arguments."""
        self.call.inside.write(text)
        if self.call.live:
            self._output.stream(text)

    def read_name(self) -> Reading[None]:
        buffer = self.buffer
        yield from buffer.space()
        yield from buffer.take(self.markers.name_prefix)
        yield from buffer.space()
        start = buffer.position
        name = (yield from buffer.word(self.name_chars)).strip()
        if self.dialect.ids == "numbered" and (yield from buffer.take_after_space(_COLON)):
            name += ":" + (yield from buffer.word(self.name_chars))
        self.set_name(name, start)
        if self.call.name in self.tools:
            self.header_end = buffer.position

    def set_name(self, name: str, at: int | None = None) -> None:
        self.call.name_at = self.buffer.position if at is None else at
        if self.dialect.ids == "numbered" and name not in self.tools:
            name = self._take_number(name)
        if not re.search(r"\w", name):
            raise Malformed("the call has no name")
        meant = self.tools.meant_by(name)
        if self.ambiguous and not meant:
            raise Malformed("an ambiguous form names no offered tool")
        if meant and meant != name and name != name.strip():
            self.repair("the name has blank space around it", self.call.name_at)
        elif meant and meant != name:
            self.repair("the name differs in letter case or by a namespace", self.call.name_at)
        self.call.name = meant or name

    def _take_number(self, name: str) -> str:
        """The name without the call's number, for a dialect whose ids are NAME:N."""
        # Some clients replace an id's punctuation, and the model imitates its history.
        prefix = re.sub(r"\W", "_", self.dialect.usual_prefix)
        replaced = re.fullmatch(rf"{prefix}(.+)_([0-9]{{1,9}})", name)
        if replaced and self.tools.meant_by(replaced[1]):
            self.repair("the id's punctuation is replaced", self.call.name_at)
            name = f"{replaced[1]}:{replaced[2]}"
        if numbered := NUMBERED.fullmatch(name):
            name, self.call.number = numbered[1], int(numbered[2])
        return name

    def begin_arguments(self) -> None:
        self.has_arguments = True
        if not (self.tentative or self.ambiguous or self.finished) and self.call.name in self.tools:
            self._output.go_live(self.call)

    def read_json_arguments(self) -> Reading[None]:
        start = self.buffer.position
        if (yield from self.buffer.accept("{")):
            yield from self.read_members(JsonReader(self.buffer, self.write, self.repair), "}")
        else:
            self.write_json_arguments((yield from self.read_json()), start)

    def read_members(self, reader: JsonReader, closer: str) -> Reading[None]:
        """The arguments, whose opening bracket is read."""
        self.begin_arguments()
        self.call.places = reader.places
        return reader.members(closer, self.schema)

    def read_json(self) -> Reading[str]:
        written = io.StringIO()
        yield from JsonReader(self.buffer, written.write, self.repair).value()
        return written.getvalue()

    def write_json_arguments(self, text: str, at: int) -> None:
        """Writes arguments that were read earlier, from the offset `at`, as valid JSON."""
        if text.startswith('"'):
            self.repair("the arguments are encoded twice", at)
            text = json.loads(text).strip() or "{}"
        value, repairs = read_mended("{}" if text == "null" else text, self.schema)
        if not (value and value.startswith("{")):
            raise Malformed("the arguments are not an object")
        for reason in repairs:
            self.repair(reason, at)
        self.write(value[1:-1])

    def end_call(self) -> None:
        if len(self.finished) >= MAX_HELD_CALLS:
            raise Malformed(f"a list holds more than {MAX_HELD_CALLS} calls")
        if self.is_foreign:
            self.repair("the call is not in the model's own wrapper", self.call.start)
        self.call.end = self.buffer.position
        self.finished.append(self.call)
        self._last_call, self.call = self.call, Call(self.buffer.position)

    def stops_naturally(self) -> Reading[bool]:
        """Whether the model ended its reply here. Reads nothing."""
        start = self.buffer.position
        ends = yield from read_to_end(self.buffer, self.dialect)
        self.buffer.seek(start)
        return ends and self.buffer.ending == "stop"


def read_to_end(buffer: Buffer, dialect: Dialect) -> Reading[bool]:
    """Reads past blank space and closing tokens, and says whether that was all."""
    trailing = lexicon(dialect).trailing
    while (yield from buffer.take_after_space(trailing)):
        pass
    yield from buffer.space()
    return not (yield from buffer.peek())
