"""The config file's [gradio] section. Only its form is checked here; the app has the last word."""

import json
from typing import Any

from proxy.formats.table import suggestion
from proxy.settings import GRADIO_ROLES, GradioSettings

_KEYS = dict.fromkeys(("endpoint", *GRADIO_ROLES, "output", "fixed", "models"))


def read_gradio(section: dict[str, Any]) -> GradioSettings:
    """Raises ValueError, which names the key."""
    given = {key.lower().replace("-", "_"): value for key, value in section.items()}
    for key, value in given.items():
        if key not in _KEYS:
            raise ValueError(f"gradio: there is no key {key!r}{suggestion(key, _KEYS)}")
        if key in GRADIO_ROLES and not (value is False or isinstance(value, str)):
            raise ValueError(
                f"gradio.{key}: must be the name of one of the app's inputs, or false; "
                "a value for an input goes under [gradio.fixed]"
            )
        if key in ("endpoint", "output") and not isinstance(value, str):
            raise ValueError(f"gradio.{key}: must be text")
    models = _values("gradio.models", given.get("models", {}))
    return GradioSettings(
        endpoint=given.get("endpoint", ""),
        roles={role: given[role] or "" for role in GRADIO_ROLES if role in given},
        output=given.get("output", ""),
        fixed=_values("gradio.fixed", given.get("fixed", {})),
        models={name: _values(f"gradio.models.{name}", each) for name, each in models.items()},
    )


def _values(where: str, table: Any) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError(f"{where}: must be a table, written [{where}]")
    try:
        json.dumps(table, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError(f"{where}: holds a date or number that JSON lacks") from None
    return table
