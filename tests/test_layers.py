"""Imports point one way, as docs/architecture.md draws them."""

import ast
import re
from pathlib import Path

import pytest

import policyport

PACKAGE = Path(policyport.__file__).parent
LAYERS = [
    "errors",
    "extras",
    "formats",
    "private",
    "schema",
    "savedmodel",
    "publishing",
    "graph",
    "tf",
    "targets",
    "verification",
    "runtime",
    "evaluation",
    "export",
    "inspection",
    "api",
    "cli",
    "__main__",
    "__init__",
]
MODULES = {path.relative_to(PACKAGE).as_posix(): path for path in sorted(PACKAGE.rglob("*.py"))}
FREE_OF_TENSORFLOW = ("schema", "graph", "inspection")
PRIVATE_API = r"tensorflow(_probability)?\.python\b|\._interpreter\b|autograph_info"


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layer_of(name):
    return re.split(r"[./]", name)[0]


@pytest.mark.parametrize("module", MODULES)
def test_a_module_keeps_to_its_layer(module):
    layer, imported = layer_of(module), list(imports(MODULES[module]))
    ours = {name.split(".")[1] for name in imported if name.startswith("policyport.")}
    assert ours <= set(LAYERS[: LAYERS.index(layer) + 1])
    if layer in FREE_OF_TENSORFLOW:
        assert "tf" not in ours
        assert not [name for name in imported if name.startswith("tensorflow")]
    if layer != "private":
        code = [*imported, *re.findall(r"\.\w+|\w+_info\w*", MODULES[module].read_text("utf-8"))]
        assert not [text for text in code if re.search(PRIVATE_API, text)]
