"""One try at reading call markup: the state and the steps that all formats share."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from proxy.parsing.buffer import Buffer, Reading, discard
from proxy.parsing.dialect import Dialect
from proxy.parsing.events import Arguments
from proxy.parsing.ids import NUMBERED
from proxy.parsing.lexicon import lexicon
from proxy.parsing.output import Call, Output
from proxy.parsing.values import JsonReader, Malformed, read_whole

_NAME_PUNCTUATION = ".:/@+$#-"
_NEVER_IN_A_NAME = "<>[]{}()\"'`\r\n"


@lru_cache(maxsize=64)
def _name_pattern(offered: tuple[str, ...]) -> re.Pattern[str]:
    unusual = set(re.sub(r"\w", "", "".join(offered))) - set(_NEVER_IN_A_NAME)
    return re.compile(rf"[\w{re.escape(''.join(unusual.union(_NAME_PUNCTUATION)))}]*")


class Attempt:
    def __init__(
        self, row: Dialect, buffer: Buffer, output: Output, tools: Mapping[str, Any], held: bool
    ) -> None:
        self.row = row
        self.markers = lexicon(row)
        self.buffer = buffer
        self.tools = tools
        self.name_chars = _name_pattern(tuple(tools))
        self.held = held  # what follows it will decide whether it is a call
        self.ambiguous = False  # the same text could be part of an answer
        self.self_closed = False
        self.call = Call(buffer.position)
        self.finished: list[Call] = []  # read to their end, and waiting for their wrapper's
        self.opener_end = buffer.position  # where to read on if this is no call
        self.header_end = buffer.position  # how far the markup holds no argument
        self._output = output

    def repair(self, reason: str) -> None:
        if reason not in self.call.repairs:
            self.call.repairs.append(reason)

    def write(self, text: str) -> None:
        if not self.call.live:
            self.call.inside.write(text)
        elif text:
            self._output.events.append(Arguments(text))

    def read_name(self) -> Reading[None]:
        yield from self.buffer.space()
        yield from self.buffer.take(self.markers.name_prefix)
        self.set_name((yield from self.buffer.word(self.name_chars)).strip())
        if self.call.name in self.tools:
            self.header_end = self.buffer.position

    def set_name(self, name: str) -> None:
        if self.row.ids == "numbered" and name not in self.tools:
            # Some clients replace an id's punctuation, and the model imitates its history.
            prefix = re.sub(r"\W", "_", self.row.usual_prefix)
            replaced = re.fullmatch(rf"{prefix}(.+)_([0-9]{{1,9}})", name)
            if replaced and replaced[1] in self.tools:
                self.repair("the id's punctuation is replaced")
                name = f"{replaced[1]}:{replaced[2]}"
            if numbered := NUMBERED.fullmatch(name):
                name, self.call.number = numbered[1], int(numbered[2])
        if not re.search(r"\w", name):
            raise Malformed("the call has no name")
        if self.ambiguous and name not in self.tools:
            raise Malformed("an ambiguous form names no offered tool")
        self.call.name = name

    def begin_arguments(self) -> None:
        if not (self.held or self.ambiguous or self.finished) and self.call.name in self.tools:
            self._output.go_live(self.call)

    def read_json_arguments(self) -> Reading[None]:
        if (yield from self.buffer.accept("{")):
            self.begin_arguments()
            yield from JsonReader(self.buffer, self.write, self.repair).members()
        else:
            self.write_json_arguments((yield from self.read_json()))

    def read_json(self) -> Reading[str]:
        pieces: list[str] = []
        yield from JsonReader(self.buffer, pieces.append, self.repair).value()
        return "".join(pieces)

    def write_json_arguments(self, text: str) -> None:
        if text.startswith('"'):
            self.repair("the arguments are encoded twice")
            inner = json.loads(text).strip() or "{}"
            text = read_whole(inner, lambda buffer, write: JsonReader(buffer, write, discard)) or ""
        if text != "null" and not text.startswith("{"):
            raise Malformed("the arguments are not an object")
        self.write(text[1:-1] if text != "null" else "")

    def end_call(self) -> None:
        self.call.end = self.buffer.position
        self.finished.append(self.call)
        self.call = Call(self.buffer.position)

    def stops_naturally(self) -> Reading[bool]:
        """Whether the model ended its reply here. Reads nothing."""
        start = self.buffer.position
        ends = yield from read_to_end(self.buffer, self.row)
        self.buffer.seek(start)
        return ends and self.buffer.ending == "stop"


def read_to_end(buffer: Buffer, row: Dialect) -> Reading[bool]:
    """Reads past blank space and closing tokens, and says whether that was all."""
    trailing = lexicon(row).trailing
    while (yield from buffer.take_after_space(trailing)):
        pass
    yield from buffer.space()
    return not (yield from buffer.peek())
