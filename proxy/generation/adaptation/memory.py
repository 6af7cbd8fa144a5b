"""The one memory of what clients have sent: their conversations, and the reasoning they may drop.

A client sends its whole history with every request, so a conversation is recognised by its
messages. Each request makes a `Conversation`, which begins as a copy of what was decided for the
`previous` one: the order of its tools, the notes that we added, and the reasoning that is kept.

Everything here is kept apart by API key, and none of it is needed for a right reply. What is
forgotten costs only the time to process a prompt again.
"""

import hashlib
import secrets
from dataclasses import dataclass, field
from itertools import accumulate, takewhile
from typing import NamedTuple

from cachetools import LRUCache

from proxy.engines.deltas import REASONING_KEYS
from proxy.engines.model_info import Credentials
from proxy.generation.adaptation.mends import SYSTEM_ROLES
from proxy.jsonio import Json, dumps, objects_in
from proxy.wire.chat_request import text_of

MAX_SIZE = 32 * 2**20  # characters
MAX_REPLIES = 4000
MAX_CONVERSATIONS = 256
_MESSAGE_SIZE = 200  # what a message costs beside its text, both here and in a prompt
_TEMPLATE_SIZE = 2000  # what a template may write of its own


class Note(NamedTuple):
    """Text that we add to the end of a message."""

    place: int
    topic: str
    text: str  # empty if the topic no longer applies
    is_from_user: bool  # after a result, it is then a message of its own


@dataclass(eq=False)
class Conversation:
    """A conversation as one request has it."""

    owner: bytes  # a digest of the API key
    model: str
    messages: list[Json]  # as the client sent them; empty if they were too large to keep
    digests: list[bytes]  # of each message, whatever its reasoning
    chain: list[bytes]  # of each message with all that came before it
    ends: list[int]  # the size up to the end of each message
    said: frozenset[bytes]  # the digests of all but the system messages
    answered: int  # how many messages stand before the assistant's last

    id: str = field(default_factory=lambda: secrets.token_hex(6))
    previous: "Conversation | None" = None  # its last request, until this one is sent
    shared: int = 0  # how many messages at the start are the same as in that one

    tools: list[Json] = field(default_factory=list)  # that the request has
    listed_tools: list[Json] = field(default_factory=list)  # that the prompt begins with
    notes: list[Note] = field(default_factory=list)
    keeps_reasoning_from: int = 0  # it moves on when the context has no room for more
    template_arguments: Json = field(default_factory=dict)
    system: bytes = b""  # a digest of the system message, the tools and those arguments
    size: int = 0  # with the tools, and all that we add
    prompt_tokens: int = 0  # as the engine reported
    prompt_start: tuple[int, int] | None = None  # the length and hash of what the engine holds
    is_preloaded: bool = False  # the engine holds the start of the next prompt

    @property
    def text_size(self) -> int:
        return self.size - _MESSAGE_SIZE * len(self.ends)

    @property
    def most_tokens(self) -> int:
        """That its prompt can have. No token is shorter than a byte."""
        earlier = self.continued
        if earlier and earlier.prompt_tokens:
            return earlier.prompt_tokens + self.size - earlier.size
        return self.size + _TEMPLATE_SIZE

    @property
    def continued(self) -> "Conversation | None":
        """The last request, if this one only adds to it."""
        previous = self.previous
        return previous if previous and self.shared == len(previous.digests) else None

    def tell(self, topic: str, text: str, place: int, is_from_user: bool = False) -> None:
        """Adds a note, unless the last one on this topic says the same."""
        if text != self.told(topic):
            self.notes.append(Note(place, topic, text, is_from_user))

    def told(self, topic: str) -> str:
        return next((note.text for note in reversed(self.notes) if note.topic == topic), "")


