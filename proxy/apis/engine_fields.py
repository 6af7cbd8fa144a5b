"""An engine's own request fields, such as `grammar`, `seed` and `min_p`, reach it from any API.

Engines add such fields all the time, so they are not listed here. Each API lists its own fields
instead, and whatever else a request holds is copied to the chat request. llama-server also takes
them inside `extra_params`, where they overrule the API's fields, and so does chatsieve:

    {"temperature": 1, "seed": 7, "extra_params": {"temperature": 0, "min_p": 0.1}}
    gives {"temperature": 0, "seed": 7, "min_p": 0.1}
"""

from collections.abc import Collection

from proxy.apis.fields import Fields
from proxy.jsonio import Json

# The writer of the reply counts on these being what the translation made them, with one choice.
_RESERVED = frozenset(
    (
        *("model", "messages", "tools", "tool_choice", "functions", "function_call"),
        *("stream", "stream_options", "n", "n_cmpl", "extra_params"),
    )
)
_TEMPLATE_ARGUMENTS = "chat_template_kwargs"


def with_engine_fields(chat: Json, request: Fields, api_fields: Collection[str]) -> Json:
    extra = request.child("extra_params")
    plain = {key: value for key, value in _passed(request).items() if key not in api_fields}
    merged = plain | chat | _passed(extra)
    # A client's own template arguments add to the ones that its thinking setting gave.
    arguments = (
        chat.get(_TEMPLATE_ARGUMENTS, {})
        | request.child(_TEMPLATE_ARGUMENTS).value
        | extra.child(_TEMPLATE_ARGUMENTS).value
    )
    return merged | {_TEMPLATE_ARGUMENTS: arguments} if arguments else merged


def _passed(fields: Fields) -> Json:
    given = fields.value.items()
    return {key: value for key, value in given if value is not None and key not in _RESERVED}
