"""Reasoning budgets, where the server does not set them up itself.

The server counts the tokens after a start tag, and forces an end tag once the budget is spent. Only
its own parser tells it those tags, so with `--skip-chat-parsing`, and on `/completion`, we do.

But `/completion` starts counting only when the model itself writes the start tag, and many prompts
end in it already. There we count a request's budget ourselves, and end the reasoning as we would
end a loop. The server's own budget is a number that it tells nobody, so it needs the chat route.
"""

from proxy.engines.link import Link
from proxy.jsonio import Json, without
from proxy.profile import Profile

_BUDGET_KEYS = ("reasoning_budget_tokens", "thinking_budget_tokens")


def with_tags(request: Json, profile: Profile) -> Json:
    """With the tags alone, the server's own `--reasoning-budget` applies."""
    tags = profile.dialect.reasoning_tags if profile.dialect and profile.can_reason else None
    if tags is None:
        return request
    fields: Json = {
        "reasoning_budget_start_tag": tags[0],
        "reasoning_budget_end_tag": tags[1],
        "reasoning_budget_message": "",
    }
    if profile.dialect and (profile.dialect.call_ends_reasoning or request.get("tools")):
        openers = profile.dialect.section_open + profile.dialect.call_open
        # Else the count would run on, and force its end tag into the middle of a call.
        fields["reasoning_budget_end_tags"] = [tags[1], *openers]
    if (tokens := requested(request)) is not None:
        fields["reasoning_budget_tokens"] = tokens
    return fields | without(request, *_BUDGET_KEYS)


def requested(request: Json) -> object:
    """-1 leaves the budget to the server."""
    given = next((request[key] for key in _BUDGET_KEYS if request.get(key) is not None), None)
    return None if given == -1 else given


async def server_has_budget(link: Link) -> bool:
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