class Memory:
    def __init__(self) -> None:
        # A conversation is its own key, so it can be looked at without counting as used.
        self._entries = LRUCache[bytes | Conversation, str | Conversation](MAX_SIZE, _size)

    def recognise(self, conversation: Conversation) -> None:
        """Links a new request to the last one of its conversation, if that is known."""
        known = self._beside(conversation)
        previous = _continued(conversation, known) or _edited(conversation, known)
        if previous is None:
            return
        pairs = zip(previous.digests, conversation.digests, strict=False)
        shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        conversation.id, conversation.previous, conversation.shared = previous.id, previous, shared
        # A note in a message that has had no answer yet is decided anew.
        settled = min(shared, conversation.answered)
        conversation.notes = [note for note in previous.notes if note.place < settled]
        if conversation.continued:
            conversation.keeps_reasoning_from = previous.keeps_reasoning_from

    def alike(self, new: Conversation) -> Conversation | None:
        """The latest request with the same first message and tools, as one before a compaction."""
        known = (old for old in reversed(self._beside(new)) if old.digests[0] == new.digests[0])
        tools = sorted(map(dumps, new.tools))
        return next((old for old in known if sorted(map(dumps, old.tools)) == tools), None)

    def keep(self, conversation: Conversation) -> None:
        """Its request is sent. An edit may be a fork, so only a request that was continued goes."""
        if continued := conversation.continued:
            self._entries.pop(continued, None)
        conversation.previous = None
        if conversation.size > MAX_SIZE // 4:
            conversation.messages = []
        if _size(conversation) <= MAX_SIZE // 2:
            self._entries[conversation] = conversation

    def keep_text(self, key: bytes, text: str) -> None:
        if len(text) <= MAX_SIZE // 4:
            self._entries[key] = text

    def text(self, key: bytes) -> str:
        return str(self._entries.get(key, ""))

    def _beside(self, conversation: Conversation) -> list[Conversation]:
        """Those of the same key and model, oldest first."""
        return [
            each
            for each in self._entries
            if isinstance(each, Conversation)
            and (each.owner, each.model) == (conversation.owner, conversation.model)
        ]


def conversation_of(credentials: Credentials, model: str, request: Json) -> Conversation:
    keys = sorted({value.removeprefix("Bearer ") for value in credentials.values()})
    owner, messages = _digest(dumps(keys)), request["messages"]
    digests, sizes, said, answered = [], [], set(), 0
    for at, message in enumerate(messages):
        role, content = message.get("role"), message.get("content")
        # Clients move `cache_control` from part to part, and turn a text into a part to hold it.
        media = [part for part in objects_in(content) if "text" not in part]
        calls = message.get("tool_calls") or message.get("tool_call_id")
        data = dumps([role, text_of(content), media, calls])
        digests.append(_digest(data))
        sizes.append(len(data) + len(reasoning_of(message)) + _MESSAGE_SIZE)
        if role not in SYSTEM_ROLES:
            said.add(digests[-1])
        answered = at if role == "assistant" else answered
    chain = list(accumulate(digests, lambda before, own: _digest(before + own), initial=owner))[1:]
    ends = list(accumulate(sizes))
    return Conversation(owner, model, messages, digests, chain, ends, frozenset(said), answered)


def reasoning_of(message: Json) -> str:
    """Some clients send a blank, for the APIs that insist on the field."""
    texts = (str(message.get(key) or "").strip() for key in REASONING_KEYS)
    return next(filter(None, texts), "")


def _continued(new: Conversation, known: list[Conversation]) -> Conversation | None:
    links = set(new.chain)
    starts = [old for old in known if old.chain[-1] in links]
    return max(reversed(starts), key=lambda old: len(old.chain), default=None)


def _edited(new: Conversation, known: list[Conversation]) -> Conversation | None:
    """The one that has most in common with `new`, if that is at least half of what was said."""
    if not new.answered:
        return None
    best = max(reversed(known), key=lambda old: len(old.said & new.said), default=None)
    return best if best and 2 * len(best.said & new.said) >= max(len(best.said), 1) else None


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _size(entry: str | Conversation) -> int:
    if isinstance(entry, str):
        return max(len(entry), MAX_SIZE // MAX_REPLIES)
    dropped = 0 if entry.messages else entry.ends[-1] - _MESSAGE_SIZE * len(entry.ends)
    return max(entry.size - dropped, MAX_SIZE // MAX_CONVERSATIONS)
