"""What the model is held to for one request: its calls to their schemas, its answer to its own.

An agent sends the same tools with every request, so grammars are kept. Compiling one may take a
second, and happens on a worker thread. Requests that need it meanwhile wait for that one result.
"""

import asyncio
import hashlib
from typing import NamedTuple

from cachetools import LRUCache

from proxy import workers
from proxy.engines.generation import Constraint, Purpose
from proxy.engines.openai import Route
from proxy.formats.grammar import ReplyGrammar, Start, start_after
from proxy.jsonio import Json, dumps
from proxy.parsing.dialect import Dialect
from proxy.parsing.format import Parameters as Tools
from proxy.profile import Profile
from proxy.schema.limits import WithoutLimits
from proxy.warnings import warn_once
from proxy.wire import chat_request as chat

_CACHE_SIZE = 8 * 2**20  # characters of grammar
_ENTRY_SIZE = 2000  # what an entry costs beside its grammar


class _Wanted(NamedTuple):
    """With the tools and the answer's schema, all that a grammar depends on."""

    dialect: Dialect
    start: Start
    purpose: Purpose
    must_answer: bool
    one_call: bool
    leaves_schema: bool  # to the engine
    is_precomputed: bool
    without_limits: frozenset[str]  # the tools that are held to their shape only
    excluded: frozenset[str]  # listed but forbidden, so no misspelt name may be one of them


_Key = tuple[_Wanted, bytes]


class Constraints:
    def __init__(self, cache_size: int = _CACHE_SIZE) -> None:
        self._cache: LRUCache[_Key, tuple[str, str]] = LRUCache(cache_size, _size)
        self._compiling: dict[_Key, asyncio.Task[tuple[str, str]]] = {}

    async def of(
        self, request: Json, profile: Profile, route: Route, written: str | None = None
    ) -> Constraint | None:
        """`request` is as the client asked: in the route's, the tools may have become text.

        With `written`, this is for the rest of a reply that has begun so, and has no answer yet.
        """
        dialect, settings = profile.dialect, route.link.settings
        if dialect is None:
            return None
        tools = chat.offered_tools(request) if profile.reads_calls else {}
        schema = chat.answer_schema(request)
        must_answer = written is not None and settings.rescue
        purpose: Purpose
        if tools and chat.forced_tools(request):
            purpose, schema = "forced call", None
        elif schema is not None:
            purpose = "answer"
        elif profile.reads_calls and not tools and chat.listed_tools(request):
            purpose, tools = "no call", {name: {} for name in chat.listed_tools(request)}
        else:
            purpose = "free call"
        if purpose in ("answer", "free call"):
            held = _held_tools(request, tools, settings.constrain)
            if not (held or must_answer) and purpose == "free call":
                return None
            tools = {name: tools[name] if name in held else {} for name in tools}
        if purpose not in route.enforces or _is_ruled_out(purpose, profile, request):
            return None
        start = Start(profile.reasoning)
        if written and not profile.is_held_back:
            is_long = len(written) > workers.LONG_TEXT
            start = await workers.call(is_long, start_after, dialect, profile.reasoning, written)
        leaves_schema = schema is not None and route.compiles_schemas
        if leaves_schema and not tools and (start.reasoning == "closed" or not dialect.think_close):
            return None  # the answer comes at once, so the request's own response_format serves
        is_shape = settings.constrain == "shape"
        wanted = _Wanted(
            dialect,
            start,
            purpose,
            must_answer,
            chat.wants_one_call(request),
            leaves_schema,
            route.precomputes_grammars,
            frozenset(tools.keys() - chat.strict_tools(request) if is_shape else ()),
            frozenset(chat.listed_tools(request).keys() - tools.keys()),
        )
        grammar, before_answer = await self._grammars(wanted, tools, schema)
        return Constraint(purpose, grammar, schema if leaves_schema else None, before_answer)

    async def _grammars(
        self, wanted: _Wanted, tools: Tools, schema: Json | None
    ) -> tuple[str, str]:
        key = wanted, hashlib.sha256(dumps([tools, schema])).digest()
        if key in self._cache:
            return self._cache[key]
        if key not in self._compiling:
            self._compiling[key] = asyncio.create_task(self._add(key, tools, schema))
        return await asyncio.shield(self._compiling[key])  # one client may leave, others stay

    async def _add(self, key: _Key, tools: Tools, schema: Json | None) -> tuple[str, str]:
        try:
            grammars = await workers.call(True, _compile, key[0], tools, schema)
        finally:
            del self._compiling[key]
        if _size(grammars) <= self._cache.maxsize:
            self._cache[key] = grammars
        return grammars


def _size(grammars: tuple[str, str]) -> int:
    return _ENTRY_SIZE + sum(map(len, grammars))


def _held_tools(request: Json, tools: Tools, setting: str) -> set[str]:
    """The tools whose schema binds a call that the model chose to make."""
    if setting in ("shape", "always"):
        return set(tools)
    return chat.strict_tools(request) & tools.keys() if setting == "strict" else set()


def _is_ruled_out(purpose: Purpose, profile: Profile, request: Json) -> bool:
    has_own_grammar = chat.has_own_grammar(request)
    if purpose in ("free call", "no call"):
        dialect = profile.dialect
        assert dialect
        # A grammar begins after the prefill, and cannot know of a call that has begun there.
        may_be_in_a_call = profile.prefill and (
            dialect.routes_by_header or any(marker in profile.prefill for marker in dialect.markers)
        )
        # llama-server refuses a grammar beside ignore_eos.
        return has_own_grammar or bool(may_be_in_a_call or request.get("ignore_eos"))
    if has_own_grammar:
        warn_once(
            "a request has a grammar of its own, so its tool_choice and response_format "
            "are not enforced"
        )
    elif profile.prefill:
        warn_once("after a prefill, tool_choice and response_format are not enforced")
    return has_own_grammar or bool(profile.prefill)


def _compile(wanted: _Wanted, tools: Tools, schema: Json | None) -> tuple[str, str]:
    """The grammar, and the one for what comes before an answer whose schema the engine compiles."""
    tools = {
        name: WithoutLimits(parameters) if name in wanted.without_limits else parameters
        for name, parameters in tools.items()
    }
    dialect, start = wanted.dialect, wanted.start
    reply = ReplyGrammar(dialect, start.reasoning, wanted.is_precomputed, start, wanted.excluded)
    if wanted.purpose == "free call":
        return reply.free(tools, wanted.one_call, wanted.must_answer), ""
    if wanted.purpose == "no call":
        return reply.free({}, wanted.one_call, wanted.must_answer, withheld=tools), ""
    if not wanted.leaves_schema:
        return reply.forcing(tools, wanted.one_call, schema), ""
    calls = reply.forcing(tools, wanted.one_call) if tools else ""
    return calls, ReplyGrammar(dialect, start.reasoning, written=start).up_to_content()
