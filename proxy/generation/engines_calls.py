"""The calls that an engine has parsed by itself, in the shape of our own parser's events.

They are held until their turn ends, as an engine may interleave their pieces or cut them off.
"""

from proxy.jsonio import Json, as_object, dumps, load_object
from proxy.parsing.events import Arguments, CallEnd, CallStart, Ending, Event, Note, Text
from proxy.parsing.format import Parameters as Tools
from proxy.parsing.output import UNOFFERED
from proxy.schema.validation import misfit_sentence

_BROKEN = "the engine's own parser made a call whose arguments are not a JSON object"


class EnginesCalls:
    def __init__(self) -> None:
        self._pieces: dict[str, tuple[list[str], list[str], list[str]]] = {}

    def __len__(self) -> int:
        return len(self._pieces)

    def add(self, calls: list[Json]) -> None:
        for position, call in enumerate(calls):
            key = str(call.get("index", position))
            call_id, name, arguments = self._pieces.setdefault(key, ([], [], []))
            function = as_object(call.get("function"))
            given = function.get("arguments") or ""
            call_id.append(str(call.get("id") or ""))
            name.append(str(function.get("name") or ""))
            arguments.append(given if isinstance(given, str) else dumps(given).decode())

    def events(self, ending: Ending | None, tools: Tools | None) -> list[Event]:
        """With `tools`, a call that does not fit them gets a note."""
        events: list[Event] = []
        for pieces in self._pieces.values():
            call_id, name, arguments = map("".join, pieces)
            arguments = arguments or ("{}" if ending == "stop" else "")
            if load_object(arguments) is None:
                events.append(Text("content", name + arguments, -1))
                events.append(Note("broken", _BROKEN, -1, -1))
            else:
                events += [CallStart(call_id, name), Arguments(arguments), CallEnd(True, 0, 0)]
                events += [] if tools is None else _faults(name, arguments, tools)
        return events


def _faults(name: str, arguments: str, tools: Tools) -> list[Event]:
    """The raw text does not hold such a call, so these notes have no place in it."""
    if name not in tools:
        return [Note("unoffered", UNOFFERED, -1, -1)]
    sentence = misfit_sentence(tools[name], arguments)
    return [Note("misfit", sentence, -1, -1)] if sentence else []
