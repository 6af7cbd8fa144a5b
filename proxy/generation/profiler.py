"""Makes a model's profile: which dialect reads it, and then where its reply to a request begins.

The dialect is the first of: what the user configured, what the chat template shows, and what the
model's name matches. Where a reply begins depends on the request, as a template may open reasoning
in the prompt or leave that to the model.
"""

from dataclasses import replace

from proxy.engines.discovery import named_engine
from proxy.engines.model_info import ModelInfo
from proxy.engines.openai import Engine, Route
from proxy.formats.table import Table, default_start
from proxy.generation.adaptation.template import Template
from proxy.jsonio import Json
from proxy.parsing.dialect import Dialect, Region
from proxy.profile import Extraction, Profile
from proxy.settings import Settings
from proxy.warnings import warn_once
from proxy.wire.chat_request import Prefill, prefill_of, template_arguments

EXTRACTS_REASONING = "whether it takes reasoning out"
_NO_MATCH = "neither the template nor the name matches a dialect"


class Profiler:
    def __init__(self, settings: Settings, table: Table) -> None:
        self._settings = settings
        self._table = table

    def passes_filter(self, info: ModelInfo) -> bool:
        names = [info.model, info.requested] if info.router else [info.model]
        return any(map(self._settings.passes_filter, names))

    def has_dialect_by_name(self, info: ModelInfo) -> bool:
        return bool(self._unseen(info.model, info.names).dialect)

    async def profile(self, engine: Engine) -> Profile:
        """What holds for every request to the engine's model."""
        info, template = engine.info, Template(engine)
        if not self.passes_filter(info):
            return Profile(info.model, None, "the model fails the filter")
        parses = await engine.parses()
        profile = self._configured(info.model, info.names)
        reasons = None
        if profile is None:
            profile = self._by_name(info.model, info.names)
            if found := await template.detect(self._table, profile.dialect):
                reasons = found.reasons
                profile = Profile(
                    info.model,
                    found.dialect,
                    found.why,
                    found.is_derived,
                    found.reads_calls,
                    as_text="calls" if found.history_as_text else "nothing",
                    shows_results=found.shows_results,
                )
        dialect = profile.dialect
        if parses and not profile.reads_calls:
            why = f"{_NO_MATCH}, so the engine's own parser reads it"
            return Profile(info.model, None, why, engine_parses=True)
        if dialect is None:
            return profile._replace(engine_parses=parses)
        if info.eos_token.strip() not in ("", *dialect.stops):
            dialect = replace(dialect, stops=(*dialect.stops, info.eos_token.strip()))
        if reasons is None:
            reasons = await template.shows_reasoning(dialect)
        return profile._replace(dialect=dialect, can_reason=reasons, engine_parses=parses)

    def by_reply(self, model: str, request: Json) -> Profile:
        """For an engine that could tell us nothing: only the reply names the model."""
        profile = self._unseen(model, [model])
        return self._from_table(profile, request, model) if profile.dialect else profile

    async def for_request(self, profile: Profile, engine: Engine, route: Route) -> Profile:
        """Adds where the reply begins, and what the engine will have done to it."""
        dialect, request = profile.dialect, route.request
        if dialect is None:
            return profile
        if request.get("tools") and not profile.reads_calls:
            warn_once(
                f"no call format was found for the model {profile.model!r:.200}, so chatsieve "
                "cannot read its calls: use --prompted-tools, or add a dialect (docs/models.md)"
            )
        profile = self._from_table(profile, request, " ".join(engine.info.names))
        prompt, template = route.prompt, Template(engine)
        if prompt is None and profile.start_source == "table" and dialect.think_close:
            prompt = await template.prompt_tail(request)
        if prompt is not None:
            profile = _from_prompt(profile, dialect, prompt, route)
            # A template that would open reasoning if it were on, and has not, has it off.
            if profile.reasoning == "optional" and await template.can_open_reasoning(
                dialect, request
            ):
                profile = profile._replace(has_closed_reasoning=True)
        profile = profile._replace(engine_parses=route.parses)
        told = await engine.extracts_reasoning() if profile.may_reason else None
        return with_extraction(profile, engine, route.leaves_reasoning_in_content, told)

    def _unseen(self, model: str, names: list[str]) -> Profile:
        """All that can be said without the model's template."""
        return self._configured(model, names) or self._by_name(model, names)

    def _configured(self, model: str, names: list[str]) -> Profile | None:
        settings, table = self._settings, self._table
        is_named = any(map(settings.prompts_tools, names))
        if is_named or not named_engine(settings).has_chat_api:
            why = "--prompted-tools names the model" if is_named else "the engine takes no tools"
            return Profile(model, table.named("generic"), why, as_text="tools and calls")
        if settings.dialect != "auto":
            return Profile(model, table.named(settings.dialect), "--dialect names it")
        for name in names:
            if dialect := table.mapped(name):
                return Profile(model, dialect, "the config file maps the model to it")
        return None

    def _by_name(self, model: str, names: list[str]) -> Profile:
        for name in names:
            if dialect := self._table.for_model(name):
                return Profile(model, dialect, "the model's name matches it")
        return Profile(model, None, _NO_MATCH)

    def _from_table(self, profile: Profile, request: Json, names: str) -> Profile:
        """Where the reply begins if the prompt cannot be seen."""
        assert profile.dialect
        chosen = self._settings.starts_in
        if chosen == "auto":
            start = default_start(profile.dialect, names, request | template_arguments(request))
            # What an engine's own parser leaves in the content is not reasoning.
            start = "content" if profile.engine_parses else start
            return profile._replace(starts_in=start, start_source="table")
        return profile._replace(starts_in=chosen, start_source="option")


