"""Where a prompt needs checkpoints, on models whose cache cannot be cut back.

A recurrent, hybrid or sliding-window model can resume only from a checkpoint. The server's parsing
chat route makes one where the first and the last user message begin, and no other route does. But
every request makes one at its own end. So we send the prompt ahead up to those places. The real
request then goes on from there, and nothing is processed twice.
"""

from proxy.jsonio import Json, objects_in
from proxy.wire.chat_request import text_of

MEDIA_MARKER = "<__media"
# The server gives a request the same slot only if over a tenth of its prompt is already there.
_MOST_GROWTH = 5


def questions(request: Json, prompt: str) -> tuple[int, int]:
    """Where the first and the last user message begin in the prompt. -1 means not found."""
    messages = objects_in(request.get("messages"))
    places = [at for at, each in enumerate(messages) if each.get("role") == "user"]
    if not places:
        return -1, -1
    first, last = _opening(messages[places[0]]), _opening(messages[places[-1]])
    end = prompt.rfind(last) if last else -1
    if places[0] == len(messages) - 1:
        return end, end
    system = _opening(messages[places[0] - 1]) if places[0] else ""
    return prompt.find(first, max(prompt.find(system), 0) + len(system)) if first else -1, end


def steps(start: int, end: int) -> list[int]:
    """`start`, and the further places that keep a prompt in its slot until it reaches `end`."""
    places = [start]
    while places[-1] * _MOST_GROWTH < end:
        places.append(places[-1] * _MOST_GROWTH)
    return places


def _opening(message: Json) -> str:
    content = message.get("content")
    return text_of(content[:1] if isinstance(content, list) else content).strip()
