"""A Serving version as a server runs it: its own files in a session, called by tensor name."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import tensorflow as tf

from policyport.errors import mismatch
from policyport.private.tensorflow import session_callable
from policyport.schema import Arrays, Batch, Manifest
from policyport.targets.engine import refused_by_model
from policyport.targets.file_engine import FileEngine, Runner
from policyport.tf.quiet import quiet_tensorflow
from policyport.tf.sessions import session_config


class Served(FileEngine):
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        super().__init__(manifest, seed=None)
        with tf.Graph().as_default(), quiet_tensorflow():
            self._session = tf.compat.v1.Session(config=session_config())
            try:
                loaded = tf.compat.v1.saved_model.load(self._session, ["serve"], str(folder))
            except (tf.errors.OpError, ValueError, RuntimeError) as error:
                raise mismatch(f"A session cannot load it: {str(error)[:300]!r}") from error
        self.signatures = loaded.signature_def
        self._runner = cache(self._make_runner)

    def call(self, signature: str, inputs: Batch) -> Batch:
        outputs = tuple(self.signatures[signature].outputs)
        results = self._runner(signature, tuple(inputs), outputs)(list(inputs.values()))
        return dict(zip(outputs, results, strict=True))

    def _start(self, rows: int) -> Runner:
        signature = self.signatures[self.manifest.signature]
        tensors = [
            *map(signature.inputs.get, self.inputs),
            *map(signature.outputs.get, self.outputs),
        ]
        runner = self._runner(self.manifest.signature, tuple(self.inputs), tuple(self.outputs))
        return self._casting(
            runner, [np.dtype(tf.as_dtype(t.dtype).as_numpy_dtype) for t in tensors]
        )

    def _make_runner(self, key: str, inputs: Sequence[str], outputs: Sequence[str]) -> Runner:
        signature = self.signatures[key]
        feeds = [signature.inputs[name].name for name in inputs]
        call = session_callable(self._session, feeds, [signature.outputs[n].name for n in outputs])

        def run(arrays: Arrays) -> Arrays:
            try:
                return [np.array(result) for result in call(arrays, None)]
            except tf.errors.OpError as error:
                raise refused_by_model(error.message) from error

        return run
