"""Reading a schema without its limits on values: formats, patterns, lengths, counts and bounds.

A grammar that holds a limit cannot tell the model about it. It can only forbid the next token, so
a 500 under a maximum of 100 comes out as 50. Without the limit the 500 arrives as written, and the
tool's own error tells the model what to mend. Keys, `required`, types, `enum` and `const` remain.

The keywords are left out as each subschema is read, and not from a copy of the whole schema. Under
`not`, `if` or `oneOf`, a subschema that allowed more would make the whole allow less.
"""

from dataclasses import dataclass
from typing import Any

from proxy.jsonio import Json, as_object
from proxy.schema.shape import is_number

_LIMITS = frozenset({
    "format", "pattern", "minLength", "maxLength", "minimum", "maximum", "exclusiveMinimum",
    "exclusiveMaximum", "multipleOf", "minItems", "maxItems", "uniqueItems", "contains",
    "minProperties", "maxProperties",
})  # fmt: skip


@dataclass(frozen=True)
class WithoutLimits:
    """Stands wherever a schema can, and is read without that schema's limits."""

    schema: Any


def without_limits(keywords: Json) -> Json:
    """The keywords of one subschema. Those below it are left as they are."""
    kept = {keyword: value for keyword, value in keywords.items() if keyword not in _LIMITS}
    if kept.get("patternProperties") and kept.get("additionalProperties") is False:
        del kept["additionalProperties"]  # it would hold every other key to the patterns
    least = keywords.get("minProperties", 0)
    if is_number(least) and least > len(as_object(kept.get("properties"))):
        kept.setdefault("additionalProperties", True)  # a valid value needs undeclared keys
    return kept
