"""Imports point down the list of layers, never up."""

import ast

from tests.support.processes import ROOT

LAYERS = ["cli", "server", "upstream", "apis", "parsing", "dialects", "settings", "jsonio"]


def test_no_import_points_up():
    for path in (ROOT / "proxy").rglob("*.py"):
        layer = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("proxy."):
                assert LAYERS.index(node.module.split(".")[1]) >= LAYERS.index(layer), path
            if isinstance(node, ast.ImportFrom | ast.Import) and layer in LAYERS[3:]:
                assert not {"aiohttp", "asyncio"} & set(ast.unparse(node).split()), path
