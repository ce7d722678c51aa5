"""A `.tflite` export on LiteRT."""

import struct
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from policyport.errors import SourceError
from policyport.flatbuffer import pack, set_seeds, unpack
from policyport.manifest import METADATA_KEY, read_manifest
from policyport.runtime.engine import Arrays, refused_by_model
from policyport.runtime.file_engine import FileEngine, Runner

_SEED_MARK = 0x5EED_A11C_E5EE_D5ED
"""Stands in a loaded model's seeds, so that each interpreter can overwrite it with its own."""


class LiteRTEngine(FileEngine):
    def __init__(self, content: bytes, shown: str, seed: int | None = None) -> None:
        try:
            if not schema.Model.ModelBufferHasIdentifier(content, 0):
                raise ValueError("it lacks the TFL3 identifier")
            super().__init__(read_manifest(_metadata(content), shown), seed)
            self._content = _with_marked_seeds(content) if self.manifest.stochastic else content
            rows = self.batch_size or 1
            self._idle[rows] = [self._start(rows)]
        except (ValueError, RuntimeError, LookupError, TypeError, struct.error) as error:
            raise SourceError(
                f"{shown!r} is not a whole TFLite model ({str(error)[:160]!r}).\n"
                "Copy it again in binary mode, or convert the policy again."
            ) from error

    def _start(self, rows: int) -> Runner:
        interpreter = Interpreter(model_content=self._seeded())
        signature = interpreter.get_signature_runner(self.manifest.signature)
        inputs = [signature.get_input_details()[key] for key in self.manifest.inputs.values()]
        outputs = [signature.get_output_details()[key] for key in self.manifest.outputs.values()]
        del signature  # The interpreter refuses to run while anything else refers to its tensors.
        stored = [[None if n < 0 else n for n in tensor["shape_signature"]] for tensor in inputs]
        self._check_shapes(stored)
        is_ragged = any(None in shape[1:] for shape in stored)

        def resize(shapes: list[Any]) -> None:
            for tensor, shape in zip(inputs, shapes, strict=True):
                interpreter.resize_tensor_input(tensor["index"], shape)
            try:
                interpreter.allocate_tensors()
            except RuntimeError as error:
                raise refused_by_model(str(error)) from None

        resize([[rows, *tensor["shape"][1:]] for tensor in inputs])
        # The public methods only forward to these, at a tenth of a small policy's step.
        native = interpreter._interpreter
        set_tensor, invoke, get_tensor = native.SetTensor, native.Invoke, native.GetTensor
        input_indices, output_indices = ([t["index"] for t in ts] for ts in (inputs, outputs))

        def run(arrays: Arrays) -> Arrays:
            if is_ragged:
                resize([array.shape for array in arrays])
            for position, array in enumerate(arrays):
                set_tensor(input_indices[position], array, 0)
            try:
                invoke()
            except RuntimeError as error:
                raise refused_by_model(str(error)) from None
            return [get_tensor(index, 0) for index in output_indices]

        dtypes = [
            np.dtype(object if t["dtype"] is np.bytes_ else t["dtype"]) for t in inputs + outputs
        ]
        return self._casting(run, dtypes)

    def _seeded(self) -> bytes:
        if not self.manifest.stochastic:
            return self._content
        first, *rest = self._content.split(struct.pack("<q", _SEED_MARK))
        return b"".join([first, *(struct.pack("<q", self._next_seed(62)) + part for part in rest)])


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
