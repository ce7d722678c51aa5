"""A policy on a loaded SavedModel."""

import copy
import itertools
import re
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import tensorflow as tf

from policyport import nests
from policyport.engine import Arrays, Engine
from policyport.errors import InputError, UnsupportedError
from policyport.graph.derivation import Derivation, Deriver
from policyport.graph.ir import UntraceableError
from policyport.graph.rows import keeps_rows_apart
from policyport.graph.tracing import Step
from policyport.interface import Interface
from policyport.loading.model import Model
from policyport.loading.scope import eager_on_cpu
from policyport.runtime.backend import Backend
from policyport.runtime.backstop import BackstopEngine
from policyport.runtime.function_engine import FunctionEngine
from policyport.runtime.initial_state import InitialState
from policyport.runtime.tensorflow_engine import TensorFlowEngine
from policyport.runtime.variables import Variables
from policyport.source.checkpoints import CheckpointChoice
from policyport.source.convention import Convention
from policyport.source.savers import recognise
from policyport.source.slicing import slice_step
from policyport.source.structures import Opaque
from policyport.timesteps import PolicyStep


class SavedBackend(Backend):
    engine_name = "tensorflow"

    def __init__(
        self,
        model: Model,
        seed: int | None = None,
        device: str = "CPU",
        trace: tuple[Convention, Variables] | None = None,
    ) -> None:
        """`trace` makes it the backend of one of another backend's traces."""
        self.model, self._seed, self._device = model, seed, _checked_device(device)
        self.shown = model.scan.location.shown
        self._convention = trace[0] if trace else None
        self.weights = trace[1] if trace else Variables(model)
        # Now, while the files are sure to be there. A model that cannot act may still be opened.
        with suppress(UnsupportedError):
            _ = self.step

    def __reduce__(self) -> tuple[Any, ...]:
        self.weights.flush()
        return type(self), (self.model, self._seed, self._device)

    def snapshot(self) -> "SavedBackend":
        """A copy that nothing else changes, and that has no memory of the steps taken so far."""
        with self.weights.lock:
            twin, values = copy.deepcopy(self), self.weights.before_steps()
        with eager_on_cpu():
            for key, value in values.items():
                twin.model.variables[key].assign(value)
        twin.weights.read()
        return twin

    @cached_property
    def step(self) -> Step:
        step = Step.of(self.model, self._convention or recognise(self.model.scan))
        if self._convention or not step.convention.is_batch_assumed:
            return step
        with suppress(UntraceableError):
            if keeps_rows_apart(Deriver(step).derive(deterministic=False, with_info=False).graph):
                return step
        return Step.of(self.model, recognise(self.model.scan, may_be_batched=False))

    def traces(self) -> list[Any]:
        return self._traces

    @property
    def batch_size(self) -> int | None:
        return self.step.convention.batch_size

    @property
    def interface(self) -> Interface:
        return self.step.interface

    @property
    def saver(self) -> str:
        return self.step.convention.saver

    def engine(self, *, deterministic: bool, with_info: bool) -> Engine:
        generations = itertools.count()

        def compile() -> tuple[Derivation, TensorFlowEngine]:
            derivation = self.deriver.derive(deterministic=deterministic, with_info=with_info)
            key = (with_info, *filter(None, [next(generations)]))
            seeds = (
                None if self._seed is None else np.random.SeedSequence(self._seed, spawn_key=key)
            )
            required = self.interface.required_inputs
            return derivation, TensorFlowEngine(
                derivation.graph, self.weights, required, seeds, self._device
            )

        as_saved = partial(self._as_saved, deterministic=deterministic)
        try:
            return BackstopEngine(self.step, self.weights, compile, as_saved)
        except UntraceableError as error:
            self.weights.share()  # The restored function writes to the variables themselves.
            return as_saved(str(error))

    def _as_saved(self, reason: str, deterministic: bool) -> FunctionEngine:
        step, found = self.step, slice_step(self.model.scan, self.step.convention)
        draws = found.draws or step.draws_from_distribution
        if draws and (deterministic or self._seed is not None):
            raise UnsupportedError(
                f"This policy runs only as it was saved, because {reason}.\n"
                "Leave out `seed` and `deterministic`."
            )
        self.weights.flush()
        inputs, outputs = list(self.interface.inputs), list(self.interface.outputs)
        engine = FunctionEngine(
            step.act, inputs, outputs, self.batch_size, self.weights.lock, draws
        )
        engine.ignored_inputs = [name for name in inputs if name not in found.inputs]
        return engine

    def initial_state(self, rows: int) -> Arrays:
        return self.initial(rows)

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
        with self.weights.lock, eager_on_cpu():
            step = call()
            self.weights.read()  # It may have written some.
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
        number = re.search(r"_([0-9]+)$", self.model.weights.origin)
        self.restored_train_step = int(number[1]) if number else None

    @cached_property
    def deriver(self) -> Deriver:
        return Deriver(self.step)

    @cached_property
    def initial(self) -> InitialState:
        return InitialState(self.step, self.weights, self._seed)

    @cached_property
    def _traces(self) -> list["SavedBackend"]:
        return [
            SavedBackend(self.model, self._seed, self._device, (trace, self.weights))
            for trace in self.step.convention.traces
        ]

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
