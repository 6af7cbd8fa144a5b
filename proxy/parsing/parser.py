"""The one parser: `feed` it raw text as it arrives, then `finish` it. Each returns events.

    parser = Parser(dialect, Options(tools={"read_file": schema}))
    events = parser.feed("Let me lo") + parser.feed("ok.") + parser.finish("stop")

Inside, one generator reads the reply from start to end, and pauses whenever buffer.py runs out of
text. machine.py moves between reasoning and content, calls.py decides what counts as a call,
frame.py reads the markup around calls, the dialect's format reads their names and arguments, and
output.py makes the events.
"""

import logging
import traceback
from collections.abc import Callable

from proxy.parsing.buffer import Buffer
from proxy.parsing.dialect import Dialect, Region
from proxy.parsing.events import Ending, Event
from proxy.parsing.machine import Machine
from proxy.parsing.options import Options
from proxy.parsing.output import MAX_HELD, Output

_STEP = 2**16

log = logging.getLogger("chatsieve")


class Parser:
    def __init__(self, dialect: Dialect, options: Options) -> None:
        self._buffer = Buffer()
        self._output = Output(dialect, options)
        self._machine = Machine(dialect, options, self._buffer, self._output)
        self._steps = self._machine.run()
        self._gave_up = False
        self._plain: tuple[Region, Callable[[str], object]] | None = None
        self._passed = 0  # characters that went by `pass_plain` since the machine last ran
        self._last_passed = ""

    @property
    def calls(self) -> int:
        return self._output.calls_sent

    @property
    def is_in_reasoning(self) -> bool:
        return not self._gave_up and self._machine.region == "think"

    @property
    def is_in_call(self) -> bool:
        """True from the first character of what may be call markup, until that is settled."""
        return not self._gave_up and self._machine.is_in_call

    def pass_plain(self, text: str) -> Region | None:
        """The fast path for most tokens. If `text` goes out as it is, consumes it and returns its
        region; otherwise it is for `feed`."""
        plain = self._plain
        if plain and plain[1](text):
            self._passed += len(text)
            self._last_passed = text
            return plain[0]
        return None

    def feed(self, text: str) -> list[Event]:
        if len(text) > _STEP:  # so that the limit on held text applies however a reply is split
            steps = range(0, len(text), _STEP)
            return [event for at in steps for event in self.feed(text[at : at + _STEP])]
        return self._advance(text)

    def finish(self, reason: Ending) -> list[Event]:
        self._buffer.ending = reason
        return self._advance("")

    def _advance(self, text: str) -> list[Event]:
        buffer, output = self._buffer, self._output
        if self._passed:
            self._machine.note_passed(self._passed, self._last_passed)
            self._passed = 0
        buffer.append(text)
        try:
            next(self._steps, None)
            if buffer.size - buffer.released > MAX_HELD:
                self._give_up("the held text is over the size limit")
        except Exception as error:  # a bug must cost one reply its parsing, and nothing else
            # The error's own message could quote the reply, which is never logged.
            place = traceback.extract_tb(error.__traceback__)[-1]
            log.error(
                "parser bug (%s in %s, line %s): the rest of this reply goes out as raw text",
                type(error).__name__,
                place.name,
                place.lineno,
            )
            self._give_up("the parser failed")
        self._plain = None if self._gave_up else self._machine.plain_text()
        if self._gave_up:
            start = buffer.released
            output.text("content", buffer.slice(start, buffer.size), start)
            buffer.seek(buffer.size)
            buffer.release()
        return output.take_events()

    def _give_up(self, reason: str) -> None:
        self._steps.close()
        self._gave_up = True
        self._output.content_is_over = False
        self._output.break_off(self._buffer.position)
        self._output.note("rejected", reason, self._buffer.released, self._buffer.position)
