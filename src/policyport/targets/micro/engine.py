"""A `.tflite` on the real TFLite Micro interpreter, in the arena that its header asks for."""

import numpy as np

from policyport.extras import import_extra
from policyport.schema import Arrays, Manifest
from policyport.targets.file_engine import FileEngine, Runner
from policyport.targets.micro.arena import RUNTIME


class MicroEngine(FileEngine):
    checks_indices = False

    def __init__(self, content: bytes, manifest: Manifest, arena_size: int) -> None:
        super().__init__(manifest, seed=None)
        self._runtime = import_extra(RUNTIME, "micro")
        self._content, self._arena_size = content, arena_size

    def _start(self, rows: int) -> Runner:
        interpreter = self._runtime.Interpreter.from_bytes(
            self._content, arena_size=self._arena_size
        )
        inputs, outputs = range(len(self.inputs)), range(len(self._output_keys))

        def run(arrays: Arrays) -> Arrays:
            for index, array in enumerate(arrays):
                interpreter.set_input(np.ascontiguousarray(array), index)
            interpreter.invoke()
            return [interpreter.get_output(index).copy() for index in outputs]

        details = [
            *map(interpreter.get_input_details, inputs),
            *map(interpreter.get_output_details, outputs),
        ]
        return self._casting(self._checking(run), [np.dtype(tensor["dtype"]) for tensor in details])
