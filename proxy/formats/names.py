"""Matching a dialect's model patterns against repo names, file names and aliases."""

import re
from collections.abc import Iterable
from functools import lru_cache


@lru_cache(maxsize=1024)
def _compile(pattern: str) -> re.Pattern[str]:
    words = re.findall(r"\d+(?:\.\d+)*|[^\d\s_:-]+", pattern)
    spelled = [re.escape(word).replace(r"\.", "[._]") for word in words]
    # A version is not the start of a size: gemma-4 must not match gemma-4b.
    boundary = r"(?![\db])" if pattern[-1].isdigit() else ""
    return re.compile(r"[\s_:-]?".join(spelled) + boundary, re.IGNORECASE)


def fit(patterns: Iterable[str], model: str) -> tuple[bool, int, int] | None:
    """How well `model` matches; lower is better, and None is no match.

    The file or repo name counts before its folder. Then the earliest match wins, as a fine-tune
    is named before its base (Hermes-3-Llama-3.1), and then the longest (qwen3-coder over qwen3).
    """
    base = max(model.rfind("/"), model.rfind("\\")) + 1
    return min(
        (
            (found.start() < base, found.start(), -len(found[0]))
            for pattern in patterns
            for found in _compile(pattern).finditer(model)
        ),
        default=None,
    )
