"""What users stored with an earlier release opens whole. The files are in tests/released/."""

import tomllib

import pytest

from proxy.formats.table import Table, fields_of
from tests.support.processes import ROOT
from tests.support.web import ARGUMENTS, chat, fetch

RELEASED = ROOT / "tests/released"
ROWS = tomllib.loads((RELEASED / "rows-1.toml").read_text(encoding="utf-8"))["dialects"]


def as_given(value):
    return list(value) if isinstance(value, list | tuple) else [value]


@pytest.mark.parametrize("prefix", ["", "my-"])
def test_every_released_row_loads_with_its_values(prefix, caplog):
    own = {
        prefix + name: row | ({"extends": prefix + row["extends"]} if "extends" in row else {})
        for name, row in ROWS.items()
    }
    table = Table(own)
    for name, given in own.items():
        held = {key: value for part in table.named(name).parts for key, value in vars(part).items()}
        for field in given.keys() - {"extends"}:
            if field in held:
                assert as_given(held[field]) == as_given(given[field]), (name, field)
            else:
                assert f"dialect {name!r}, field {field!r}: does nothing" in caplog.text


@pytest.mark.parametrize("name", sorted(Table().dialects.keys() - ROWS.keys()))
def test_a_stored_row_keeps_its_meaning_when_its_name_becomes_built_in(name):
    stored = {"body": "json-object", "call_open": "<do>", "call_close": "</do>"}
    assert fields_of(Table({name: stored}).named(name)) == fields_of(
        Table({"x": stored}).named("x")
    )
    changed = Table({name: {"models": "mine"}}).named(name)
    assert changed.markers == Table().named(name).markers


def test_the_released_example_config_serves(upstream, start_proxy):
    proxy = start_proxy(upstream, "--config", RELEASED / "config-1.toml")
    assert chat(proxy).parsed_calls == [("read_file", ARGUMENTS)]
    assert fetch(f"{proxy.url}/v1/messages", {}).status == 400
