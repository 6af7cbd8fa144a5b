"""What a request tells the parser."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from proxy.parsing.dialect import Region


@dataclass(frozen=True, slots=True)
class Options:
    starts_in: Region = "content"
    # The tools that may be called, each with its parameters' schema. With none, nothing is a call.
    tools: Mapping[str, Any] = field(default_factory=dict)
    used_ids: tuple[str, ...] = ()  # the ids of the calls in the history
    one_call: bool = False
    json_mode: bool = False
    stream_arguments: bool = False
    excluded_tools: Collection[str] = ()  # the request lists these, but forbids calling them
    notes_markup: bool = False  # look for call markup even with no tools, to make a note of it
