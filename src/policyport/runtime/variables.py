"""A model's variables as arrays that the TensorFlow engine can feed without copying."""

import threading

import numpy as np

from policyport import tf_private
from policyport.loading.model import Model
from policyport.loading.scope import eager_on_cpu
from policyport.source.checkpoints import CheckpointChoice


class Variables:
    """Reading variables costs more than a step, so they are read once, until they are shared."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.lock = threading.RLock()
        self.is_shared = False
        """Whether the caller holds the `tf.Variable`s, and so may assign to them at any time."""
        self.written: dict[str, np.ndarray] = {}
        """Values that steps wrote, and that the `tf.Variable`s do not have yet."""
        self.arrays: dict[str, np.ndarray] = {}
        """Replaced whole on each change, so that a step never sees half of an update."""
        self.read()

    def read(self) -> dict[str, np.ndarray]:
        with self.lock, eager_on_cpu():
            self.flush()
            self.arrays = {
                key: np.asarray(tf_private.shared_array(v.value()), v.dtype.as_numpy_dtype)
                for key, v in self._model.variables.items()
            }
            return self.arrays

    def flush(self) -> None:
        with self.lock, eager_on_cpu():
            for key, value in self.written.items():
                self._model.variables[key].assign(value, read_value=False)
            self.arrays, self.written = self.arrays | self.written, {}

    def share(self) -> None:
        with self.lock:
            self.flush()
            self.is_shared = True

    def update(self, checkpoint: CheckpointChoice) -> None:
        with self.lock:
            self.flush()
            self._model.update(checkpoint)
            self.read()
