"""Decides what goes upstream for a chat request, and how its reply is to be read."""

import logging
from collections.abc import Awaitable
from dataclasses import dataclass, replace

from proxy.engines.cache import MAX_ENTRIES
from proxy.engines.client import Client, under_way
from proxy.engines.probes import Probes, new_cache
from proxy.engines.survey import Backend, Credentials, Survey
from proxy.formats.grammar import Reasoning
from proxy.formats.table import Table, default_start
from proxy.generation import adapt, aliases, history, prompted
from proxy.generation.picking import Pick, Picker
from proxy.generation.reading import ChoiceReader, Recipe
from proxy.jsonio import Json
from proxy.parsing.dialect import Dialect, Region
from proxy.parsing.options import Options
from proxy.settings import Settings
from proxy.wire import chat_request as chat

log = logging.getLogger("chatsieve")


@dataclass
class Plan:
    asked: Json  # what the client wants, in today's terms
    sent: Json
    backend: Backend
    probes: Probes
    pick: Pick
    prompt_tail: str | None = None
    parses_itself: bool = False
    has_control_markers: bool = False
    # The request was changed for this dialect, so its reply is parsed whatever model it names.
    is_binding: bool = False


class Planner:
    def __init__(self, settings: Settings, table: Table, client: Client) -> None:
        self._settings = settings
        self._picker = Picker(settings, table)
        self._client = client
        self._survey = Survey(client)
        self._probe_cache = new_cache()
        self._splits: dict[tuple[str, str], bool] = {}
        self._warned: set[str] = set()

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)

    async def look_ahead(self, credentials: Credentials) -> Awaitable[Backend]:
        """Begins the part of `backend` that needs nothing from the request's body."""
        return await under_way(self._survey.upstream(credentials))

    async def backend(
        self, request: Json, credentials: Credentials, ahead: Awaitable[Backend] | None = None
    ) -> Backend:
        model = aliases.resolve(request, self._settings.aliases).get("model")
        found = await (ahead or self._survey.upstream(credentials))
        return await self._survey.backend(
            found, model if isinstance(model, str) else "", credentials
        )

    def passes_filter(self, backend: Backend) -> bool:
        names = [backend.model, backend.requested] if backend.front else [backend.model]
        return any(map(self._settings.passes_filter, names))

    async def plan(
        self, request: Json, backend: Backend, credentials: Credentials, translated: bool
    ) -> Plan:
        request = aliases.resolve(request, self._settings.aliases)
        probes = Probes(self._client, self._probe_cache, backend, credentials)
        pick = Pick(None, "the model fails the filter")
        if self.passes_filter(backend):
            pick = await self._picker.with_template(backend.names, probes)
        plan = Plan(chat.from_legacy(request), request, backend, probes, pick)
        if pick.row or translated:
            plan.sent = await self._adapt(plan, translated)
            plan.is_binding = translated or plan.sent != request
        return plan

    def recipe(self, plan: Plan, reply_model: str) -> Recipe | None:
        """None leaves the reply untouched."""
        settings, pick = self._settings, plan.pick
        model = reply_model or plan.backend.model
        if not plan.is_binding:
            if not settings.passes_filter(model):
                return None
            if plan.backend.engine == "unknown" or not pick.row:
                pick = self._picker.without_template([model])
            if not pick.row:
                return None
        row = pick.row
        if row and plan.backend.eos_token.strip() not in ("", *row.stops):
            row = replace(row, stops=(*row.stops, plan.backend.eos_token.strip()))
        asked = plan.asked
        splits = self._upstream_splits(plan, model)
        start: Region = "content" if splits or not row else self._start(plan, row, model)
        used_ids = chat.earlier_call_ids(plan.sent) if row and row.ids == "numbered" else []
        options = Options(
            starts_in=start,
            tools=chat.offered_tools(asked),
            used_ids=tuple(used_ids),
            one_call=asked.get("parallel_tool_calls") is False,
            json_mode=chat.answer_schema(asked) is not None,
            stream_arguments=settings.stream_arguments and bool(asked.get("stream")),
        )
        continues = plan.sent.get("continue_final_message")
        prefill = len(chat.text_of(chat.last_message(asked).get("content"))) if continues else 0
        return Recipe(
            model,
            row,
            pick.why,
            options,
            trusts_prompt_text=settings.starts_in == "auto" and not splits,
            prefill=prefill,
            may_be_split=plan.parses_itself and splits is None and start == "think",
        )

    def learn(self, plan: Plan, reader: ChoiceReader) -> None:
        """What a finished choice shows about the upstream."""
        row = reader.recipe.row
        if reader.upstream_splits is not None:
            self._splits[plan.backend.identity, reader.recipe.model] = reader.upstream_splits
            if len(self._splits) > MAX_ENTRIES:
                del self._splits[next(iter(self._splits))]
        # With --special, a reply that the model ended itself ends in its stop token.
        ended_itself = reader.finish_reason == "stop" and not plan.asked.get("stop")
        may_hide = plan.has_control_markers and ended_itself
        if row and may_hide and not reader.last_text.rstrip().endswith(row.stops):
            self.warn_once(
                f"llama-server hides the markers of the dialect {row.name}, so calls cannot "
                "be read: start it with --special"
            )

    async def _adapt(self, plan: Plan, translated: bool) -> Json:
        backend, probes, row = plan.backend, plan.probes, plan.pick.row
        is_vllm = backend.engine == "vllm"
        request = adapt.for_translation(plan.asked, backend, row) if translated else plan.asked
        if row and plan.pick.prompted:
            request = prompted.as_text(request, row)
        elif "messages" in request:
            request = request | {"messages": history.mend(request["messages"], row, is_vllm)}
        interjects = translated and history.has_user_after_result(request["messages"])
        if interjects and await probes.refuses_user_after_result():
            request["messages"] = history.without_user_after_result(request["messages"])
        if not row or backend.engine == "unknown":
            return request
        forces = chat.forced_tools(request) or chat.answer_schema(request)
        guesses = self._settings.starts_in == "auto" and bool(row.think_close)
        # vLLM also returns the real prompt, but too late for a grammar, and not for every model.
        if guesses or (translated and "reasoning_effort" in request):
            plan.prompt_tail = await probes.prompt_tail(request)
            if plan.prompt_tail is None and translated:
                # Agents always send an effort, and some templates refuse levels that they lack.
                plain = adapt.without_effort(request)
                plan.prompt_tail = await probes.prompt_tail(plain)
                request = request if plan.prompt_tail is None else plain
        plan.parses_itself = bool(await probes.parses_itself())
        needs_markers = row.special or row.bare == "never"
        if needs_markers and not (is_vllm or plan.parses_itself):
            found = await probes.has_control_markers(row)
            plan.has_control_markers = row.special if found is None else found
        situation = adapt.Situation(
            row,
            await self._reasoning(plan, row) if forces else "optional",
            bool(self._upstream_splits(plan, backend.model)) if is_vllm else plan.parses_itself,
            self.warn_once,
        )
        if is_vllm:
            return adapt.for_vllm(request, situation, wants_prompt=guesses)
        return adapt.for_llama_server(request, situation)

    def _upstream_splits(self, plan: Plan, model: str) -> bool | None:
        """Whether the upstream takes the reasoning out of this model's text, if that is known."""
        if plan.backend.engine == "llama-server" and plan.asked.get("reasoning_format") == "none":
            return False
        return self._splits.get((plan.backend.identity, model))

    def _start(self, plan: Plan, row: Dialect, model: str) -> Region:
        if self._settings.starts_in != "auto":
            return self._settings.starts_in
        if plan.prompt_tail is not None:
            return row.region_after(plan.prompt_tail)
        switches = plan.sent | chat.template_arguments(plan.sent)
        return default_start(row, " ".join([model, *plan.backend.names[1:]]), switches)

    async def _reasoning(self, plan: Plan, row: Dialect) -> Reasoning:
        if self._start(plan, row, plan.backend.model) == "think":
            return "open"
        if (plan.prompt_tail or "").rstrip().endswith(row.think_close + row.content_open):
            return "closed"
        # A model that never learnt to reason could stray into the opener, and never close it.
        return "closed" if await plan.probes.knows_reasoning(row) is False else "optional"
