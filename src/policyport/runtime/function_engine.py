"""A restored function, called as it is: slow, but free of anything that policyport does."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from policyport.loading.scope import eager_on_cpu
from policyport.runtime.engine import Arrays, Engine, refused_by_model
from policyport.runtime.symbolic import InGraph


class FunctionEngine(Engine):
    def __init__(
        self,
        function: Callable[[Mapping[str, tf.Tensor]], Mapping[str, tf.Tensor]],
        inputs: Sequence[str],
        outputs: Sequence[str],
        batch_size: int | None,
    ) -> None:
        self._function = function
        self.inputs, self.outputs, self.batch_size = inputs, outputs, batch_size

    def run(self, arrays: Arrays, rows: int) -> Arrays:
        if tf.inside_function():
            raise InGraph
        with eager_on_cpu():
            tensors = {name: tf.constant(a) for name, a in zip(self.inputs, arrays, strict=True)}
            try:
                results = self._function(tensors)
            except tf.errors.OpError as error:
                raise refused_by_model(error.message) from error
            return [np.asarray(results[name].numpy()) for name in self.outputs]
