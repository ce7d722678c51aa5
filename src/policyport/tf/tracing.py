"""One step of a loaded model, as a flat TensorFlow function and as a `Program`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from policyport.errors import SourceError
from policyport.graph.dtypes import RESOURCE
from policyport.graph.ir import Node, Program, Tensor, UntraceableError
from policyport.graph.ops import const
from policyport.graph.passes.fold_shapes import fold_shapes
from policyport.private import tensorflow as tf_private
from policyport.savedmodel.damage import RESTORE
from policyport.savedmodel.functions import SavedFunction
from policyport.savedmodel.savers.convention import Constant, Convention
from policyport.savedmodel.structures import Opaque
from policyport.schema import ArraySpec, Interface, Nest, PolicyStep, nests
from policyport.schema.interface import name_outputs, numbered
from policyport.tf import kernels
from policyport.tf.importing import Importer, Tables
from policyport.tf.model import Model
from policyport.tf.scope import eager_on_cpu
from policyport.tf.type_specs.distributions import working_distributions
from policyport.tf.versions import require_tfp

Tensors = Mapping[str, tf.Tensor]
_MISFITS = (ValueError, TypeError, LookupError, AttributeError)


@dataclass(frozen=True)
class Step:
    """The restored functions behind the interface's flat names. Nothing here is rewritten."""

    model: Model
    convention: Convention
    interface: Interface
    variables: Mapping[str, tf.Variable]
    """Those that the functions read and write: the model's own, or stand-ins."""

    @classmethod
    def of(cls, model: Model, convention: Convention) -> "Step":
        """Where the files leave an output open, a trial step completes the interface."""
        known = convention.interface
        step = cls(model, convention, known, model.weights.variables)
        if all(isinstance(spec, ArraySpec) for spec in known.outputs.values()):
            return step

        def describe(tensor: tf.Tensor) -> ArraySpec:
            return ArraySpec(tuple(tensor.shape[1:]), np.dtype(tensor.dtype.as_numpy_dtype))

        def complete(specs: Nest, tensors: Nest) -> Nest:
            is_open = any(isinstance(leaf, Opaque) for leaf in nests.leaves(specs))
            return nests.map_leaves(describe, tensors) if is_open else specs

        errors = (*_MISFITS, tf.errors.OpError)
        with eager_on_cpu(), model.weights.sparing_tables(), step._blaming_the_model(errors):
            rows, rng = convention.batch_size or 1, np.random.default_rng(0)
            inputs = {name: tf.constant(s.draw(rows, rng)) for name, s in known.inputs.items()}
            trial = step.on_copies(model.weights.variables)._act(inputs)
            action, info = complete(known.action, trial.action), complete(known.info, trial.info)
        return replace(step, interface=replace(known, action=action, info=info))

    def on_copies(self, values: Mapping[str, Any]) -> "Step":
        """The same functions on variables of their own, so that they leave no trace."""
        with eager_on_cpu():
            copies = {
                key: tf.Variable(values[key], False, dtype=own.dtype, shape=own.shape)
                for key, own in self.model.weights.variables.items()
            }
        return replace(self, variables=copies)

    def call(self, function: SavedFunction, arguments: list[tf.Tensor]) -> Nest:
        """Calls any of the model's functions, on flat arguments."""
        concrete = self._concrete(function)
        captured = [self._handles.get(tensor.ref(), tensor) for tensor in concrete.captured_inputs]
        return tf_private.call_flat(concrete, arguments, captured)

    @cached_property
    def _handles(self) -> dict[Any, tf.Tensor]:
        own = self.model.weights.variables
        return {own[key].handle.ref(): self.variables[key].handle for key in own}

    def act(self, inputs: Tensors) -> dict[str, tf.Tensor]:
        outputs = name_outputs(self._act(inputs))
        if self.convention.manifest:  # Its signature has only types that REST can carry.
            return {n: tf.cast(outputs[n], s.dtype) for n, s in self.interface.outputs.items()}
        return outputs

    def mode(self, inputs: Tensors) -> dict[str, tf.Tensor]:
        """The step that takes each distribution's mode. Not every distribution has one."""
        step = self.distribution(inputs)
        action = tf.nest.map_structure(lambda distribution: distribution.mode(), step.action)
        return name_outputs(PolicyStep(self._batched(action), self._batched(step.state)))

    def distribution(self, inputs: Tensors) -> PolicyStep:
        assert self.convention.distribution
        require_tfp()
        return working_distributions(self._call(self.convention.distribution, inputs))

    def initial_state(self, inputs: Tensors) -> dict[str, tf.Tensor]:
        """For as many rows as `inputs` has."""
        function, rows = self.convention.initial_state, _rows(inputs)
        assert function
        placeholders = self._concrete(function).inputs[: len(function.flat_inputs)]
        state = self._batched(self.call(function, [tf.cast(rows, t.dtype) for t in placeholders]))
        # A function without the argument gives the batch that it was saved for.
        return {
            name: leaf if placeholders else tf.gather(leaf, tf.range(rows) % tf.shape(leaf)[0])
            for name, leaf in numbered("state", state).items()
        }

    def _act(self, inputs: Tensors) -> PolicyStep:
        if self.convention.draws_from_distribution:
            step = self.distribution(inputs)
            action = tf.nest.map_structure(
                lambda leaf: leaf if tf.is_tensor(leaf) else leaf.sample(), step.action
            )
            step = step._replace(action=action)
        else:
            step = self._call(self.convention.step, inputs)
        # Composite info, such as a distribution, has no array to become.
        info = step.info if all(map(tf.is_tensor, nests.leaves(step.info))) else ()
        return self._batched(step._replace(info=info))

    def _batched(self, nest: Nest) -> Nest:
        if self.convention.has_batch_axis:
            return nest
        return nests.map_leaves(lambda tensor: tensor[None], nest)

    def _call(self, function: SavedFunction, inputs: Tensors) -> PolicyStep:
        def argument(source: str | Constant, spec: Any) -> tf.Tensor:
            if isinstance(source, Constant):
                shape = [_rows(inputs) if size is None else size for size in spec.shape]
                return tf.fill(shape, tf.constant(source.value, spec.dtype))
            tensor = tf.cast(inputs[source], spec.dtype)
            return tensor if self.convention.has_batch_axis else tensor[0]

        with self._blaming_the_model():
            arguments = list(map(argument, self.convention.arguments, function.flat_inputs))
            held = [self.variables[key] for key in self.convention.state_variables]
            before = _exchange(held, [inputs[name] for name in self.interface.states if held])
            try:
                step = self.convention.split(self.call(function, arguments))
            finally:
                after = _exchange(held, before)
            return step._replace(state=after) if held else step

    @contextmanager
    def _blaming_the_model(self, errors: tuple[type[Exception], ...] = _MISFITS) -> Iterator[None]:
        try:
            yield
        except errors as error:
            raise SourceError(
                f"{self.model.scan.location.shown!r} does not run as its own specs describe "
                f"({str(error)[:300]!r}).\nIts saved_model.pb may be damaged. {RESTORE}"
            ) from error

    def _concrete(self, function: SavedFunction) -> Any:
        if function.trace is None:
            return self.model.root.signatures[function.attribute]
        restored = getattr(self.model.root, function.attribute)
        return getattr(restored, "concrete_functions", [restored])[function.trace]


