"""Imports point down the list of layers, never up."""

import ast

from tests.support.processes import ROOT

LAYERS = [
    *("cli", "server", "apis", "generation", "engines", "profile"),
    *("formats", "parsing", "schema", "wire", "settings", "jsonio", "workers", "warnings"),
]
WITHOUT_IO = ["apis", *LAYERS[5:-2]]


def imported(path):
    """Each name that a file imports, as the parts of its full name."""
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            module = node.module.split(".") if node.module else ()
            yield from ([*base, *module, alias.name] for alias in node.names)


def test_no_import_points_up():
    for path in (ROOT / "proxy").rglob("*.py"):
        layer = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for top, *rest in imported(path):
            if top == "proxy":
                assert rest and rest[0] in LAYERS[LAYERS.index(layer) :], (path, rest)
            assert not (layer in WITHOUT_IO and top in ("aiohttp", "asyncio")), (path, top)
