"""One dialect of the delimiter table: how one family of models writes a reply.

The fields here are those that every dialect has. The fields for the inside of a call belong to the
dialect's formats, in proxy/formats/calls/. The examples in the comments describe this made-up
reply, and docs/models.md explains each field to users:

    <plan>Look first.</plan><say>One moment.</say><calls><call>...</call></calls><bye>
"""

from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

from proxy.parsing.events import Region as Region
from proxy.parsing.format import Format, Router

# The ways to write one marker, as literal text. The first is the one that a grammar forces.
Spellings = Annotated[tuple[str, ...], "marker"]

_TAIL = 256  # enough of a prompt to hold a reasoning opener and the blank space after it


def first(spellings: Spellings) -> str:
    return spellings[0] if spellings else ""


@dataclass(frozen=True)
class Dialect:
    name: str
    body: tuple[str, ...] = ()  # the names of `formats`
    formats: tuple[Format, ...] = ()  # the first is the model's own, which a grammar forces
    router: Router | None = None
    also_reads: tuple[str, ...] = ()  # the names of `fallbacks`
    fallbacks: tuple["Dialect", ...] = ()  # other wrappers that the model slips into

    models: tuple[str, ...] = ()  # parts of model names: "acme-7b"
    detect: bool = True
    special: bool = False  # the markers are control tokens, which llama-server hides by default
    ids: Literal["free", "nine", "numbered"] = "free"

    # Where a reply begins when the engine cannot tell.
    starts_in: Region = "content"
    think_models: tuple[str, ...] = ()
    content_models: tuple[str, ...] = ()
    think_switches: tuple[str, ...] = ()  # template arguments: "enable_thinking"

    think_open: Spellings = ()  # <plan>
    think_close: Spellings = ()  # </plan>
    content_open: Spellings = ()  # <say>
    content_close: Spellings = ()  # </say>
    content_lead: Spellings = ()  # a word before the answer, which is text anywhere else
    message_start: Spellings = ()  # begins each further message, where a reply may have several
    stops: Spellings = ()  # <bye>, which counts only at the reply's end
    text_stops: tuple[str, ...] = ()  # those of `stops` that may be spelt in ordinary tokens
    drop: Spellings = ()  # tokens that mean nothing wherever they stand
    call_ends_reasoning: bool = False

    section_open: Spellings = ()  # <calls>
    section_close: Spellings = ()  # </calls>
    section_stems: Spellings = ()  # <cal, which begins a misspelt opener such as <cals>
    section_holds_one_call: bool = False
    call_open: Spellings = ()  # <call>
    call_close: Spellings = ()  # </call>
    loose_open: Spellings = ()  # an opener that could also be ordinary text, such as a code fence
    bare: Literal["never", "start", "whole"] = "never"  # where a call needs no opener
    call_list: bool = False  # <call>[..., ...]</call>
    name_prefix: Spellings = ()  # "tools." in tools.read_file; numbered ids hold it too
    announces_calls: bool = False  # a call's message begins with the tool's name: to=grep<:><call>
    announce_open: Spellings = ()  # to=
    announce_close: Spellings = ()  # <:>

    def __hash__(self) -> int:
        return hash(self.name)  # a request looks its dialect up in several caches

    @property
    def dropped(self) -> tuple[str, ...]:
        return self.drop + self.message_start

    @property
    def has_bare_names(self) -> bool:
        """Whether a reply may begin with a tool's name, and no opener or bracket before it."""
        return self.bare != "never" and not self.takes_lists

    @property
    def usual_prefix(self) -> str:
        """What the model writes before a tool's name, if anything."""
        return first(self.name_prefix)

    @property
    def takes_lists(self) -> bool:
        return any(format.takes_lists for format in self.formats)

    @property
    def routes_by_header(self) -> bool:
        """Whether each message has a header that makes it reasoning, content or a call."""
        return self.router is not None

    @property
    def parts(self) -> tuple[Any, ...]:
        """The dataclasses that hold the dialect's fields between them."""
        return (self, *self.formats, *([self.router] if self.router else []))

    @property
    def markers(self) -> tuple[str, ...]:
        """Every literal marker of the dialect and of its formats, once each."""
        groups = [
            getattr(part, field.name)
            for part in self.parts
            for field in fields(part)
            if field.type == Spellings
        ]
        groups += [fallback.markers for fallback in self.fallbacks]
        return tuple(dict.fromkeys(marker for group in groups for marker in group))

    @property
    def reasoning_tags(self) -> tuple[str, str] | None:
        """The opener that starts a reasoning budget, and the closer to force once it is spent."""
        if self.router:
            return self.router.reasoning_tags(self)
        return (self._apart(self.think_open[0]), self.think_close[0]) if self.think_open else None

    @property
    def after_reasoning(self) -> str:
        """What the model writes to end its reasoning, up to where its answer's opener may stand."""
        if self.router:
            return self.router.after_reasoning(self)
        return "".join(self.think_close[:1] + self.message_start[:1])

    @property
    def reasoning_ending(self) -> str:
        """Ends reasoning wherever it is appended. The line break closes any open code span."""
        return f"\n{self.after_reasoning}" if self.think_close else ""

    @property
    def before_content(self) -> str:
        if self.router:
            return self.router.before_content()
        return self._apart("".join((self.content_open + self.content_lead)[:1]))

    def _apart(self, opener: str) -> str:
        """An opener that begins with a word must not run into the role before it."""
        return f" {opener}" if self.message_start and opener[:1].isalnum() else opener

    @property
    def spelt_stops(self) -> tuple[str, ...]:
        """A dialect that extends another may have replaced the stops that `text_stops` is about."""
        return tuple(stop for stop in self.text_stops if stop in self.stops)

    def region_after(self, prompt: str) -> Region:
        """Where a reply to `prompt` begins."""
        return "think" if prompt[-_TAIL:].rstrip().endswith(self.think_open) else "content"

    def closes_reasoning(self, prompt: str) -> bool:
        """Whether `prompt` ends so that the model will not reason."""
        # Where a reply is several messages, the same closer ends the user's message.
        closers = () if self.message_start else self.think_close
        return prompt[-_TAIL:].rstrip().endswith(closers + self.content_open)
