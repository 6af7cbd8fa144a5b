"""What the model is held to for one request: a call that it must make, or an answer in JSON."""

from proxy.engines.generation import Constraint
from proxy.engines.openai import Route
from proxy.formats.grammar import ReplyGrammar
from proxy.profile import Profile
from proxy.warnings import warn_once
from proxy.wire import chat_request as chat

_OWN_GRAMMARS = ("grammar", "structured_outputs", "structural_tag")


async def constraint_for(profile: Profile, route: Route) -> Constraint | None:
    request, row = route.request, profile.row
    forces = profile.reads_calls and bool(chat.forced_tools(request))
    schema = chat.answer_schema(request)
    if row is None or not (forces or schema):
        return None
    if ("forced call" if forces else "answer") not in route.enforces:
        return None
    if any(request.get(key) for key in _OWN_GRAMMARS):
        warn_once(
            "a request has a grammar of its own, so its tool_choice and response_format "
            "are not enforced"
        )
        return None
    if profile.prefill:
        warn_once("after a prefill, tool_choice and response_format are not enforced")
        return None
    tools = chat.offered_tools(request) if profile.reads_calls else {}
    one_call = chat.wants_one_call(request)

    def grammar() -> ReplyGrammar:
        return ReplyGrammar(row, profile.reasoning)

    if forces or schema is None:
        return Constraint("forced call", grammar().forcing(tools, one_call, None))
    if route.compiles_schemas:
        if not tools and (profile.reasoning == "closed" or not row.think_close):
            return None  # the answer comes at once, so the request's own response_format serves
        calls = grammar().forcing(tools, one_call, None) if tools else ""
        return Constraint("answer", calls, schema, grammar().up_to_content())
    if schema.keys() - {"type"}:
        warn_once("on llama-server, a json_schema is enforced only as valid JSON")
    root = str(schema["type"]) if schema.get("type") in ("object", "array") else "value"
    return Constraint("answer", grammar().forcing(tools, one_call, root))
