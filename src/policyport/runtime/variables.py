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
        self.table_version = 0
        self._before_steps: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        """For each variable that steps wrote: its value before them, and what they last wrote."""
        self.read()

    def current(self) -> dict[str, np.ndarray]:
        return self.read() if self.is_shared else self.arrays

    def write(self, values: dict[str, np.ndarray]) -> None:
        """For a step, which holds the lock."""
        for key, value in values.items():
            self._before_steps[key] = self._unstepped(key), value
        self.written.update(values)
        if self.is_shared:
            self.flush()

    def before_steps(self) -> dict[str, np.ndarray]:
        """The written variables as they were last loaded or assigned, whatever steps did since."""
        with self.lock:
            self.current()
            return {key: self._unstepped(key) for key in self._before_steps}

    def _unstepped(self, key: str) -> np.ndarray:
        if key in self.written:
            return self._before_steps[key][0]
        now = self.arrays[key]
        before, last = self._before_steps.get(key, (now, now))
        return before if np.array_equal(now, last) else now

    def read(self) -> dict[str, np.ndarray]:
        with self.lock, eager_on_cpu():
            self.flush()
            self.arrays = {
                key: np.asarray(tf_private.shared_array(v.value()), v.dtype.as_numpy_dtype)
                for key, v in self._model.variables.items()
            }
            self.table_version = self._model.table_version()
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
