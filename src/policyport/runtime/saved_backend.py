"""A policy on a loaded SavedModel."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from policyport import nests
from policyport.errors import InputError, UnsupportedError
from policyport.graph.ir import WRITE, Graph, UntraceableError
from policyport.graph.passes.derandomise import derandomise
from policyport.graph.passes.embed_tables import embed_tables
from policyport.graph.streamlining import streamline
from policyport.graph.tracing import Step, trace
from policyport.interface import Interface
from policyport.loading.model import Model
from policyport.loading.scope import eager_on_cpu
from policyport.runtime.backend import Backend
from policyport.runtime.engine import Arrays, Engine
from policyport.runtime.function_engine import FunctionEngine
from policyport.runtime.tensorflow_engine import TensorFlowEngine
from policyport.runtime.variables import Variables
from policyport.source.checkpoints import CheckpointChoice
from policyport.source.savers import recognise
from policyport.source.slicing import slice_step
from policyport.source.structures import Opaque
from policyport.timesteps import PolicyStep


class SavedBackend(Backend):
    engine_name = "tensorflow"

    def __init__(self, model: Model, seed: int | None = None, device: str = "CPU") -> None:
        self.model, self._seed, self._device = model, seed, _checked_device(device)
        self.shown = model.scan.location.shown
        self.weights = Variables(model)
        self._initial_state: tuple[object, Arrays] = (None, [])
        # Now, while the files are sure to be there. A model that cannot act may still be opened.
        with suppress(UnsupportedError):
            _ = self.step

    def __reduce__(self) -> tuple[Any, ...]:
        self.weights.flush()
        return type(self), (self.model, self._seed, self._device)

    @cached_property
    def step(self) -> Step:
        return Step(self.model, recognise(self.model.scan))

    @property
    def interface(self) -> Interface:
        return self.step.interface

    @property
    def saver(self) -> str:
        return self.step.convention.saver

    def graph(self, *, deterministic: bool, with_info: bool, portable: bool = False) -> Graph:
        """The step, with its outputs in the interface's order and then the variables it writes."""
        names = list(self.interface.outputs) if with_info else self.interface.acting_outputs

        def prepare(traced: Graph) -> Graph:
            writes = [WRITE + key for key in traced.writes]
            return embed_tables(traced.keeping(names + writes), portable=portable)

        def greedy(traced: Graph) -> Graph:
            return derandomise(streamline(prepare(traced), self.weights.arrays))

        if not deterministic:
            return prepare(self._traced)
        if self.step.draws_from_distribution and self._traced_mode:
            return greedy(self._traced_mode)
        try:
            return greedy(self._traced)
        except UnsupportedError:
            if with_info or not self._traced_mode:
                raise
            return greedy(self._traced_mode)

    def engine(self, *, deterministic: bool, with_info: bool) -> Engine:
        seed, required = self._seed, self.interface.required_inputs
        seeds = None if seed is None else np.random.SeedSequence(seed, spawn_key=(with_info,))
        try:
            graph = self.graph(deterministic=deterministic, with_info=with_info)
            return TensorFlowEngine(graph, self.weights, required, seeds, self._device)
        except UntraceableError as error:
            if not deterministic and seed is None:
                engine = self.original_engine()
                read = slice_step(self.model.scan, self.step.convention).inputs
                engine.ignored_inputs = [name for name in engine.inputs if name not in read]
                return engine
            raise UnsupportedError(
                f"This policy runs only as it was saved, because {error}.\n"
                "Leave out `seed` and `deterministic`."
            ) from error

    def original_engine(self) -> FunctionEngine:
        self.weights.flush()
        inputs, outputs = list(self.interface.inputs), list(self.interface.outputs)
        return FunctionEngine(self.step.act, inputs, outputs, self.step.convention.batch_size)

    def initial_state(self) -> Arrays:
        # It can be a variable, so it is kept only as long as the weights are.
        source, state = self._initial_state
        if source is not self.weights.arrays or self.weights.is_shared:
            self._initial_state = source, state = self.weights.arrays, self.step.initial_state()
        return state

    def train_step(self) -> int | None:
        root = self.model.root
        step = getattr(root, "train_step", None)
        with eager_on_cpu():
            if isinstance(step, tf.Variable) or callable(step):
                return int(step if isinstance(step, tf.Variable) else step())
        return self.model.weights.train_step

    def metadata(self) -> dict[str, Any]:
        stored = getattr(self.model.root, "metadata", None)
        with eager_on_cpu():
            found = stored.items() if isinstance(stored, dict) else ()
            return {key: value.numpy() for key, value in found if isinstance(value, tf.Variable)}

    def distribution(self, inputs: dict[str, Any]) -> PolicyStep:
        self._require_distribution()
        rows, fixed = next(iter(inputs.values())).shape[0], self.step.convention.batch_size
        if fixed and rows != fixed:
            raise InputError(
                f"This policy's distribution() was saved for a batch of {fixed}, got {rows}.\n"
                f"Call it on {fixed} at a time; action() and predict() take any batch."
            )
        self.weights.flush()
        specs = self.interface.inputs

        def call() -> PolicyStep:
            tensors = {name: tf.cast(inputs[name], spec.dtype) for name, spec in specs.items()}
            return self.step.distribution(tensors)

        if tf.inside_function() or any(map(tf.is_symbolic_tensor, inputs.values())):
            return call()
        with eager_on_cpu():
            step = call()
            state = nests.pack(self.interface.state, map(np.array, nests.leaves(step.state)))
            info = nests.map_leaves(
                lambda leaf: leaf.numpy() if tf.is_tensor(leaf) else leaf, step.info
            )
            return PolicyStep(step.action, state, info)

    def variables(self) -> list[tf.Variable]:
        self.weights.share()
        listed = getattr(self.model.root, "model_variables", None)
        return list(self.model.variables.values() if listed is None else listed)

    def saved_model(self) -> Any:
        self.weights.share()
        return self.model.root

    def update(self, checkpoint: CheckpointChoice) -> None:
        self.weights.update(checkpoint)

    @cached_property
    def _traced(self) -> Graph:
        return trace(self.step, self.step.act)

    @cached_property
    def _traced_mode(self) -> Graph | None:
        try:
            self._require_distribution()
            return trace(self.step, self.step.mode)
        except (NotImplementedError, AttributeError, UnsupportedError):
            return None

    def _require_distribution(self) -> None:
        function = self.step.convention.distribution
        if function is None:
            cause = "No distribution() was saved with this policy (TF-Agents saves one from 0.6 on)"
        elif Opaque(is_composite=True) not in nests.leaves(function.outputs):
            cause = (
                "This policy's distribution() was saved as a stub that only raises: it had none, "
                "or that release of TF-Agents could not serialise it"
            )
        else:
            return
        raise UnsupportedError(
            f"{cause}.\nUse action() or predict(); deterministic=True gives the greedy action."
        )


def _checked_device(device: str) -> str:
    name = device.upper().removeprefix("/").removeprefix("DEVICE:")
    if name in ("CPU", "CPU:0"):
        return "CPU"
    known = [d.name.removeprefix("/physical_device:") for d in tf.config.get_visible_devices()]
    name = name if ":" in name else f"{name}:0"
    if name not in known:
        raise InputError(
            f"There is no device {device!r} here. TensorFlow sees: {', '.join(known)}."
        )
    return name
