"""How far an engine has come with a request's prompt, for the inspector to show."""

from dataclasses import dataclass

from proxy.jsonio import as_object


@dataclass
class PromptProgress:
    processed: int = 0  # tokens, with those from the cache
    total: int = 0  # 0 until the engine has told
    # While only the start of the prompt has been sent, its share of the whole.
    share: float = 1

    def update(self, report: object) -> None:
        """`report` is llama-server's `prompt_progress`."""
        processed, total = map(as_object(report).get, ("processed", "total"))
        if isinstance(processed, int) and isinstance(total, int):
            self.processed, self.total = processed, round(total / self.share)
