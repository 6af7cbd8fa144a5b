"""What the parser needs from a way of writing calls.

The parser reads what all models share: reasoning, content, and the markers around a call. Between
a call's opener and its closer it hands over to a `Format`, which reads the name and the arguments.
A model that puts a header before each message, to say where the message goes, also has a `Router`.

Both are frozen dataclasses whose fields come from the model's dialect. They live in proxy/formats/,
which nothing in this package imports.
"""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, runtime_checkable

from proxy.jsonio import Json
from proxy.parsing.buffer import Buffer, Markers, Reading
from proxy.parsing.events import Region
from proxy.parsing.tools import Tools

if TYPE_CHECKING:
    from proxy.parsing.attempt import Attempt
    from proxy.parsing.dialect import Dialect
    from proxy.schema.compiler.grammar import SchemaGrammar

Parameters = Mapping[str, Any]  # each tool's, by its name
# The prompt has opened reasoning, leaves that to the model, or has closed it.
Reasoning = Literal["open", "optional", "closed"]

# The wildcards of `Format.starts`. Unicode keeps these two codes out of all text.
BLANK = "\ufdd0"  # any blank space, or none
NAME = "\ufdd1"  # any name


class Format(Protocol):
    # The character that tells this format from the dialect's others, or "" if a name comes first.
    first_character: ClassVar[str]
    # Whether several calls may stand in square brackets.
    takes_lists: ClassVar[bool]
    # Whether a call ends with a bracket of its own, so that it is whole without its closer.
    ends_with_bracket: ClassVar[bool]

    @property
    def closers(self) -> tuple[str, ...]:
        """The format's own closing markers, which mean nothing once a call has ended."""

    def read(self, attempt: "Attempt") -> Reading[None]:
        """Reads one call's name and arguments into `attempt`, or raises `Malformed`."""

    def begins_here(self, attempt: "Attempt") -> Reading[bool]:
        """Whether a further call follows with no opener of its own. Reads nothing."""

    def write(self, dialect: "Dialect", name: str, arguments: Json, position: int) -> str:
        """What `read` reads, for the call at this position in its reply."""

    def grammar(self, grammar: "SchemaGrammar", dialect: "Dialect", tools: Tools) -> str:
        """The GBNF for what `read` reads: one call to any of `tools`, which fits its schema."""

    def starts(self, dialect: "Dialect", name: str) -> Iterable[str]:
        """How a call to `name` begins, as far as is needed to tell it from a mention of the tool.
        `grammar` must accept each of these."""


class Header(NamedTuple):
    region: Region
    recipient: str  # the tool that the message is for, or ""


class Start(NamedTuple):
    """Where a reply stands at the first token that a grammar governs."""

    reasoning: Reasoning
    begun: str = ""  # the part of a closer, or of a message's header, that is already written


class ReplyLayout(Protocol):
    """The GBNF for a reply from its `Start` on."""

    def forcing(self, tools: Tools, one_call: bool, answer: str | None) -> str:
        """Any reasoning, and then calls to `tools` or content that is the rule `answer`."""

    def up_to_content(self) -> str:
        """Any reasoning, and what the model writes just before its answer."""

    def free(self, tools: Tools, one_call: bool, must_answer: bool, withheld: Tools) -> str:
        """Free text, apart from any calls in it."""


@runtime_checkable
class Router(Protocol):
    @property
    def header_starts(self) -> Markers:
        """What a header can begin with."""

    @property
    def message_starts(self) -> tuple[str, ...]:
        """Those of the above that are never ordinary text."""

    def read_header(self, buffer: Buffer, dialect: "Dialect") -> Reading[Header | None]:
        """Reads through the header's closer, or to the reply's end. None if it is no header."""

    def read_arguments(self, attempt: "Attempt") -> Reading[None]:
        """Reads the body of a message whose header named a tool."""

    def reasoning_tags(self, dialect: "Dialect") -> tuple[str, str]:
        """The text that begins a message of reasoning, and the text that ends it."""

    def after_reasoning(self, dialect: "Dialect") -> str:
        """The text that ends a message of reasoning and begins the next message."""

    def before_content(self) -> str:
        """The header of a message that is the answer."""

    def start_after(self, dialect: "Dialect", written: str) -> Start:
        """Where a reply stands whose text so far holds no content and no call."""

    def layout(self, grammar: "SchemaGrammar", dialect: "Dialect", start: Start) -> ReplyLayout: ...
