"""Imports point one way, as docs/architecture.md draws them."""

import re
from pathlib import Path

import pytest

import policyport

PACKAGE = Path(policyport.__file__).parent
LAYERS = ["source", "specs", "loading", "graph", "runtime", "export", "inspection", "cli"]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_none_after_it(layer):
    code = "".join(path.read_text("utf-8") for path in (PACKAGE / layer).rglob("*.py"))
    imported = set(re.findall(r"(?:from|import) policyport\.(\w+)", code))
    assert imported.isdisjoint(LAYERS[LAYERS.index(layer) + 1 :])
    assert "tensorflow.python." not in "".join(re.findall(r"^ *(?:from|import) .*", code, re.M))
