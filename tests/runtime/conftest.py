from functools import cache

import pytest

from policyport import convert, export_serving, load_policy
from tests.recordings import Recording


@pytest.fixture(scope="session")
def export(tmp_path_factory):
    """The path of a case in the format that an engine runs."""

    @cache
    def export(name, engine):
        path = Recording.named(name).path
        if engine == "tensorflow":
            return path
        if engine == "serving":
            return export_serving(path, tmp_path_factory.mktemp("export")).path
        if engine == "onnx":
            pytest.importorskip("tf2onnx")
        suffix = ".onnx" if engine == "onnx" else ".tflite"
        return convert(path, tmp_path_factory.mktemp("export") / f"policy{suffix}").path

    return export


@pytest.fixture(params=["tensorflow", "litert", "onnx", "serving"])
def opened(request, export):
    """Gives a case's policy on each engine in turn, and its recording."""
    return lambda name, **options: (
        load_policy(export(name, request.param), **options),
        Recording.named(name),
    )
