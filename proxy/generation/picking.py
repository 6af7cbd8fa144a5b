"""Which row reads a model: what the user configured, then the template, then the name."""

from typing import NamedTuple

from proxy.engines.probes import Probes
from proxy.formats.table import Table
from proxy.parsing.dialect import Dialect
from proxy.settings import Settings


class Pick(NamedTuple):
    row: Dialect | None
    why: str
    prompted: bool = False


class Picker:
    def __init__(self, settings: Settings, table: Table) -> None:
        self._settings = settings
        self._table = table

    async def with_template(self, names: list[str], probes: Probes) -> Pick:
        if configured := self._configured(names):
            return configured
        by_name = self._by_name(names)
        rows = await probes.fitting_rows(self._table)
        if not rows:
            return by_name
        if len(rows) > 1 and by_name.row in rows:
            return Pick(by_name.row, "the template's call fits, and so does the model's name")
        return Pick(rows[0], "it reads back the call that the model's template writes")

    def without_template(self, names: list[str]) -> Pick:
        return self._configured(names) or self._by_name(names)

    def _configured(self, names: list[str]) -> Pick | None:
        settings, table = self._settings, self._table
        if any(map(settings.prompts_tools, names)):
            return Pick(table.named("generic"), "--prompted-tools names the model", prompted=True)
        if settings.dialect != "auto":
            return Pick(table.named(settings.dialect), "--dialect names it")
        for name in names:
            if row := table.mapped(name):
                return Pick(row, "the config file maps the model to it")
        return None

    def _by_name(self, names: list[str]) -> Pick:
        for name in names:
            if row := self._table.for_model(name):
                return Pick(row, "the model's name matches it")
        return Pick(None, "neither the template nor the name matches a row")
