"""llama-server's own chat route.

With `--skip-chat-parsing` it gives raw text, but ignores `tool_choice`, `response_format` and
reasoning budgets, so we put those back. Without the flag the server parses and constrains the reply
itself, and we add only what it lacks.
"""

from multidict import CIMultiDict

from proxy.engines.chat_decoder import ChatDecoder
from proxy.engines.client import Refusal
from proxy.engines.generation import EVERY_PURPOSE, Constraint, Generation
from proxy.engines.link import Link
from proxy.engines.llama_server import budget, control_tokens, progress
from proxy.engines.llama_server.prompt import drops_prefill
from proxy.engines.openai import Route
from proxy.jsonio import Json, as_object, objects_in, without
from proxy.parsing.dialect import Dialect
from proxy.profile import Profile
from proxy.warnings import warn_once
from proxy.wire.chat_request import answer_schema, chosen_names, forced_tools, prefill_of


class ChatRoute(Route):
    def __init__(self, link: Link, request: Json, profile: Profile) -> None:
        super().__init__(link, request, profile)
        self.leaves_reasoning_in_content = request.get("reasoning_format") == "none"
        # We can send the start of the prompt ahead only if we can render it as the request will be.
        is_renderable = link.settings.route == "auto" and link.info.router != "llama-swap"
        self.needs_checkpoints = bool(self.parses is False and profile.dialect and is_renderable)
        if not self.parses:
            self.enforces = EVERY_PURPOSE
        elif profile.dialect and not profile.dialect.routes_by_header and not prefill_of(request):
            # Our grammar needs `tool_choice: "none"`, under which the server returns a call as
            # text. The exception is a call in a message of its own, which it drops.
            self.enforces = ("forced call", "no call")

    @property
    def can_be_streamed(self) -> bool:
        request = self.request
        has_refused_logprobs = request.get("logprobs") and request.get("tools")
        return not (self.parses or has_refused_logprobs or request.get("verbose"))

    def body(self, profile: Profile, constraint: Constraint | None) -> Json:
        body, dialect = super().body(profile, constraint), profile.dialect
        if dialect is None:
            return body
        if not self.parses:
            body = with_text_stops(budget.with_tags(body, profile), dialect)
        if constraint:
            body = with_grammar(body, constraint)
        is_read_by_us = not self.parses or forced_tools(body) or constraint
        if body.get("grammar") and body.get("tools") and is_read_by_us:
            # The server takes a grammar beside tools only this way. It still shows the tools.
            return body | {"tool_choice": "none"}
        return _in_servers_words(body) if self.parses else body

    async def generate(self, profile: Profile, constraint: Constraint | None) -> Generation:
        link, dialect = self.link, profile.dialect
        may_hide = False
        if self.parses is False and dialect:
            if await drops_prefill(link, self.request):
                warn_once("on its chat route, llama-server --skip-chat-parsing drops a prefill")
            if not self.request.get("stop"):
                may_hide = await control_tokens.may_be_hidden(link, dialect)
        headers = without_resuming(link) if dialect else None
        body, decoder = progress.with_reports(
            link, self.body(profile, constraint), ChatDecoder(link.info)
        )
        try:
            response = await link.send(body, headers=headers)
        except Refusal as refusal:
            fenced = _with_fence(body) if "initialize samplers" in refusal.message else None
            if fenced is None:
                raise
            response = await link.send(fenced, headers=headers)
        if dialect and may_hide:
            return control_tokens.PerhapsHidden(response, decoder, dialect)
        return Generation(response, decoder)


class UnparsedChatRoute(ChatRoute):
    """A server that parses is told to leave both the reasoning and the calls in the text.

    That is nearly as good as the raw route, and here the server can count its own budget.
    """

    def __init__(self, link: Link, request: Json, profile: Profile, prompt: str) -> None:
        super().__init__(link, request, profile._replace(engine_parses=False))
        self.prompt = prompt
        self.needs_checkpoints = False

    def body(self, profile: Profile, constraint: Constraint | None) -> Json:
        body = super().body(profile, constraint) | {"reasoning_format": "none"}
        return body | {"tool_choice": "none"} if body.get("tools") else body


def with_grammar(body: Json, constraint: Constraint) -> Json:
    return without(body, "response_format", "json_schema") | {"grammar": constraint.grammar}


def with_text_stops(body: Json, dialect: Dialect) -> Json:
    """Some models spell their stop marker in ordinary tokens, which ends nothing by itself."""
    given = body.get("stop") or []
    given = [given] if isinstance(given, str) else given
    if not (dialect.spelt_stops and isinstance(given, list)):
        return body
    return body | {"stop": [*given, *dialect.spelt_stops]}


def without_resuming(link: Link) -> CIMultiDict[str]:
    """With this header the server would outlive the client, and replay its own unparsed bytes."""
    headers = link.origin.headers.copy()
    headers.popall("X-Conversation-Id", None)
    return headers


def _with_fence(body: Json) -> Json | None:
    """The server's grammar for Gemma 4 opens an answer with a code fence, so a prefill must."""
    prefill = prefill_of(body)
    if not (prefill and answer_schema(body) and prefill.content.lstrip().startswith(("{", "["))):
        return None
    *earlier, last = body["messages"]
    return body | {"messages": [*earlier, last | {"content": f"```json\n{prefill.content}"}]}


def _in_servers_words(body: Json) -> Json:
    """The server reads a `tool_choice` that names tools as "auto", so it is shown only those."""
    names = chosen_names(body)
    if not names:
        return body
    tools = [
        tool
        for tool in objects_in(body.get("tools"))
        if as_object(tool.get("function")).get("name") in names
    ]
    return body | {"tools": tools, "tool_choice": "required" if forced_tools(body) else "auto"}
