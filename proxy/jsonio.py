"""JSON at orjson's speed, without its losses: long integers and lone surrogates survive."""

import json
from typing import Any

import orjson

Json = dict[str, Any]

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_MAYBE_OVER_64_BITS = b"0" * 19


def loads(data: bytes) -> Any:
    """Raises ValueError for what is not JSON, and RecursionError at about 1,000 levels deep."""
    if _MAYBE_OVER_64_BITS not in data.translate(_DIGITS_TO_ZERO):
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError:
            pass
    return json.loads(data)


def load_object(data: bytes | str) -> Json | None:
    try:
        value = loads(data.encode(errors="surrogatepass") if isinstance(data, str) else data)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return json.dumps(value, separators=(",", ":")).encode()


def as_object(value: Any) -> Json:
    """For reading a field that a peer may have left out or given another type."""
    return value if isinstance(value, dict) else {}


def objects_in(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
