"""One step of a loaded model, as a flat TensorFlow function and as a step graph."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from policyport import nests, tf_private
from policyport.array_spec import ArraySpec
from policyport.errors import SourceError
from policyport.graph.importing import Importer
from policyport.graph.ir import WRITE, Graph, Node, Tensor
from policyport.graph.ops import const
from policyport.graph.passes.reseed import unchain_seeds
from policyport.interface import Interface, name_outputs
from policyport.loading.model import Model
from policyport.loading.scope import eager_on_cpu
from policyport.loading.versions import require_tfp
from policyport.nests import Nest
from policyport.source.convention import Constant, Convention
from policyport.source.damage import RESTORE
from policyport.source.functions import SavedFunction
from policyport.source.structures import Opaque
from policyport.specs.distributions import working_distributions
from policyport.timesteps import PolicyStep

Tensors = Mapping[str, tf.Tensor]
_MISFITS = (ValueError, TypeError, LookupError, AttributeError)


@dataclass(frozen=True)
class Step:
    """The restored functions behind the interface's flat names. Nothing here is rewritten."""

    model: Model
    convention: Convention

    @cached_property
    def interface(self) -> Interface:
        """The convention's, completed by a trial step where the files leave an output open."""
        known = self.convention.interface
        if all(isinstance(s, ArraySpec) for s in known.outputs.values()):
            return known

        def describe(tensor: tf.Tensor) -> ArraySpec:
            return ArraySpec(tuple(tensor.shape[1:]), np.dtype(tensor.dtype.as_numpy_dtype))

        def complete(specs: Nest, tensors: Nest) -> Nest:
            is_open = any(isinstance(leaf, Opaque) for leaf in nests.leaves(specs))
            return nests.map_leaves(describe, tensors) if is_open else specs

        with eager_on_cpu(), self._blaming_the_model((*_MISFITS, tf.errors.OpError)):
            rows, rng = self.convention.batch_size or 1, np.random.default_rng(0)
            inputs = {name: tf.constant(s.draw(rows, rng)) for name, s in known.inputs.items()}
            step = self._act(inputs)
            action, info = complete(known.action, step.action), complete(known.info, step.info)
        return replace(known, action=action, info=info)

    @property
    def draws_from_distribution(self) -> bool:
        return self.convention.step is self.convention.distribution

    def act(self, inputs: Tensors) -> dict[str, tf.Tensor]:
        return name_outputs(self._act(inputs))

    def mode(self, inputs: Tensors) -> dict[str, tf.Tensor]:
        """The step that takes each distribution's mode. Not every distribution has one."""
        step = self.distribution(inputs)
        action = tf.nest.map_structure(lambda distribution: distribution.mode(), step.action)
        return name_outputs(PolicyStep(self._batched(action), self._batched(step.state)))

    def distribution(self, inputs: Tensors) -> PolicyStep:
        assert self.convention.distribution
        require_tfp()
        return working_distributions(self._call(self.convention.distribution, inputs))

    def initial_state(self) -> list[np.ndarray]:
        """One row of each leaf."""
        specs, function = nests.leaves(self.interface.state), self.convention.initial_state
        if function is None or not specs:
            return [spec.filled(1) for spec in specs]
        with eager_on_cpu():
            concrete = self._concrete(function)
            rows = [tf.ones_like(0, t.dtype) for t in concrete.inputs[: len(function.flat_inputs)]]
            state = self._batched(tf_private.call_flat(concrete, rows))
            return [leaf.numpy()[:1] for leaf in nests.leaves(state)]

    def _act(self, inputs: Tensors) -> PolicyStep:
        if self.draws_from_distribution:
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
        rows = tf.shape(next(iter(inputs.values())))[0]

        def argument(source: str | Constant, spec: Any) -> tf.Tensor:
            if isinstance(source, Constant):
                shape = [rows if size is None else size for size in spec.shape]
                return tf.fill(shape, tf.constant(source.value, spec.dtype))
            tensor = tf.cast(inputs[source], spec.dtype)
            return tensor if self.convention.has_batch_axis else tensor[0]

        with self._blaming_the_model():
            concrete = self._concrete(function)
            arguments = list(map(argument, self.convention.arguments, function.flat_inputs))
            return self.convention.split(tf_private.call_flat(concrete, arguments))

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


def trace(step: Step, function: Callable[[Tensors], Tensors]) -> Graph:
    """The graph of `step.act` or `step.mode`.

    Raises:
        UntraceableError: it is not pure dataflow.
    """
    graph = Graph(step.interface.inputs, {}, step.convention.batch_size)
    specs = [tf.TensorSpec((graph.batch_size, *s.shape), s.dtype) for s in graph.inputs.values()]
    with eager_on_cpu():
        concrete = tf.function(
            lambda *tensors: function(dict(zip(graph.inputs, tensors, strict=True))),
            autograph=False,
        ).get_concrete_function(*specs)
        captured = [_captured(step.model, tensor) for tensor in concrete.captured_inputs]
    graph_def = concrete.graph.as_graph_def()
    sources = [*map(graph.input, graph.inputs), *captured]
    importer = Importer({f.signature.name: f for f in graph_def.library.function})
    tensors = importer.read(
        graph_def.node,
        {given.op.name: source for given, source in zip(concrete.inputs, sources, strict=True)},
        [tensor.name for tensor in concrete.outputs],
    )
    outputs = dict(zip(sorted(concrete.structured_outputs), tensors, strict=True))
    outputs |= {WRITE + old.node.attrs["key"]: new for old, new in importer.written.items()}
    return unchain_seeds(replace(graph, outputs=outputs))


def _captured(model: Model, tensor: tf.Tensor) -> Tensor:
    if tensor.dtype != tf.resource:
        return const(np.asarray(tensor.numpy(), tensor.dtype.as_numpy_dtype))
    for key, variable in model.variables.items():
        if variable.handle is tensor:
            shapes = {0: tuple(variable.shape)} if variable.shape.is_fully_defined() else {}
            return Node("Weight", (), {"key": key}, (variable.dtype,), key, shapes=shapes).output
    return Node("Table", (), {"handle": tensor}, (tf.resource,)).output
