"""A policy on a loaded SavedModel."""

import itertools
import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import tensorflow as tf

from policyport.errors import InputError, UnsupportedError
from policyport.graph.dependence import Dependence
from policyport.graph.ir import Program, UntraceableError
from policyport.graph.outline import step_dependence
from policyport.graph.rows import keeps_rows_apart
from policyport.runtime.backstop import BackstopEngine
from policyport.runtime.initial_state import InitialState
from policyport.savedmodel.checkpoints import CheckpointChoice
from policyport.savedmodel.savers import recognise
from policyport.savedmodel.savers.convention import Convention
from policyport.schema import Interface, Manifest, PolicyStep, nests
from policyport.targets.engine import Engine
from policyport.targets.tensorflow.as_saved import FunctionEngine
from policyport.targets.tensorflow.engine import TensorFlowEngine
from policyport.tf.derivation import Derivation, Deriver
from policyport.tf.model import Model
from policyport.tf.scope import eager_on_cpu
from policyport.tf.tracing import Step


class SavedBackend:
    restored_train_step: int | None = None
    """The number at the end of the path that `update` was last given."""

    def __init__(
        self,
        model: Model,
        seed: int | None = None,
        device: str = "CPU",
        trace: Convention | None = None,
    ) -> None:
        """`trace` makes it the backend of one of another backend's traces."""
        self.model, self._seed, self._device = model, seed, _checked_device(device)
        self.shown = model.scan.location.shown
        self.weights, self._convention = model.weights, trace
        # Now, while the files are sure to be there. A model that cannot act may still be opened.
        with suppress(UnsupportedError):
            _ = self.step

    def parts(self) -> dict[str, Any]:
        return {"model": self.model.parts(), "seed": self._seed, "device": self._device}

    def snapshot(self) -> "SavedBackend":
        """A copy that nothing else changes, and that has no memory of the steps taken so far."""
        with self.weights.lock:
            parts, values = self.model.parts(), self.weights.before_steps()
        twin = SavedBackend(Model.from_parts(parts), self._seed, self._device)
        twin.weights.assign(values)
        return twin

    def program(self, *, deterministic: bool, with_info: bool, portable: bool) -> Program:
        """The step as an export starts from it, with the present weights and the initial state."""
        weights = self.weights.read()
        program = self.deriver.derive(deterministic, with_info, portable).program
        return replace(program, weights=weights, initial_state=self.initial_state.one_row())

    @cached_property
    def step(self) -> Step:
        step = Step.of(self.model, self._convention or recognise(self.model.scan))
        if self._convention or not step.convention.is_batch_assumed:
            return step
        with suppress(UntraceableError):
            if keeps_rows_apart(Deriver(step).derive(deterministic=False, with_info=False).program):
                return step
        return Step.of(self.model, step.convention.without_batch_axis())

    @property
    def batch_size(self) -> int | None:
        return self.step.convention.batch_size

    @property
    def interface(self) -> Interface:
        return self.step.interface

    @property
    def manifest(self) -> Manifest | None:
        with suppress(UnsupportedError):
            return self.step.convention.manifest
        return None

    def engine(self, *, deterministic: bool, with_info: bool) -> Engine:
        generations = itertools.count()

        def compile() -> tuple[Derivation, TensorFlowEngine]:
            found, seed = self.deriver.derive(deterministic, with_info), self._seed
            key = (with_info, *filter(None, [next(generations)]))
            seeds = None if seed is None else np.random.SeedSequence(seed, spawn_key=key)
            return found, TensorFlowEngine(found.program, self.weights, seeds, self._device)

        as_saved = partial(self._as_saved, deterministic=deterministic)
        try:
            return BackstopEngine(self.step, compile, as_saved)
        except UntraceableError as error:
            self.weights.share()  # The restored function writes to the variables themselves.
            return as_saved(str(error))

    def _as_saved(self, reason: str, deterministic: bool) -> FunctionEngine:
        step, found = self.step, self.dependence
        draws = bool(found.draws) or step.convention.draws_from_distribution
        if draws and (deterministic or self._seed is not None):
            raise UnsupportedError(
                f"This policy runs only as it was saved, because {reason}.\n"
                "Leave out `seed` and `deterministic`."
            )
        self.weights.flush()
        engine = FunctionEngine(step, draws)
        engine.ignored_inputs = [name for name in engine.inputs if name not in found.inputs]
        return engine

    def train_step(self) -> int | None:
        if self.manifest:
            return self.manifest.train_step
        step = getattr(self.model.root, "train_step", None)
        with eager_on_cpu():
            if isinstance(step, tf.Variable) or callable(step):
                return int(step if isinstance(step, tf.Variable) else step())
        return self.weights.source.train_step

    def metadata(self) -> dict[str, Any]:
        if self.manifest:
            return dict(self.manifest.metadata)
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
        return list(self.weights.variables.values() if listed is None else listed)

    def saved_model(self) -> Any:
        self.weights.share()
        return self.model.root

    def update(self, checkpoint: CheckpointChoice) -> None:
        self.model.update(checkpoint)
        number = re.search(r"_([0-9]+)$", self.weights.source.origin)
        self.restored_train_step = int(number[1]) if number else None

    @cached_property
    def dependence(self) -> Dependence:
        """Of the saved function, as its protos show it."""
        return step_dependence(self.model.scan, self.step.convention)

    @cached_property
    def deriver(self) -> Deriver:
        return Deriver(self.step)

    @cached_property
    def initial_state(self) -> InitialState:
        return InitialState(self.step, self._seed)

    @cached_property
    def traces(self) -> list["SavedBackend"]:
        """Where the observation chooses among several functions: one backend for each."""
        traces = self.step.convention.traces
        return [SavedBackend(self.model, self._seed, self._device, trace) for trace in traces]

    def _require_distribution(self) -> None:
        function = self.step.convention.distribution
        if function is None:
            cause = "No distribution() was saved with this policy (TF-Agents saves one from 0.6 on)"
        elif not function.returns_composite:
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
