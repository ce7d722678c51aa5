"""The state that a SavedModel starts an episode with."""

import numpy as np
import tensorflow as tf

from policyport.errors import UnsupportedError
from policyport.graph.ir import Program
from policyport.graph.outline import function_dependence
from policyport.graph.pipeline import streamline
from policyport.schema import Arrays, ArraySpec, Interface, TimeStep
from policyport.targets.engine import Engine
from policyport.targets.tensorflow.engine import TensorFlowEngine
from policyport.tf import kernels
from policyport.tf.scope import eager_on_cpu
from policyport.tf.tracing import Step, trace

_SIZE_ONLY = Interface(TimeStep(None, None, None, ArraySpec((), np.dtype("int32"))), action=())
"""An input that only tells the batch size."""
_COMPARED_ROWS = 257
_MOST_BATCH_SIZES = 8


class InitialState:
    """A random one is drawn anew each time. Any other is kept as long as the weights are."""

    def __init__(self, step: Step, seed: int | None) -> None:
        self._step, self._weights, self._specs = step, step.model.weights, step.interface.states
        self._function = step.convention.initial_state if self._specs else None
        self._kept: tuple[object, dict[int, Arrays]] = (None, {})
        self._sampler: Engine | None = None
        if self._function and function_dependence(step.model.scan, self._function).draws:
            empty = Program(_SIZE_ONLY, _SIZE_ONLY.inputs, {})
            program = streamline(trace(step.model, step.initial_state, empty), kernels)
            seeds = None if seed is None else np.random.SeedSequence(seed, spawn_key=(2,))
            self._sampler = TensorFlowEngine(program.keeping(self._specs), self._weights, seeds)

    def one_row(self) -> tuple[np.ndarray, ...]:
        """For an export."""
        leaves = self(_COMPARED_ROWS)
        if self._sampler or any(np.any(leaf != leaf[:1]) for leaf in leaves):
            raise UnsupportedError(
                "This policy cannot be exported: its initial state is random or differs by row, "
                "and an export holds one for all.\nIt still runs through load_policy, and "
                "`policyport upgrade` makes it load anywhere."
            )
        return tuple(leaf[:1] for leaf in leaves)

    def __call__(self, rows: int) -> Arrays:
        if manifest := self._step.convention.manifest:
            return [leaf.repeat(rows, axis=0) for leaf in manifest.initial_state]
        if self._function is None:
            return [spec.filled(rows) for spec in self._specs.values()]
        if self._sampler:
            with eager_on_cpu():
                return self._sampler.run([np.zeros(rows, np.int32)], rows)
        weights, (source, kept) = self._weights.current(), self._kept
        if source is not weights or len(kept) > _MOST_BATCH_SIZES:
            self._kept = _, kept = weights, {}
        if rows not in kept:
            with eager_on_cpu():
                state = self._step.initial_state({"rows": tf.zeros(rows)})
                kept[rows] = [state[name].numpy() for name in self._specs]
        return [leaf.copy() for leaf in kept[rows]]
