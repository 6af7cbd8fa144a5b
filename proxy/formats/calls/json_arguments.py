"""Arguments that are one JSON object after the tool's name, perhaps between markers.

Several formats share these two fields and their reader.
"""

from dataclasses import dataclass

from proxy.formats.calls.base import BaseFormat
from proxy.parsing import strays
from proxy.parsing.attempt import Attempt
from proxy.parsing.buffer import Reading, any_of
from proxy.parsing.dialect import Spellings
from proxy.parsing.values import Malformed


@dataclass(frozen=True)
class JsonArguments(BaseFormat):
    args_open: Spellings = ()  # <args> in read_file<args>{"path": "a.py"}</args>
    args_close: Spellings = ()  # </args>

    @property
    def closers(self) -> tuple[str, ...]:
        return self.args_close

    def read_arguments(self, attempt: Attempt) -> Reading[None]:
        buffer, args_open = attempt.buffer, any_of(self.args_open)
        opened = yield from buffer.take_after_space(args_open)
        if opened:
            if (yield from buffer.take_after_space(args_open)):
                attempt.repair("the argument marker is doubled")
            attempt.header_end = buffer.position
        yield from buffer.space()
        if (yield from buffer.sees(attempt.markers.call_close)):
            return
        if not opened and self.args_open:
            if (yield from buffer.peek()) != "{":
                raise Malformed("no arguments follow the name")
            attempt.repair("the argument marker is missing")
        yield from attempt.read_json_arguments()
        if self.args_close:
            yield from self._read_closer(attempt)

    def _read_closer(self, attempt: Attempt) -> Reading[None]:
        buffer, start = attempt.buffer, attempt.buffer.position
        while (yield from strays.take_bracket(attempt)):
            pass
        has_strays = buffer.position > start
        if not (yield from buffer.take_after_space(any_of(self.args_close))):
            buffer.seek(start)
        elif has_strays:
            attempt.repair(strays.STRAY, start)