def _rows(inputs: Tensors) -> tf.Tensor:
    return tf.shape(next(iter(inputs.values())))[0]


def _exchange(variables: list[tf.Variable], values: list[tf.Tensor]) -> list[tf.Tensor]:
    """Assigns the values, and returns those that they replace."""
    before = [variable.read_value() for variable in variables]
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value, read_value=False)
    return before


def trace(model: Model, function: Callable[[Tensors], Tensors], empty: Program) -> Program:
    """The program of one of `Step`'s functions. `empty` has its inputs and batch size.

    Raises:
        UntraceableError: it is not pure dataflow.
    """
    specs = [tf.TensorSpec((empty.batch_size, *s.shape), s.dtype) for s in empty.inputs.values()]
    keys = {variable.handle.ref(): key for key, variable in model.weights.variables.items()}
    with eager_on_cpu():
        concrete = tf.function(
            lambda *tensors: function(dict(zip(empty.inputs, tensors, strict=True))),
            autograph=False,
        ).get_concrete_function(*specs)
        captured = [_captured(model, keys.get(t.ref()), t) for t in concrete.captured_inputs]
    graph_def = concrete.graph.as_graph_def()
    sources = [*map(empty.input, empty.inputs), *captured]
    tables = Tables({t.resource_handle.ref(): stem for stem, t in model.weights.tables.items()})
    importer = Importer({f.signature.name: f for f in graph_def.library.function}, tables)
    tensors = importer.read(
        graph_def.node,
        {given.op.name: source for given, source in zip(concrete.inputs, sources, strict=True)},
        [tensor.name for tensor in concrete.outputs],
    )
    if not importer.generators.isdisjoint(importer.written):
        raise UntraceableError("it resets a `tf.random.Generator`")
    program = replace(
        empty,
        outputs=dict(zip(sorted(concrete.structured_outputs), tensors, strict=True)),
        writes={old.node.attrs["key"]: new for old, new in importer.written.items() if new != old},
        checks=importer.checks,
    )
    return _with_lasting_shapes(program)


def _with_lasting_shapes(program: Program) -> Program:
    """A written variable has its declared shape only if each step is proved to keep it."""
    while program.writes:
        updates = fold_shapes(replace(program, outputs={}, checks={}), kernels).writes
        changing = {
            node
            for node in program.nodes
            if node.op == "Weight" and node.shapes and node.attrs["key"] in updates
            if updates[node.attrs["key"]].shape != node.output.shape
        }
        if not changing:
            break
        for node in changing:
            node.shapes.clear()
    return program


def _captured(model: Model, key: str | None, tensor: tf.Tensor) -> Tensor:
    if tensor.dtype != tf.resource:
        return const(np.asarray(tensor.numpy(), tensor.dtype.as_numpy_dtype))
    if key is None:
        return Node("Table", (), {"handle": tensor}, (RESOURCE,)).output
    variable = model.weights.variables[key]
    shapes = {0: tuple(variable.shape)} if variable.shape.is_fully_defined() else {}
    dtype = np.dtype(variable.dtype.as_numpy_dtype)
    return Node("Weight", (), {"key": key}, (dtype,), key, shapes=shapes).output
