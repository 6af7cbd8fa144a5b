"""Imports point down the list of layers, never up."""

import ast

from tests.support.processes import ROOT

LAYERS = [
    *("cli", "server", "apis", "generation", "engines", "profile"),
    *("formats", "parsing", "schema", "wire", "settings", "jsonio", "workers", "warnings"),
]
WITHOUT_IO = ["apis", *LAYERS[5:-2]]


def test_no_import_points_up():
    for path in (ROOT / "proxy").rglob("*.py"):
        layer = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("proxy."):
                assert LAYERS.index(node.module.split(".")[1]) >= LAYERS.index(layer), path
            if isinstance(node, ast.ImportFrom | ast.Import) and layer in WITHOUT_IO:
                assert not {"aiohttp", "asyncio"} & set(ast.unparse(node).split()), path
