"""Where a request's time went: waiting, then the prompt, the reasoning and the answer.

A reply that the engine streams shows that by when its text arrives. For one that comes whole, there
are only the engine's own timings.
"""

import time
from typing import NamedTuple

from proxy.jsonio import Json


class Spent(NamedTuple):
    """In seconds."""

    waiting: float  # in a queue or for a model to load; also any time that we cannot place
    prompt: float
    reasoning: float
    answer: float


class Stopwatch:
    def __init__(self, started: float) -> None:
        self.first_token: float | None = None  # in seconds since the request arrived
        self._started = started
        self._reasoned_until = 0.0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def saw_text(self, is_reasoning: bool) -> None:
        if self.first_token is None:
            self.first_token = self.seconds
        if is_reasoning:
            self._reasoned_until = self.seconds

    def of_stream(self, seconds: float, timings: Json) -> Spent:
        """Without the engine's timings, any wait in its queue counts as the prompt's."""
        before = seconds if self.first_token is None else min(self.first_token, seconds)
        prompt = min(timings["prompt_ms"] / 1000, before) if "prompt_ms" in timings else before
        reasoning = max(min(self._reasoned_until, seconds) - before, 0)
        return Spent(before - prompt, prompt, reasoning, seconds - before - reasoning)


def of_whole_reply(seconds: float, timings: Json, reasoning_share: float) -> Spent:
    prompt = min(timings.get("prompt_ms", 0) / 1000, seconds)
    writing = min(timings.get("predicted_ms", 0) / 1000, seconds - prompt)
    reasoning = writing * reasoning_share
    return Spent(seconds - prompt - writing, prompt, reasoning, writing - reasoning)
