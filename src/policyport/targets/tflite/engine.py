"""A `.tflite` export on LiteRT."""

import struct
from functools import lru_cache
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from policyport.errors import SourceError
from policyport.private.litert import native_calls
from policyport.schema import Arrays
from policyport.schema.manifest import METADATA_KEY, read_manifest
from policyport.targets.engine import refused_by_model
from policyport.targets.file_engine import FileEngine, Runner
from policyport.targets.tflite.flatbuffer import pack, set_seeds, unpack

_MOST_LENGTHS = 8
_SEED_MARK = 0x5EED_A11C_E5EE_D5ED
"""Stands in a loaded model's seeds, so that each interpreter can overwrite it with its own."""


class LiteRTEngine(FileEngine):
    def __init__(self, content: bytes, shown: str, seed: int | None = None) -> None:
        try:
            if not schema.Model.ModelBufferHasIdentifier(content, 0):
                raise ValueError("it lacks the TFL3 identifier")
            super().__init__(read_manifest(_metadata(content), shown), seed)
            self._content = content
            self._marked = _with_marked_seeds(content) if self.manifest.stochastic else content
            # Now, so that a damaged file is refused as it is loaded.
            stored = [tensor["shape_signature"] for tensor in self._open()[1]]
            self._check_shapes([[None if n < 0 else n for n in shape] for shape in stored])
            rows = self.batch_size or 1
            self._idle[rows] = [self._start(rows)]
        except (ValueError, RuntimeError, LookupError, TypeError, struct.error) as error:
            raise SourceError(
                f"{shown!r} is not a whole TFLite model ({str(error)[:160]!r}).\n"
                "Copy it again in binary mode, or convert the policy again."
            ) from error

    def _start(self, rows: int) -> Runner:
        shapes = tuple((rows, *self.manifest.interface.inputs[name].shape) for name in self.inputs)
        # LiteRT restarts a seeded op's draws whenever a tensor before it changes its shape.
        restarts = self._seeds_draws and self.manifest.options.get("varying_shapes")
        if not restarts and not any(None in shape for shape in shapes):
            return self._runner(shapes)
        runner = lru_cache(0 if restarts else _MOST_LENGTHS)(self._runner)
        return lambda arrays: runner(tuple(array.shape for array in arrays))(arrays)

    def _runner(self, shapes: tuple[tuple[int, ...], ...]) -> Runner:
        interpreter, inputs, outputs = self._open()
        try:
            for tensor, shape in zip(inputs, shapes, strict=True):
                interpreter.resize_tensor_input(tensor["index"], shape)
            interpreter.allocate_tensors()
        except RuntimeError as error:
            raise refused_by_model(str(error)) from None
        set_tensor, invoke, get_tensor = native_calls(interpreter)
        input_indices, output_indices = ([t["index"] for t in ts] for ts in (inputs, outputs))

        def run(arrays: Arrays) -> Arrays:
            for position, array in enumerate(arrays):
                set_tensor(input_indices[position], array, 0)
            try:
                invoke()
            except RuntimeError as error:
                raise refused_by_model(str(error)) from None
            return [get_tensor(index, 0) for index in output_indices]

        # It owns the model's bytes, which the native object only points into.
        run.__dict__["owner"] = interpreter
        dtypes = [
            np.dtype(object if t["dtype"] is np.bytes_ else t["dtype"]) for t in inputs + outputs
        ]
        return self._casting(self._checking(run), dtypes)

    def _open(self) -> tuple[Interpreter, list[Any], list[Any]]:
        """An interpreter, with the details of its inputs and outputs."""
        interpreter = Interpreter(model_content=self._seeded())
        # It must not outlive this call: nothing else may refer to the interpreter as it runs.
        signature = interpreter.get_signature_runner(self.manifest.signature)
        inputs = [signature.get_input_details()[key] for key in self.manifest.inputs.values()]
        outputs = [signature.get_output_details()[key] for key in self._output_keys]
        return interpreter, inputs, outputs

    def _seeded(self) -> bytes:
        if not self._seeds_draws:
            return self._content
        first, *rest = self._marked.split(struct.pack("<q", _SEED_MARK))
        return b"".join([first, *(struct.pack("<q", self._next_seed(62)) + part for part in rest)])


ENGINE = LiteRTEngine


def _metadata(content: bytes) -> bytes | None:
    model = schema.Model.GetRootAs(content)
    for entry in map(model.Metadata, range(model.MetadataLength())):
        if entry.Name() == METADATA_KEY.encode():
            return bytes(model.Buffers(entry.Buffer()).DataAsNumpy())
    return None


def _with_marked_seeds(content: bytes) -> bytes:
    model = unpack(content)
    set_seeds(model, _SEED_MARK)
    return pack(model)
