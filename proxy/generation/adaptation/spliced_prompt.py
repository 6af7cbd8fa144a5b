"""Keeps reasoning under any template, on an engine that takes a finished prompt.

Each turn is rendered as it stood before the user spoke again, and the pieces are joined. A mark at
the end of the turn's last message shows where to cut. The joined text then takes the place of the
template's own, up to the last mark. The pieces are remembered, so a request renders only new ones.
"""

import hashlib

from proxy.generation.adaptation.memory import Memory
from proxy.generation.adaptation.template import Template
from proxy.jsonio import Json, dumps
from proxy.wire.chat_request import PROMPT_START, text_of

_MARK = "Zq7cut"
_TEMPLATE_FIELDS = ("tools", "chat_template_kwargs", "reasoning_effort")


async def spliced(
    request: Json, ends: list[int], template: Template, memory: Memory, salt: bytes
) -> Json:
    """`ends` are the places of the turns' last messages. `salt` names the key and the model."""
    messages = request["messages"]
    fields = {key: request[key] for key in _TEMPLATE_FIELDS if key in request}
    so_far = hashlib.sha256(salt + dumps(fields))

    async def piece(marked: list[int], count: int) -> str:
        """The text before the last mark, in the prompt of the first `count` messages."""
        unhashed = marked[0] if len(marked) > 1 else 0
        so_far.update(dumps([marked, messages[unhashed:count]]))
        if not (text := memory.text(so_far.digest())):
            shown = [_marked(each) if at in marked else each for at, each in enumerate(messages)]
            parts = (await template.render(fields | {"messages": shown[:count]}) or "").split(_MARK)
            text = parts[-2] if len(parts) == len(marked) + 1 else ""
            memory.keep_text(so_far.digest(), text)
        return text

    pieces = [await piece(ends[max(at - 1, 0) : at + 1], end + 1) for at, end in enumerate(ends)]
    user = next(at for at in range(ends[-1], len(messages)) if messages[at].get("role") == "user")
    own = await piece(ends[-1:], user + 1)
    return request | {PROMPT_START: (own, "".join(pieces))} if own and all(pieces) else request


def _marked(message: Json) -> Json:
    """The mark goes before any blanks at the end, which a template may trim."""
    text = text_of(message.get("content"))
    return message | {"content": text.rstrip() + _MARK + text[len(text.rstrip()) :]}
