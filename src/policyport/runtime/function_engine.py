"""A restored function, called as it is: slow, but free of anything that policyport does."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import tensorflow as tf

from policyport.engine import Arrays, Engine, refused_by_model
from policyport.errors import UnsupportedError
from policyport.loading.scope import eager_on_cpu
from policyport.runtime.symbolic import InGraph


class FunctionEngine(Engine):
    def __init__(
        self,
        function: Callable[[Mapping[str, tf.Tensor]], Mapping[str, tf.Tensor]],
        inputs: Sequence[str],
        outputs: Sequence[str],
        batch_size: int | None,
        lock: AbstractContextManager[Any],
        draws: bool,
    ) -> None:
        self._function, self._lock, self._draws = function, lock, draws
        self.inputs, self.outputs, self.batch_size = inputs, outputs, batch_size

    def seeded(self, seed: int) -> Engine:
        if self._draws:
            raise UnsupportedError("This policy runs only as it was saved.\nLeave out `seed`.")
        return self

    def run(self, arrays: Arrays, rows: int) -> Arrays:
        if tf.inside_function():
            raise InGraph
        with self._lock, eager_on_cpu():
            tensors = {name: tf.constant(a) for name, a in zip(self.inputs, arrays, strict=True)}
            try:
                results = self._function(tensors)
            except tf.errors.OpError as error:
                raise refused_by_model(error.message) from error
            return [np.asarray(results[name].numpy()) for name in self.outputs]
