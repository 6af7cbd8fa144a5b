"""The model's own turns, cut out of the renderings of the probes.

A turn is what follows the question, up to the next message's text. So it begins with the header
that the generation prompt has too, and it ends with the header of the message after it.
"""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from proxy.formats.derivation import markers, probes
from proxy.formats.derivation.probes import Call

_LONGEST_HEADER = 400
_LONGEST_ENDING = 400  # some templates list all the tools again before the next message
_ID_PREFIX = "functions."

_CALLS = {
    "one_call": (probes.PLAIN,),
    "nested_call": (probes.NESTED,),
    "two_calls": (probes.PLAIN, probes.NESTED),
    "reasoned_call": (probes.PLAIN,),
    "empty_call": (probes.EMPTY,),
}


class Reply(NamedTuple):
    """A turn, divided where the model would have begun to write."""

    prompt: str
    text: str
    calls: tuple[Call, ...] = ()


class Turns:
    def __init__(self, renderings: Mapping[str, str | None], source: str, eos_token: str) -> None:
        self.source = source
        self.eos_token = eos_token.strip()
        self._renderings = renderings
        self._turns = _without_shared_preamble(
            {probe: _turn(text or "") for probe, text in renderings.items()}
        )
        self.reply = cache(self._reply)
        for plain, reasoned in (("answer", "reasoned_answer"), ("one_call", "reasoned_call")):
            if self.was_refused(plain):  # a template may insist on reasoning in every turn
                self._turns[plain] = self[reasoned].replace(probes.THOUGHT, "")
        self._prompts = [self[probe] for probe in ("prompt", "thinking_on", "no_tools")]

    def __getitem__(self, probe: str) -> str:
        """Empty where the template refused the probe."""
        return self._turns.get(probe, "")

    def whole(self, probe: str) -> str:
        return self._renderings.get(probe) or ""

    def was_refused(self, probe: str) -> bool:
        return self._renderings.get(probe, "") is None

    @property
    def hides_calls(self) -> bool:
        """Whether the template offers tools to the model, and leaves its calls out of history."""
        return probes.PLAIN.name in self.whole("prompt") and not self.shows_calls

    @property
    def shows_results(self) -> bool:
        return probes.RESULT in self.whole("one_call") + self.whole("reasoned_call")

    @property
    def shows_calls(self) -> bool:
        return probes.WORD in self.reply("one_call").text

    @property
    def ending(self) -> str:
        """What follows the text of an answer."""
        return self["answer"].partition(probes.ANSWER)[2][:_LONGEST_ENDING]

    def _reply(self, probe: str) -> Reply:
        turn = self[probe]
        size, prompt = max((markers.shared_start(turn, item), item) for item in self._prompts)
        # A template may put a last instruction before the generation prompt, and not in history.
        role = markers.last(prompt[markers.shared_start(prompt, turn) :])
        if role and turn.startswith(role, size):
            size += len(role)
        return Reply(turn[:size], turn[size:], _CALLS.get(probe, ()))

    def replies_with_calls(self) -> dict[str, Reply]:
        """Those in which the template wrote every call. Some write only one, or refuse two."""
        replies = {probe: self.reply(probe) for probe in _CALLS}
        return {
            probe: reply
            for probe, reply in replies.items()
            if all(call.name in reply.text for call in reply.calls)
        }

    def with_ids_as_names(self) -> "Turns":
        """For a template that prints a call's id where its name belongs, as Kimi's do.

        Its model writes ids that hold the name, and the probes' own ids do not.
        """

        def renamed(probe: str, text: str) -> str:
            for number, call in enumerate(_CALLS.get(probe, ())):
                text = text.replace(call.id, f"{_ID_PREFIX}{call.name}:{number}")
            return text

        renderings = {
            probe: text and renamed(probe, text) for probe, text in self._renderings.items()
        }
        return Turns(renderings, self.source, self.eos_token)

    def with_turn(self, probe: str, text: str) -> "Turns":
        """As if the template had answered `probe` with `text`, and rendered no other call."""
        header = self.reply("answer").prompt
        made_up = f"{probes.ASKED}{header}\n{text}{self.ending}"
        kept = {name: item for name, item in self._renderings.items() if name not in _CALLS}
        return Turns(kept | {probe: made_up}, self.source, self.eos_token)


def _without_shared_preamble(turns: dict[str, str]) -> dict[str, str]:
    """Some templates put pages of instructions after the question. Only their end matters."""
    preamble = turns.get("prompt", "")[:-_LONGEST_HEADER]
    return {probe: turn.removeprefix(preamble) for probe, turn in turns.items()}


def _turn(rendering: str) -> str:
    _, asked, turn = rendering.rpartition(probes.ASKED)
    return turn.partition(probes.RESULT)[0].partition(probes.ASKED_AGAIN)[0] if asked else ""
