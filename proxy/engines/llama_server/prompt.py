"""Getting a request's prompt from llama-server, with a client's prefill at its end.

A prefill is a last message of the assistant's, which the model is to go on with. A server with
`--skip-chat-parsing` drops it, and the assistant's header with it. There we render the messages
before it, and append the prefill as the server would have.
"""

from proxy.engines.link import Link
from proxy.jsonio import Json, without
from proxy.parsing.dialect import Dialect
from proxy.wire.chat_request import PROMPT_START, Prefill, prefill_of

_QUESTION = {"role": "user", "content": "Hello?"}
_BEGUN = "It begins so"
_PREFILLED = [_QUESTION, {"role": "assistant", "content": _BEGUN}]


async def render(link: Link, request: Json) -> str:
    # With any other choice the server also builds its own grammar, which is slow and can refuse
    # a tool's schema. The tools are in the prompt all the same.
    choice = {"tool_choice": "none"} if request.get("tools") else {}
    body = without(request, PROMPT_START) | choice
    prompt = str((await link.post("/apply-template", body))["prompt"])
    own, wanted = start if isinstance(start := request.get(PROMPT_START), tuple) else ("", "")
    return wanted + prompt[len(own) :] if own and prompt.startswith(own) else prompt


async def continues_messages(link: Link) -> bool:
    asked = {"continue_final_message": True, "add_generation_prompt": False}
    return _BEGUN in await render(link, {"messages": _PREFILLED} | asked)


async def drops_prefill(link: Link, request: Json) -> bool:
    """Whether the request ends in a prefill that this server leaves out of the prompt."""
    if prefill_of(request) is None or len(request["messages"]) < 2:
        return False
    if request.get("continue_final_message"):
        return True

    async def probe() -> bool:
        # Under --no-prefill-assistant the message stays, as a finished turn.
        return _BEGUN not in await render(link, {"messages": _PREFILLED})

    return bool(await link.learn("how it treats a prefill", probe))


async def render_with_prefill(link: Link, request: Json, dialect: Dialect | None) -> str:
    prefill = prefill_of(request)
    assert prefill
    earlier = without(request, "continue_final_message", "add_generation_prompt")
    prompt = await render(link, earlier | {"messages": request["messages"][:-1]})
    if dialect is None or not (prefill.reasoning or prefill.content):
        return prompt + prefill.content
    return prompt + await _continuation(link, prompt, prefill, dialect)


async def _continuation(link: Link, prompt: str, prefill: Prefill, dialect: Dialect) -> str:
    """What must follow the assistant's header for the model to go on with `prefill`."""
    is_open = dialect.region_after(prompt) == "think"
    written = ""
    if dialect.reasoning_tags and (is_open or prefill.reasoning):
        written = ("" if is_open else dialect.reasoning_tags[0]) + prefill.reasoning
        if prefill.continues_reasoning:
            return written
        written += await _closing(link, dialect) if is_open else dialect.after_reasoning
    if prompt.endswith(dialect.content_open):
        return prefill.content
    return written + dialect.before_content + prefill.content


async def _closing(link: Link, dialect: Dialect) -> str:
    """The reasoning closer, with the blank space that the template puts around it."""

    async def probe() -> str:
        opened, closed = [
            await render(link, {"messages": [_QUESTION], "chat_template_kwargs": switches})
            for switches in (dict.fromkeys(dialect.think_switches, on) for on in (True, False))
        ]
        added = closed.removeprefix(opened)
        return added if added.strip() in dialect.think_close else dialect.after_reasoning

    return (
        await link.learn("how its template ends reasoning", probe, dialect)
        or dialect.after_reasoning
    )
