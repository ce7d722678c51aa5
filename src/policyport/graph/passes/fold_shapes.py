"""Notes every shape that can be proved, and replaces what follows from shapes and constants.

TFP wraps a network in far more shape arithmetic than there is network, and a Keras RNN loops even
over one time step. This takes the branch of an `If` that is known, and unrolls a `While` of known
length. It must leave alone whatever `shapes/` cannot prove for every batch size and every input.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from policyport.graph import ops
from policyport.graph.dtypes import STRING, VARIANT
from policyport.graph.ir import Body, Node, Program, Tensor, rewrite_tensors, walk, walk_with_bodies
from policyport.graph.kernels import Kernels
from policyport.graph.ops import MOVING, cast, const, op, reshape, shape_vector, uniform_value
from policyport.graph.shapes.arithmetic import output_elements
from policyport.graph.shapes.facts import Fact, either, fixed_sizes
from policyport.graph.shapes.rules import output_shapes
from policyport.graph.shapes.tensor_lists import forward_items

MOST_TRIPS = 256
MOST_UNROLLED_NODES = 20_000
"""No loop is unrolled that would take the whole graph past this."""
_DEEPEST_LOOP = 3
"""Each level of loops multiplies the work. In deeper ones, no changing shape is worked out."""
_LARGE = 4096


def fold_shapes(program: Program, kernels: Kernels) -> Program:
    folded = program.rewrite(_Folder(program, kernels).fold)
    checks = {message: t for message, t in folded.checks.items() if t.value is None or not t.value}
    return replace(folded, checks=checks)


class _Folder:
    def __init__(self, program: Program, kernels: Kernels) -> None:
        self._program, self._kernels = program, kernels
        self._facts: dict[Node, list[Fact]] = {}
        self._room = MOST_UNROLLED_NODES - _size(program.results)
        self._depth = 0
        """How many bodies enclose the node. None of them can read the graph's inputs."""

    def fold(self, node: Node) -> Sequence[Tensor]:
        if node.op == "Input":
            return [self._program.input(node.attrs["name"])]
        if node.inputs:
            node.shapes = {}
        if node.bodies:
            return self._fold_loop(node) if node.op == "While" else self._fold_conditional(node)
        if item := forward_items(node):
            return [self._simplest(item)]
        if not node.inputs:
            return node.outputs
        return [self._simplest(tensor) for tensor in node.outputs]

    def _fact(self, tensor: Tensor) -> Fact:
        if tensor.node not in self._facts:
            self._note(tensor.node, self._infer(tensor.node))
        return self._facts[tensor.node][tensor.index]

    def _note(self, node: Node, facts: list[Fact]) -> None:
        self._facts[node] = facts
        shapes = (fact.full_shape for fact in facts)
        node.shapes = {index: shape for index, shape in enumerate(shapes) if shape is not None}

    def _declare(self, node: Node, shapes: list[Any]) -> None:
        """Also for the converters, which would take a loop's variables to keep their shapes."""
        self._note(node, list(map(Fact, shapes)))
        node.attrs = node.attrs | {"output_shapes": tuple(map(fixed_sizes, shapes))}

    def _infer(self, node: Node) -> list[Fact]:
        if node.op == "Input":
            return [
                Fact((self._program.batch_axis, *self._program.inputs[node.attrs["name"]].shape))
            ]
        if not node.inputs:
            return [Fact(tensor.shape, tensor.value) for tensor in node.outputs]
        if node.op.startswith(("TensorList", "EmptyTensorList", "Lookup")):
            return [Fact() for _ in node.dtypes]
        facts = list(map(self._fact, node.inputs))
        found = list(map(Fact, output_shapes(node, facts, self._kernels)))
        if _is_worth_computing(node, facts, found):
            if values := self._kernels.compute(node, [fact.value for fact in facts]):
                return [Fact(value.shape, value) for value in values]
        elif all(fact.elements is not None for fact in found):
            elements = output_elements(node, facts, self._kernels) or [None] * len(found)
            return list(map(_with_elements, found, elements, node.dtypes))
        return found

    def _simplest(self, tensor: Tensor) -> Tensor:
        fact = self._fact(tensor)
        if fact.value is not None:
            return const(fact.value)
        shape = fact.full_shape
        if shape is None or (self._depth and min(shape, default=0) < 0):
            return tensor
        if fact.partial is not None and len(shape) <= 1 and not self._depth:
            sizes: Any = fact.as_sizes
            if None not in sizes:
                return cast(reshape(shape_vector(self._program, sizes), shape), tensor.dtype)
        if (filling := _filling(tensor.node, self._kernels)) is None:
            return tensor
        filled = op("Fill", shape_vector(self._program, shape), const(filling, tensor.dtype))
        value = self._fact(filled).value
        return filled if value is None else const(value)

    def _inline(self, results: Sequence[Tensor], values: Sequence[Tensor]) -> list[Tensor]:
        def fold(node: Node) -> Sequence[Tensor]:
            if node.op != "Argument":
                return self.fold(node)
            node.shapes = {}
            return [values[node.attrs["index"]]]

        return rewrite_tensors(results, fold)

    def _fold_body(self, body: Body, facts: Sequence[Fact]) -> Body:
        arguments = []
        for index, (dtype, fact) in enumerate(zip(body.dtypes, facts, strict=True)):
            node = Node("Argument", (), {"index": index}, (dtype,))
            self._note(node, [replace(fact, value=None)])
            is_small = fact.value is not None and fact.value.size <= _LARGE
            arguments.append(const(fact.value) if is_small else node.output)
        self._depth += 1
        results = self._inline(body.outputs, arguments)
        self._depth -= 1
        return Body(body.dtypes, tuple(results))

    def _fold_conditional(self, node: Node) -> Sequence[Tensor]:
        predicate, *values = node.inputs
        is_plain = predicate.dtype.name == "bool" and self._fact(predicate).shape == ()
        if is_plain and predicate.value is not None:
            taken = node.bodies["then_branch" if predicate.value else "else_branch"]
            return self._inline(taken.outputs, values)
        facts = list(map(self._fact, values))
        node.bodies = {name: self._fold_body(body, facts) for name, body in node.bodies.items()}
        pairs = list(zip(*(body.outputs for body in node.bodies.values()), strict=True))
        self._declare(node, [either(*(self._fact(t).shape for t in pair)) for pair in pairs])
        # Where neither arm computes anything, it only selects.
        return [
            self._simplest(op("SelectV2", predicate, *self._inline(pair, values)))
            if is_plain and output.shape is not None and not any(t.node.inputs for t in pair)
            else output
            for output, pair in zip(node.outputs, pairs, strict=True)
        ]

    def _fold_loop(self, node: Node) -> Sequence[Tensor]:
        is_kept = [
            update.op == "Argument" and update.node.attrs["index"] == index
            for index, update in enumerate(node.bodies["body"].outputs)
        ]
        facts = [
            fact if kept else Fact(fact.shape if self._depth < _DEEPEST_LOOP else None)
            for fact, kept in zip(map(self._fact, node.inputs), is_kept, strict=True)
        ]
        # A shape holds in every trip if it holds at the start, and one trip keeps it.
        room = self._room
        while True:
            self._room = room
            body = self._fold_body(node.bodies["body"], facts)
            shapes = [
                either(fact.shape, self._fact(update).shape)
                for fact, update in zip(facts, body.outputs, strict=True)
            ]
            if shapes == [fact.shape for fact in facts]:
                break
            facts = [replace(f, shape=shape) for f, shape in zip(facts, shapes, strict=True)]
        node.bodies = {"cond": self._fold_body(node.bodies["cond"], facts), "body": body}
        values, size = list(node.inputs), _size(body.outputs)
        trips = self._count_trips(node, min(MOST_TRIPS, 1 + max(self._room, 0) // size))
        if trips is None:
            self._declare(node, shapes)
            return [v if k else o for v, k, o in zip(values, is_kept, node.outputs, strict=True)]
        self._room -= (trips - 1) * size
        for _ in range(trips):
            values = self._inline(body.outputs, values)
        return values

    def _count_trips(self, loop: Node, most: int) -> int | None:
        """Follows only the variables that the condition depends on."""
        [condition], updates = loop.bodies["cond"].outputs, loop.bodies["body"].outputs
        deciding: set[int] = set()
        pending = _arguments_behind([condition])
        while pending:
            deciding |= pending
            pending = _arguments_behind([updates[index] for index in pending]) - deciding
        values, order = list(loop.inputs), sorted(deciding)
        for trips in range(most + 1):
            goes_on = self._inline([condition], values)[0].value
            if goes_on is None or goes_on.shape:
                return None
            if not goes_on:
                return trips
            updated = self._inline([updates[index] for index in order], values)
            for index, value in zip(order, updated, strict=True):
                values[index] = value
        return None


def _size(tensors: Sequence[Tensor]) -> int:
    return sum(1 for _ in walk_with_bodies(tensors))


def _arguments_behind(tensors: Sequence[Tensor]) -> set[int]:
    return {node.attrs["index"] for node in walk(tensors) if node.op == "Argument"}


def _is_worth_computing(node: Node, inputs: Sequence[Fact], outputs: Sequence[Fact]) -> bool:
    """Not if the result would be a far larger constant than those that it is made from."""
    values: list[Any] = [fact.value for fact in inputs]
    if any(value is None for value in values) or node.is_stateful:
        return False
    if VARIANT in node.dtypes:
        return False
    most = max(_LARGE, sum(value.size for value in values))
    return all(math.prod(fact.full_shape or ()) <= most for fact in outputs)


def _with_elements(fact: Fact, elements: Any, dtype: Any) -> Fact:
    if elements is None:
        return fact
    array = np.array(elements, object).reshape(fact.full_shape or ())
    if all(isinstance(element, int) for element in array.flat):
        return replace(fact, value=array.astype(dtype))
    return fact if all(element is None for element in array.flat) else replace(fact, partial=array)


def _filling(node: Node, kernels: Kernels) -> Any:
    """The one value that fills its outputs, or None."""
    if node.op in ("ZerosLike", "OnesLike"):
        return None if node.dtypes[0] == STRING else int(node.op == "OnesLike")
    if node.op in MOVING and node.op != "GatherV2":  # which checks its indices
        first, *rest = map(uniform_value, node.inputs[MOVING[node.op]])
        return first if all(value == first for value in rest) else None
    if node.op not in ops.ELEMENTWISE:
        return None
    values = list(map(uniform_value, node.inputs))
    arrays = [
        np.asarray(v, t.dtype) for v, t in zip(values, node.inputs, strict=True) if v is not None
    ]
    results = None if len(arrays) < len(values) else kernels.compute(node, arrays)
    return results and results[0]
