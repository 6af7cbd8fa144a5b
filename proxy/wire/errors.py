"""A failure, and the shape that each API gives it.

Context overflow gets special care. Each engine words it differently, and an agent shortens its
history only if it recognises the error, so all wordings become the one that agents know. A chat
client gets the engine's own error, with those words added to its message.
"""

import re

from proxy.jsonio import Json, as_object, dumps, load_object

_OVERFLOW = "context_length_exceeded"
_OVERFLOW_WORDS = re.compile(
    r"exceed_context_size|context_length_exceeded|maximum context length|maximum model length"
    r"|exceeds the available context|longer than the model's context length"
    r"|exceeds the maximum allowed length"
)
_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}


class ApiError(Exception):
    def __init__(
        self, status: int, message: str, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.param = param

    @property
    def is_overflow(self) -> bool:
        return self.code == _OVERFLOW

    def openai(self) -> Json:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        error = {"message": self.message, "type": kind, "param": self.param, "code": self.code}
        # With this key as well, one body makes every agent compact.
        return {"type": "error", "error": error} if self.is_overflow else {"error": error}

    def anthropic(self) -> Json:
        usual = "invalid_request_error" if self.status < 500 else "api_error"
        error = {"type": _ANTHROPIC_TYPES.get(self.status, usual), "message": self.message}
        return {"type": "error", "error": error | ({"code": self.code} if self.code else {})}


def bad_field(field: str, problem: str) -> ApiError:
    return ApiError(400, f"{field}: {problem}", param=field)


def broke_off(cause: str) -> ApiError:
    return ApiError(502, f"the engine's reply broke off: {cause}", "upstream_broke_off")


def out_of_descriptors() -> ApiError:
    message = "the proxy is out of file descriptors; raise its limit (ulimit -n, or LimitNOFILE)"
    return ApiError(503, message, "out_of_descriptors")


def from_engine(status: int, body: bytes) -> ApiError:
    """An engine's error reply, or with status 200, its error event."""
    parsed = load_object(body) or {}
    given = parsed.get("error") or parsed.get("detail") or parsed
    error = as_object(given)
    message = str(error.get("message") or given or body[:500].decode(errors="replace"))
    if _OVERFLOW_WORDS.search(f"{error.get('type')} {error.get('code')} {message}"):
        # Claude Code reads the two numbers from this wording.
        if "n_prompt_tokens" in error and "n_ctx" in error:
            message = f"{error['n_prompt_tokens']} tokens > {error['n_ctx']} maximum"
        return ApiError(400, f"prompt is too long: {message}", _OVERFLOW)
    if status < 400:
        status = error["code"] if error.get("code") in range(400, 600) else 502
    return ApiError(status, message or f"the engine answered {status}")


def with_overflow_words(body: bytes) -> bytes:
    """An engine's overflow error with all its fields, and a message that any client recognises."""
    parsed = load_object(body) or {}
    error = as_object(parsed.get("error")) or parsed
    if not isinstance(error.get("message"), str):
        return body
    words = f"{_OVERFLOW}: prompt is too long"
    if "n_ctx" in error:  # OpenAI's wording, from which some clients read the size
        words += f"; this model's maximum context length is {error['n_ctx']} tokens"
    error["message"] += f" ({words})"
    return dumps(parsed)
