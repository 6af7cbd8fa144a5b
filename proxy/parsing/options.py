"""What a request tells the parser."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from proxy.parsing.dialect import Region


@dataclass(frozen=True)
class Options:
    starts_in: Region = "content"
    tools: Mapping[str, Any] = field(default_factory=dict)  # name to parameters; empty: no calls
    used_ids: tuple[str, ...] = ()
    one_call: bool = False
    json_mode: bool = False
    stream_arguments: bool = False
