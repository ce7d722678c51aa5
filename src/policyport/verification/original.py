"""The restored function, on variables of its own."""

from collections.abc import Collection, Mapping
from time import perf_counter
from typing import Any

import numpy as np
import tensorflow as tf

from policyport.private.tensorflow import without_grappler
from policyport.schema import Batch
from policyport.schema.batches import join_rows, row_count, take_rows
from policyport.targets.engine import chunks, refused_by_model
from policyport.tf.scope import eager_on_cpu
from policyport.tf.tracing import Step, Tensors

_SECONDS_TO_TRACE = 0.15
"""Repeated calls go through a traced loop, once they would cost more than that without one."""
_LARGEST_SHAKEN = 2**20
_LARGEST_SHAKE = 2**-8


class Original:
    """Takes any batch, in several calls if the function's batch size is fixed.

    Args:
        variables: The checkpoint key of each variable that is set before every call, from the
            first row of the input of that name. Its value afterwards is the output `next_<name>`.
            All other variables run on from call to call.
        takes_mode: Takes the mode of the saved distribution in place of the action.
        noise: The keys of those of `variables` that a greedy step must leave at zero.
    """

    def __init__(
        self,
        step: Step,
        weights: Batch,
        variables: Mapping[str, str],
        takes_mode: bool = False,
        noise: Collection[str] = (),
    ) -> None:
        self.step = step.on_copies(weights)
        self.batch_size = step.convention.batch_size
        self._weights, self._variables = weights, variables
        self.next_noise = [f"next_{name}" for name, key in variables.items() if key in noise]
        self._function = self.step.mode if takes_mode else self.step.act
        self._rng = np.random.default_rng(0)
        self._quickest, self._seconds_repeating = np.inf, 0.0
        self._loop: Any = None

    def run(self, inputs: Batch) -> Batch:
        return take_rows(self.repeat(inputs, 1), 0)

    def run_each_row(self, inputs: Batch) -> Batch:
        return join_rows([self.run(take_rows(inputs, [row])) for row in range(row_count(inputs))])

    def repeat(self, inputs: Batch, count: int) -> Batch:
        """The outputs of `count` separate calls, along a new first axis."""
        rows = row_count(inputs)
        parts = [
            self._repeat(take_rows(inputs, chunk), count)
            for chunk in chunks(rows, self.batch_size or rows)
        ]
        if rows == (self.batch_size or rows):
            return parts[0]
        return {name: np.concatenate([p[name] for p in parts], 1)[:, :rows] for name in parts[0]}

    def run_shaken(self, inputs: Batch, steps: int, run: Any = None) -> Batch:
        """With each float of the inputs and weights moved by up to `steps` of its last place."""

        def shake(array: np.ndarray) -> np.ndarray:
            if array.dtype.kind != "f":
                return array
            size = min(steps * float(np.finfo(array.dtype).eps), _LARGEST_SHAKE)
            with np.errstate(over="ignore"):
                return (array * (1 + self._rng.uniform(-size, size, array.shape))).astype(
                    array.dtype
                )

        with eager_on_cpu():
            small = [
                (variable, variable.numpy())
                for key, variable in self.step.variables.items()
                if variable.dtype.is_floating and self._weights[key].size <= _LARGEST_SHAKEN
            ]
            try:
                for variable, value in small:
                    variable.assign(shake(np.asarray(value)))
                return (run or self.run)({name: shake(array) for name, array in inputs.items()})
            finally:
                for variable, value in small:
                    variable.assign(value)

    def _repeat(self, inputs: Batch, count: int) -> Batch:
        # Grappler is a rewriter too, and loses the results of some nested loops.
        with eager_on_cpu(), without_grappler():
            tensors = {name: tf.constant(array) for name, array in inputs.items()}
            try:
                start, calls = perf_counter(), [self._call(tensors)]
                self._quickest = min(self._quickest, perf_counter() - start)
                self._seconds_repeating += self._quickest * (count - 1)
                if count == 1 or self._seconds_repeating < _SECONDS_TO_TRACE:
                    calls += [self._call(tensors) for _ in range(count - 1)]
                    return {name: np.stack([_array(c[name]) for c in calls]) for name in calls[0]}
                self._loop = self._loop or self._trace_loop(tensors, calls[0])
                results = self._loop(tensors, tf.constant(count))
            except tf.errors.OpError as error:
                raise refused_by_model(error.message) from error
            return {name: _array(tensor) for name, tensor in results.items()}

    def _call(self, inputs: Tensors) -> dict[str, tf.Tensor]:
        held = {name: self.step.variables[key] for name, key in self._variables.items()}
        for name, variable in held.items():
            variable.assign(inputs[name][0], read_value=False)
        outputs = self._function({name: inputs[name] for name in self.step.interface.inputs})
        for name, variable in held.items():
            outputs[f"next_{name}"] = tf.repeat(
                variable[tf.newaxis], tf.shape(inputs[name])[0], axis=0
            )
        return outputs

    def _trace_loop(self, inputs: Tensors, outputs: Tensors) -> Any:
        def loop(inputs: Tensors, count: tf.Tensor) -> Tensors:
            return tf.map_fn(
                lambda _: self._call(inputs),
                tf.range(count),
                fn_output_signature={name: tensor.dtype for name, tensor in outputs.items()},
                parallel_iterations=1,
            )

        shapes = {name: spec.shape for name, spec in self.step.interface.inputs.items()}
        specs = {
            name: tf.TensorSpec((self.batch_size, *shapes.get(name, t.shape[1:])), t.dtype)
            for name, t in inputs.items()
        }
        traced = tf.function(loop, autograph=False)
        return traced.get_concrete_function(specs, tf.TensorSpec((), tf.int32))


def _array(tensor: tf.Tensor) -> np.ndarray:
    return np.asarray(tensor.numpy(), tensor.dtype.as_numpy_dtype)
