"""Turns what a client asked into what the engine is sent, and says what it changed."""

from proxy.engines.openai import Engine
from proxy.formats.detection import calls_as_text
from proxy.generation import prompted
from proxy.generation.adaptation import calls, mending, mends
from proxy.generation.adaptation.reasoning_memory import ReasoningMemory
from proxy.generation.adaptation.template import Template
from proxy.jsonio import Json, objects_in
from proxy.profile import Profile
from proxy.settings import Settings
from proxy.wire import chat_request as chat
from proxy.wire.errors import bad_field


class Adapter:
    def __init__(self, settings: Settings) -> None:
        self.memory = ReasoningMemory() if settings.restore_reasoning else None

    async def adapt(self, asked: Json, profile: Profile, engine: Engine) -> tuple[Json, list[str]]:
        request, dialect, origin = asked, profile.row, engine.link.origin
        if dialect and not set(chat.forced_tools(request)) <= chat.listed_tools(request).keys():
            raise bad_field("tool_choice", "names a tool that is not in tools")
        if origin.is_translated:
            request = engine.in_own_terms(_completed(request, profile, engine.info.sees_images))
        given = request.get("messages")
        if not (given and given == objects_in(given)):
            return request, []  # the engine gives its own error
        messages = self.memory.restored(origin.credentials, given) if self.memory else given
        changes = ["dropped reasoning is put back"] * (messages is not given)
        if dialect and profile.as_text == "tools and calls":
            changes.append("the tools, calls and results are written as text")
            request = prompted.as_text(request | {"messages": messages}, dialect)
        else:
            mended = calls.mend(messages, dialect, engine.reads_any_history)
            changes += ["earlier calls are made acceptable"] * (mended != messages)
            if dialect and profile.as_text == "calls":
                changes.append("earlier calls are written as text")
                mended = calls_as_text(mended, dialect, keep_results=profile.shows_results)
            request = request | {"messages": mended}
        return await mending.mend(request, Template(engine), changes), changes


def _completed(request: Json, profile: Profile, sees_images: bool) -> Json:
    """Completes a chat request that was translated from another API's."""
    request = request | {"stream": True, "stream_options": {"include_usage": True}}
    arguments = chat.template_arguments(request)
    if profile.row and "enable_thinking" in arguments:
        switches = dict.fromkeys(profile.row.think_switches, arguments["enable_thinking"])
        request["chat_template_kwargs"] = switches | arguments
    if not sees_images:
        request["messages"] = [mends.without_images(message) for message in request["messages"]]
    return request