def _from_prompt(profile: Profile, dialect: Dialect, prompt: str, route: Route) -> Profile:
    is_real = route.prompt is not None
    start, prefill = _opening_of(dialect, prompt, prefill_of(route.request) if is_real else None)
    if profile.start_source != "option":
        profile = profile._replace(starts_in=start, start_source="prompt")
    echo = ""
    if route.leaves_reasoning_in_content and not route.parses and start == "think" and not prefill:
        echo = prompt[max(map(prompt.rfind, dialect.think_open)) :]
    has_closed = bool(prefill) or dialect.closes_reasoning(prompt)
    return profile._replace(prefill=prefill, echo=echo, has_closed_reasoning=has_closed)


def with_reported_prompt(profile: Profile, prompt: str | None, request: Json) -> Profile:
    """Corrects where the reply begins, for an engine that shows its prompt only in the reply."""
    is_settled = profile.start_source == "option" or profile.extracts_reasoning == "yes"
    if prompt is None or profile.dialect is None or is_settled:
        return profile
    given = prefill_of(request) if request.get("continue_final_message") else None
    start, prefill = _opening_of(profile.dialect, prompt, given)
    return profile._replace(starts_in=start, start_source="prompt", prefill=prefill)


def _opening_of(dialect: Dialect, prompt: str, prefill: Prefill | None) -> tuple[Region, str]:
    """Where a reply to `prompt` begins, and as much of that reply as the prompt already holds."""
    text = prefill.text.strip() if prefill else ""
    if not (prefill and text and prompt.rstrip().endswith(text)):
        return dialect.region_after(prompt), ""
    at = prompt.rfind(text)
    return "think" if prefill.continues_reasoning else dialect.region_after(prompt[:at]), prompt[
        at:
    ]


def with_extraction(
    profile: Profile, engine: Engine, leaves_reasoning: bool = False, told: bool | None = None
) -> Profile:
    """Adds whether the engine takes reasoning out of this model's text, as far as that is known.

    What its replies have shown counts for more than what it has `told` a probe.
    """
    seen = engine.link.recall(EXTRACTS_REASONING, profile.model)
    seen = told if seen is None else seen
    is_guess = profile.is_reasoning_a_guess and not engine.can_render
    extraction: Extraction
    if profile.engine_parses is False or leaves_reasoning:
        extraction = "never"
    elif seen is None and is_guess and not engine.link.origin.wants_stream:
        extraction = "maybe"
    elif seen is None and is_guess:
        # The engines that parse all list their models. Any other's stream is not held up.
        extraction = "unknown" if engine.info.models else "no"
    elif seen is None:
        extraction = "maybe" if profile.engine_parses else "no"
    elif not seen:
        extraction = "no"
    elif engine.info.shows_restarts or profile.start_source != "prompt":
        extraction = "yes"
    else:
        extraction = "probably"  # it may have restarted without its parser
    return profile._replace(extracts_reasoning=extraction, splits_reasoning=not leaves_reasoning)
