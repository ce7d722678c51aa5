"""A restored function, called as it is: slow, but free of anything that policyport does."""

import numpy as np
import tensorflow as tf

from policyport.errors import UnsupportedError
from policyport.schema import Arrays
from policyport.schema.symbolic import InGraph
from policyport.targets.engine import Engine, refused_by_model
from policyport.tf.scope import eager_on_cpu
from policyport.tf.tracing import Step


class FunctionEngine(Engine):
    def __init__(self, step: Step, draws: bool) -> None:
        self._step, self._draws, self.batch_size = step, draws, step.convention.batch_size
        self.inputs, self.outputs = list(step.interface.inputs), list(step.interface.outputs)

    def seeded(self, seed: int) -> Engine:
        if self._draws:
            raise UnsupportedError("This policy runs only as it was saved.\nLeave out `seed`.")
        return self

    def run(self, arrays: Arrays, rows: int) -> Arrays:
        if tf.inside_function():
            raise InGraph
        with self._step.model.weights.lock, eager_on_cpu():
            tensors = {name: tf.constant(a) for name, a in zip(self.inputs, arrays, strict=True)}
            try:
                results = self._step.act(tensors)
            except tf.errors.OpError as error:
                raise refused_by_model(error.message) from error
            return [np.asarray(results[name].numpy()) for name in self.outputs]
