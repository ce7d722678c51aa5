"""A policy on a `.tflite` or `.onnx` export."""

from collections.abc import Callable
from typing import Any

from policyport.errors import UnsupportedError
from policyport.interface import Interface
from policyport.runtime.backend import ExportBackend
from policyport.runtime.engine import Engine
from policyport.runtime.file_engine import FileEngine


class FileBackend(ExportBackend):
    def __init__(self, suffix: str, content: bytes, shown: str, seed: int | None = None) -> None:
        self._arguments = suffix, content, shown, seed
        self.shown, self.content = shown, content
        self.engine_name = "onnx" if suffix == ".onnx" else "litert"
        self.file_engine = _engine_class(suffix)(content, shown, seed)
        self.manifest = self.file_engine.manifest

    def __reduce__(self) -> tuple[Any, ...]:
        return FileBackend, self._arguments

    @property
    def interface(self) -> Interface:
        return self.manifest.interface

    @property
    def saver(self) -> str:
        return self.manifest.saver

    def engine(self, *, deterministic: bool, with_info: bool) -> Engine:
        if deterministic and self.manifest.stochastic:
            raise UnsupportedError(
                f"{self.shown!r} holds the stochastic policy only.\n"
                "For the greedy action, export it with --deterministic (deterministic=True)."
            )
        return self.file_engine

    def saved_model(self) -> Any:
        raise self._left_behind("saved_model")


def _engine_class(suffix: str) -> Callable[[bytes, str, int | None], FileEngine]:
    # Each runtime is imported only for its own files.
    if suffix == ".onnx":
        from policyport.runtime.onnx_engine import OnnxEngine

        return OnnxEngine
    from policyport.runtime.litert_engine import LiteRTEngine

    return LiteRTEngine
