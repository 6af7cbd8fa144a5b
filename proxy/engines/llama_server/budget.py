"""Reasoning budgets, where the server does not set them up itself.

The server counts the tokens after a start tag, and forces an end tag once the budget is spent. Only
its own parser tells it those tags, so with `--skip-chat-parsing`, and on `/completion`, we do.

`/completion` also starts counting only when the model itself writes the start tag. Many prompts end
in it already. If a budget applies, we cut the tag from such a prompt, and a grammar makes the model
write it back. The model sees the same tokens, and the client sees neither the tag nor its count.
"""

import re
from typing import NamedTuple

from proxy.engines.link import Link
from proxy.jsonio import Json, without
from proxy.parsing.dialect import Dialect
from proxy.profile import Profile
from proxy.schema.gbnf import text

_BUDGET_KEYS = ("reasoning_budget_tokens", "thinking_budget_tokens")
_LIMIT_KEYS = ("n_predict", "max_completion_tokens", "max_tokens")
_ROOT_RULE = re.compile(r"^root ::=", re.MULTILINE)


def with_tags(request: Json, profile: Profile) -> Json:
    """With the tags alone, the server's own `--reasoning-budget` applies."""
    tags = profile.row.reasoning_tags if profile.row and profile.can_reason else None
    if tags is None:
        return request
    fields: Json = {
        "reasoning_budget_start_tag": tags[0],
        "reasoning_budget_end_tag": tags[1],
        "reasoning_budget_message": "",
    }
    if profile.row and profile.row.call_ends_reasoning:
        # Else the count would run on, and force its end tag into the middle of a call.
        fields["reasoning_budget_end_tags"] = [tags[1], *profile.row.call_open]
    if (tokens := _requested(request)) is not None:
        fields["reasoning_budget_tokens"] = tokens
    return fields | without(request, *_BUDGET_KEYS)


class Opener(NamedTuple):
    """The end of a prompt, from the start tag on."""

    cut: str  # as it stands in the prompt
    size: int  # in tokens
    text: str  # as the server prints them
    forced: str  # GBNF that makes the model write them

    def written_by_model(self, body: Json) -> Json:
        """A `/completion` request in which this opener has moved from the prompt to the reply."""
        rest = _ROOT_RULE.sub("after-opener ::=", body.get("grammar") or "root ::= .*\n", count=1)
        limits = {
            key: body[key] + self.size
            for key in _LIMIT_KEYS
            if isinstance(body.get(key), int) and body[key] >= 0
        }
        prompt = body["prompt"].removesuffix(self.cut)
        grammar = f"root ::= {self.forced} after-opener\n{rest}"
        return body | limits | {"prompt": prompt, "grammar": grammar}


async def opener_to_repeat(
    link: Link, request: Json, profile: Profile, prompt: str
) -> Opener | None:
    row = profile.row
    tags = row.reasoning_tags if row else None
    if (
        not (row and tags)
        or request.get("grammar")
        or not prompt.rstrip().endswith(tags[0].rstrip())
    ):
        return None
    if _requested(request) is None and not await _server_has_budget(link):
        return None
    cut = prompt[prompt.rfind(tags[0].rstrip()) :]

    async def probe() -> Opener | None:
        tokens = (await link.post("/tokenize", {"content": cut, "with_pieces": True}))["tokens"]
        pieces = [token["piece"] for token in tokens]
        if not all(isinstance(piece, str) for piece in pieces):  # part of a character
            return None
        return Opener(cut, len(tokens), "".join(pieces), _forcing(row, tokens[0]["id"], pieces))

    return await link.learn("its reasoning opener's tokens", probe, (cut, row))


def _forcing(row: Dialect, first_token: int, pieces: list[str]) -> str:
    """The budget looks for the tag's own token, which text would let the model spell out.

    But a token that a grammar names matches no text anywhere in it. So a line break, or a token
    that other markers share, must be given as text, or the model could never write it again.
    """
    others = set(row.markers) - set(row.think_open)
    if len(pieces[0]) <= 2 or any(pieces[0] in marker for marker in others):
        return text("".join(pieces))
    return f"<[{first_token}]> {text(''.join(pieces[1:]))}"


def _requested(request: Json) -> object:
    """-1 leaves the budget to the server."""
    given = next((request[key] for key in _BUDGET_KEYS if request.get(key) is not None), None)
    return None if given == -1 else given


async def _server_has_budget(link: Link) -> bool:
    """No route states the server's budget. But a budget rules out sampling on the GPU, and a
    completion reports whether it was granted that. This takes a slot for one token, once.
    """

    async def probe() -> bool:
        field = "generation_settings/backend_sampling"
        body = {
            "prompt": "?",
            "n_predict": 0,
            "backend_sampling": True,
            "n_probs": 1,  # with this, the server does not really move its sampling
            "reasoning_budget_start_tag": "?",
            "reasoning_budget_end_tag": "?",
            "response_fields": [field],
        }
        return (await link.post("/completion", body)).get(field) is not True

    found = await link.learn("its reasoning budget", probe)
    return found is not False
