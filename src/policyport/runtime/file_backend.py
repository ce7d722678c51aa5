"""A policy on a `.tflite` or `.onnx` export."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from policyport import nests
from policyport.engine import Arrays, Engine
from policyport.errors import UnsupportedError
from policyport.interface import Interface
from policyport.runtime.backend import ExportBackend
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


class RememberingBackend(FileBackend):
    """A SavedModel converted in memory. Its variables stay inside, as they do on TensorFlow.

    The manifest's state is a pair: the policy's own, and the variables.
    """

    def __init__(
        self,
        suffix: str,
        content: bytes,
        shown: str,
        seed: int | None,
        values: Arrays | None = None,
    ) -> None:
        super().__init__(suffix, content, shown, seed)
        exported = self.manifest.interface
        own, self._own_count = exported.state[0], len(nests.leaves(exported.state[0]))
        self._interface = replace(exported, state=own)
        self._values = values or list(self.manifest.initial_state[self._own_count :])
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return RememberingBackend, (*self._arguments, list(self._values))

    @property
    def interface(self) -> Interface:
        return self._interface

    def initial_state(self, rows: int) -> Arrays:
        return super().initial_state(rows)[: self._own_count]

    def engine(self, *, deterministic: bool, with_info: bool) -> Engine:
        engine = super().engine(deterministic=deterministic, with_info=with_info)
        return _Remembering(engine, self._interface, self._values, self._lock)


class _Remembering(Engine):
    """Feeds the last leaves of an engine's state from `values`, and puts the new ones there."""

    def __init__(self, engine: Engine, interface: Interface, values: Arrays, lock: Any) -> None:
        self._engine, self._interface, self._values, self._lock = engine, interface, values, lock
        self.inputs = [name for name in engine.inputs if name in interface.inputs]
        self.outputs = list(interface.outputs)
        self.masks, self.ignored_inputs = engine.masks, engine.ignored_inputs
        self.batch_size = engine.batch_size

    def seeded(self, seed: int) -> Engine:
        return _Remembering(self._engine.seeded(seed), self._interface, self._values, self._lock)

    def run(self, arrays: Arrays, rows: int) -> Arrays:
        position, count = len(self._interface.required_inputs), len(self.outputs)
        with self._lock:
            held = [value.repeat(rows, axis=0) for value in self._values]
            results = self._engine.run([*arrays[:position], *held, *arrays[position:]], rows)
            self._values[:] = [value[:1] for value in results[count:]]
        return results[:count]


def _engine_class(suffix: str) -> Callable[[bytes, str, int | None], FileEngine]:
    # Each runtime is imported only for its own files.
    if suffix == ".onnx":
        from policyport.runtime.onnx_engine import OnnxEngine

        return OnnxEngine
    from policyport.runtime.litert_engine import LiteRTEngine

    return LiteRTEngine
