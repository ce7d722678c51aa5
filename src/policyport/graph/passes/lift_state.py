"""Gives each row of a batch its own noise, and its own copy of each variable that a step writes.

TF-Agents draws exploration noise once for a whole batch and keeps it in a variable. An export has
no variables, and its rows may be unrelated clients, so the variable becomes state. It must leave a
draw shared where it cannot follow every use of it, and refuse such a variable.
"""

from dataclasses import replace

import numpy as np

from policyport.array_spec import ArraySpec
from policyport.errors import UnsupportedError
from policyport.graph.ir import WRITE, Graph, Node, Shape, Tensor, descendants, walk
from policyport.graph.ops import ELEMENTWISE, op, reshape, shape_vector

_SHAPED_DRAWS = {"RandomStandardNormal", "RandomUniform", "RandomUniformInt", "TruncatedNormal"}


def remembered_keys(graph: Graph) -> list[str]:
    """The written variables that some later action depends on. Others, such as counters, go."""
    writes = graph.writes
    found: set[str] = set()
    pending = [tensor for name, tensor in graph.outputs.items() if not name.startswith(WRITE)]
    while pending:
        read = {node.attrs["key"] for node in walk(pending) if node.op == "Weight"}
        pending = [writes[key] for key in (read & writes.keys()) - found]
        found |= read & writes.keys()
    return sorted(found)


def lift_state(graph: Graph) -> Graph:
    """The shapes must be known. New state is numbered after the policy's own."""
    if graph.batch_size == 1:
        return lift_state_of_first_row(graph)
    lifted, names = _with_state_inputs(graph)
    widening = _Widening(lifted, names)
    try:
        lifted = lifted.rewrite(widening.rule)
        updates = {name: widening.widen(lifted.writes[key]) for key, name in names.items()}
        result = _with_state_outputs(lifted, updates)
        if not any(n.op == "Weight" and n.attrs["key"] in names for n in result.nodes) and (
            widening.widened.keys().isdisjoint(node.output for node in result.nodes if node.is_draw)
        ):
            return result
    except _Unfollowable:
        pass
    if names:
        raise UnsupportedError(
            f"The step writes the variable {next(iter(names))!r}, in a way that cannot be kept "
            "apart for each row of a batch.\nExport it with --batch-size 1."
        )
    return _with_state_outputs(graph, {})


def lift_state_of_first_row(graph: Graph) -> Graph:
    """Right only where all rows hold the same state, as in a batch of one."""
    lifted, names = _with_state_inputs(graph)

    def read_state(node: Node) -> Tensor | None:
        if node.op == "Weight" and node.attrs["key"] in names:
            return op("GatherV2", lifted.input(names[node.attrs["key"]]), 0, 0)
        return None

    lifted = lifted.rewrite(read_state)
    updates = {
        name: op("BroadcastTo", lifted.writes[key], op("Shape", lifted.input(name)))
        for key, name in names.items()
    }
    return _with_state_outputs(lifted, updates)


def shares_draws(graph: Graph) -> bool:
    """Whether one draw may serve several rows of a batch."""
    draws = [node for node in graph.nodes if node.is_draw]
    shapes = [None if node.op == "RandomShuffle" else node.output.shape for node in draws]
    return any(shape is None or min(shape, default=0) >= 0 for shape in shapes)


def _with_state_inputs(graph: Graph) -> tuple[Graph, dict[str, str]]:
    own = sum(name.startswith("state_") for name in graph.inputs)
    names = {key: f"state_{own + index}" for index, key in enumerate(remembered_keys(graph))}
    weights = {node.attrs["key"]: node.output for node in graph.nodes if node.op == "Weight"}
    added = {
        name: ArraySpec(weights[key].shape or (), np.dtype(weights[key].dtype.as_numpy_dtype))
        for key, name in names.items()
    }
    leading = {n: s for n, s in graph.inputs.items() if n.startswith(("observation", "state_"))}
    return replace(graph, inputs={**leading, **added, **graph.inputs}), names


def _with_state_outputs(graph: Graph, updates: dict[str, Tensor]) -> Graph:
    acting = {n: t for n, t in graph.outputs.items() if n.startswith(("action", "next_state_"))}
    info = {name: t for name, t in graph.outputs.items() if name.startswith("info")}
    return replace(graph, outputs=acting | {f"next_{n}": t for n, t in updates.items()} | info)


class _Unfollowable(Exception):
    pass


class _Widening:
    """Rebuilds, with a batch axis, what changes each step and yet is the same for every row."""

    def __init__(self, graph: Graph, state_names: dict[str, str]) -> None:
        self._graph, self._state_names = graph, state_names
        self.widened: dict[Tensor, Tensor] = {}

    def rule(self, node: Node) -> Tensor | None:
        """Fires where such a tensor is broadcast against one that has the batch axis."""
        shape = node.output.shape if node.dtypes else None
        if not shape or shape[0] != self._graph.rows:
            return None
        if node.op in ("BroadcastTo", "Fill"):
            source, sizes = node.inputs if node.op == "BroadcastTo" else node.inputs[::-1]
            if self._is_shared(source, shape):
                return op("BroadcastTo", self._lined_up(source, len(shape)), sizes)
        if node.op not in ELEMENTWISE:
            return None
        shapes = (tensor.shape or () for tensor in node.inputs)
        if not any(len(each) == len(shape) and each[0] == shape[0] for each in shapes):
            return None
        operands = [
            self._lined_up(t, len(shape)) if self._is_shared(t, shape) else t for t in node.inputs
        ]
        return replace(node, inputs=tuple(operands)).output

    def widen(self, tensor: Tensor) -> Tensor:
        """`tensor` for each row: its shape with the batch axis in front."""
        if tensor not in self.widened:
            if tensor.shape is None or min(tensor.shape, default=0) < 0:
                raise _Unfollowable
            shape = (self._graph.rows, *tensor.shape)
            self.widened[tensor] = wide = self._widen(tensor.node, shape)
            wide.node.shapes[wide.index] = shape
        return self.widened[tensor]

    def _widen(self, node: Node, shape: Shape) -> Tensor:
        if node.op == "Weight" and node.attrs["key"] in self._state_names:
            return self._graph.input(self._state_names[node.attrs["key"]])
        if node.op in _SHAPED_DRAWS:
            inputs = (shape_vector(self._graph, shape), *node.inputs[1:])
            return replace(
                node, inputs=inputs, attrs=node.attrs | {"T": inputs[0].dtype}, shapes={}
            ).output
        if node.op == "Reshape":
            return reshape(self.widen(node.inputs[0]), shape)
        if node.op not in ELEMENTWISE or not self._changes(node.output):
            raise _Unfollowable
        operands = [self._lined_up(t, len(shape)) if self._changes(t) else t for t in node.inputs]
        return replace(node, inputs=tuple(operands), shapes={}).output

    def _lined_up(self, tensor: Tensor, rank: int) -> Tensor:
        sizes = (1,) * rank + (tensor.shape or ())
        return reshape(self.widen(tensor), (self._graph.rows, *sizes[len(sizes) - rank + 1 :]))

    def _is_shared(self, tensor: Tensor, result: Shape) -> bool:
        shape = tensor.shape
        lacks_rows = shape is not None and (len(shape) < len(result) or shape[0] == 1)
        observed = descendants([tensor], lambda node: node.op == "Input")
        return lacks_rows and not observed and self._changes(tensor)

    def _changes(self, tensor: Tensor) -> bool:
        return any(
            node.is_draw or (node.op == "Weight" and node.attrs["key"] in self._state_names)
            for node in walk([tensor])
        )
