"""Makes one reply of several generations, for a turn that the engine was asked to go on with.

Each generation has an id, counts and an end of its own. The client is to see the first one's id,
and the counts added up. The prompt is the first one's too: what the later ones read beside it is
the reply's own text, which is counted as written.
"""

from dataclasses import replace

from proxy.engines.deltas import Choice, Chunk, Delta, Token, Usage
from proxy.generation.turn import Turn
from proxy.jsonio import Json, as_object, number_at, without


class Tally:
    """The counts of a whole reply, as far as they are known."""

    def __init__(self) -> None:
        self.usage = Usage()
        self.timings: Json = {}
        self._earlier = Usage()  # of the generations that are over
        self._earlier_timings: Json = {}
        self._before: dict[Turn, int] = {}  # the tokens that a turn had before this generation
        self._carried = 0  # tokens of the reply that stand in this generation's prompt
        # llama-server reports for each choice, after its finish or with it. vLLM reports once.
        self._after_finishes = self._with_finishes = 0

    @property
    def reported(self) -> int:
        """The tokens written in this generation. 0 if the engine has not said."""
        return self._after_finishes or self._with_finishes

    def add(self, chunk: Chunk) -> None:
        given, earlier = chunk.usage, self._earlier
        written = given.completion_tokens or number_at(chunk.timings, "predicted_n")
        if not chunk.choices:
            self._after_finishes += int(written)
        elif any(choice.finish or choice.is_whole for choice in chunk.choices):
            self._with_finishes += int(written)
        if earlier.completion_tokens is None:
            self.usage = self.usage.updated(given)
            self.timings = chunk.timings or self.timings
            return
        prompt = earlier.prompt_tokens or max((given.prompt_tokens or 0) - self._carried, 0)
        cached = given.cached_tokens if earlier.cached_tokens is None else earlier.cached_tokens
        total = earlier.completion_tokens + int(self.reported or written)
        self.usage = Usage(
            prompt or None, min(cached, prompt) if cached and prompt else cached, total
        )
        if chunk.timings:
            both = (self._earlier_timings, chunk.timings)
            spent = sum(number_at(timings, "predicted_ms") for timings in both)
            self.timings = (both[0] or both[1]) | {"predicted_n": total, "predicted_ms": spent}

    def end_generation(self, turns: list[Turn], is_cut: bool) -> None:
        """Also corrects each turn's count by the engine's, which a cut generation does not give."""
        counted = [turn.tokens - self._before.get(turn, 0) for turn in turns]
        reported = 0 if is_cut else self.reported
        for turn, count in zip(turns, counted, strict=True):
            if reported:
                turn.tokens += (reported if len(turns) == 1 else min(count, reported)) - count
        self._add_earlier(reported or sum(counted))
        self._earlier_timings = self.timings
        self._after_finishes = self._with_finishes = 0

    def begin_generation(self, turn: Turn, carried: int) -> None:
        """What we write to end the reasoning counts as one token, as an engine's budget has it."""
        added = bool(turn.reasoning_ending)
        turn.tokens += added
        self._add_earlier(added)
        self._before, self._carried = {turn: turn.tokens}, carried

    def _add_earlier(self, written: int) -> None:
        total = (self._earlier.completion_tokens or 0) + written
        self.usage = self._earlier = self.usage._replace(completion_tokens=total)

    def in_all(self, chunk: Chunk) -> Chunk:
        """The chunk, with the whole reply's counts in place of its own."""
        counts: Json = {"timings": self.timings} if chunk.timings else {}
        if usage := as_object(chunk.envelope.get("usage")):
            prompt, cached = self.usage.prompt_tokens or 0, self.usage.cached_tokens
            written = (self._earlier.completion_tokens or 0) + self.reported
            usage = usage | {"prompt_tokens": prompt, "completion_tokens": written}
            usage["total_tokens"] = prompt + written
            if details := as_object(usage.get("prompt_tokens_details")):
                usage["prompt_tokens_details"] = details | {"cached_tokens": cached or 0}
            counts["usage"] = usage
        return replace(chunk, envelope=chunk.envelope | counts, event=b"")


class Disguise:
    """Gives a later generation's chunks the first one's id, and the index of their turn."""

    def __init__(self, first: Chunk, index: object) -> None:
        self._envelope = without(first.bare_envelope, "choices")
        self._index = index
        self._like: tuple[Chunk, Chunk] | None = None

    def of(self, delta: Delta) -> Delta:
        if isinstance(delta, Token):
            if self._like is None or self._like[0] is not delta.like:
                self._like = delta.like, self._chunk(delta.like)
            return Token(delta.text, self._like[1])
        return self._chunk(delta) if isinstance(delta, Chunk) else delta

    def _chunk(self, chunk: Chunk) -> Chunk:
        choices = [self._choice(choice) for choice in chunk.choices]
        envelope = without(chunk.envelope, "prompt_progress") | self._envelope
        disguised = replace(Chunk.of(envelope | {"choices": choices}), prompt=chunk.prompt)
        for choice, given in zip(disguised.choices, chunk.choices, strict=True):
            choice.stop_word = given.stop_word
        return disguised

    def _choice(self, choice: Choice) -> Json:
        fields = choice.fields | {"index": self._index}
        return fields if choice.is_whole else fields | {"delta": without(choice.part, "role")}
