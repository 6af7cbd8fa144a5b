"""All that is known of a model, for one request, in one frozen value.

The profile is made before the request is sent. The engine reads it to choose a route, the
constraint is written from it, and the reply is read by it. So those three cannot disagree about,
say, whether the reply begins inside reasoning.
"""

from typing import Literal, NamedTuple

from proxy.parsing.dialect import Dialect, Region

# Whether the engine takes the reasoning out of the text before we see it.
Extraction = Literal[
    "yes",
    "probably",  # it did before, but could have restarted unseen
    "maybe",  # it parses, and has not yet shown how
    "unknown",  # nothing is known of the engine, and a client waits for the stream
    "no",  # it has not been seen to
    "never",  # it cannot, so any reasoning in its stream is someone else's
]


class Profile(NamedTuple):
    model: str
    dialect: Dialect | None  # with none, the model's text is content as it stands
    why: str = ""  # the dialect was chosen
    is_derived: bool = False
    reads_calls: bool = True  # False for a dialect that knows only reasoning and the stop token
    # What must be written into the prompt as text, because the template would leave it out.
    as_text: Literal["nothing", "calls", "tools and calls"] = "nothing"
    shows_results: bool = True  # whether the template renders a tool's result
    can_reason: bool = True

    starts_in: Region = "content"
    start_source: Literal["option", "prompt", "table"] = "table"
    has_closed_reasoning: bool = False  # the prompt has, so the model will not open it
    prefill: str = ""  # the start of the reply, which the client wrote into the prompt
    splits_reasoning: bool = True  # False if the client wants it left in the content
    echo: str = ""  # the end of the prompt, where the client wants it in front of the reply

    is_watched: bool = False  # we ask for a stream where the client has not, as to see any loop
    engine_parses: bool | None = None  # None where only its replies can show that
    extracts_reasoning: Extraction = "no"

    @property
    def dialect_name(self) -> str:
        return self.dialect.name if self.dialect else "none"

    @property
    def is_reasoning_a_guess(self) -> bool:
        """Whether only the model's name says that the reply begins inside reasoning."""
        is_unseen = self.start_source == "table" and self.engine_parses is None
        return is_unseen and self.starts_in == "think"

    @property
    def may_reason(self) -> bool:
        if not (self.dialect and self.dialect.reasoning_ending):
            return False
        return self.starts_in == "think" or (self.can_reason and not self.has_closed_reasoning)

    @property
    def is_held_back(self) -> bool:
        """Whether the engine holds a grammar back until the reasoning has ended."""
        return self.engine_parses is None and self.extracts_reasoning in ("yes", "probably")

    @property
    def reasoning(self) -> Literal["open", "optional", "closed"]:
        """What a grammar finds at the first token that it governs."""
        if self.is_held_back:
            return "closed"
        if self.starts_in == "think":
            return "open"
        # A model that never learnt to reason could stray into the opener, and never close it.
        return "optional" if self.can_reason and not self.has_closed_reasoning else "closed"
