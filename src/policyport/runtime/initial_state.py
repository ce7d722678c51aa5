"""The state that a SavedModel starts an episode with."""

import numpy as np
import tensorflow as tf

from policyport import nests
from policyport.array_spec import ArraySpec
from policyport.engine import Arrays, Engine
from policyport.graph.ir import Graph
from policyport.graph.streamlining import streamline
from policyport.graph.tracing import Step, trace
from policyport.interface import numbered
from policyport.loading.scope import eager_on_cpu
from policyport.runtime.tensorflow_engine import TensorFlowEngine
from policyport.runtime.variables import Variables
from policyport.source.slicing import function_draws

_ROWS = {"rows": ArraySpec((), np.dtype("int32"))}
_MOST_BATCH_SIZES = 8


class InitialState:
    """A random one is drawn anew each time. Any other is kept as long as the weights are."""

    def __init__(self, step: Step, variables: Variables, seed: int | None) -> None:
        self._step, self._variables = step, variables
        self._specs = nests.leaves(step.interface.state)
        self._names = list(numbered("state", step.interface.state))
        self._function = step.convention.initial_state if self._specs else None
        self._kept: tuple[object, dict[int, Arrays]] = (None, {})
        self.sampler: Engine | None = None
        if self._function and function_draws(step.model.scan, self._function.name):
            graph = streamline(trace(step.model, step.initial_state, Graph(_ROWS, {})))
            seeds = None if seed is None else np.random.SeedSequence(seed, spawn_key=(2,))
            self.sampler = TensorFlowEngine(
                graph.keeping(self._names), variables, list(_ROWS), seeds
            )

    def __call__(self, rows: int) -> Arrays:
        if self._function is None:
            return [spec.filled(rows) for spec in self._specs]
        if self.sampler:
            with eager_on_cpu():
                return self.sampler.run([np.zeros(rows, np.int32)], rows)
        weights, (source, kept) = self._variables.current(), self._kept
        if source is not weights or len(kept) > _MOST_BATCH_SIZES:
            self._kept = _, kept = weights, {}
        if rows not in kept:
            with eager_on_cpu():
                state = self._step.initial_state({"rows": tf.zeros(rows)})
                kept[rows] = [state[name].numpy() for name in self._names]
        return [leaf.copy() for leaf in kept[rows]]
