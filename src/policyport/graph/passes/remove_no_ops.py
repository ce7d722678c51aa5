"""Removes ops that the known shapes and constants show to do nothing.

It must not fire where a shape is unknown, or where an operand is what broadcasts the result.
"""

import math
from dataclasses import replace

import tensorflow as tf

from policyport.graph.ir import Graph, Node, Shape, Tensor
from policyport.graph.ops import ELEMENTWISE, behind, const, op, reshape, uniform_value

# Ops that only reshape, provided that their output has as many elements as their input.
_RESHAPING = {
    *("Reshape", "ExpandDims", "Squeeze", "BroadcastTo", "Tile", "Slice", "StridedSlice"),
    *("Transpose", "Pack", "Unpack", "Sum", "Mean", "Max", "Min", "Prod"),
}
# The operand that changes nothing, and the positions in which it may stand.
_NEUTRAL = {
    "Add": (0, (0, 1)),
    "AddV2": (0, (0, 1)),
    "Sub": (0, (1,)),
    "Mul": (1, (0, 1)),
    "RealDiv": (1, (1,)),
    "LogicalAnd": (True, (0, 1)),
    "LogicalOr": (False, (0, 1)),
}


def remove_no_ops(graph: Graph) -> Graph:
    return graph.rewrite(_simplify)


def _simplify(node: Node) -> Tensor | None:
    if len(node.dtypes) != 1 or not node.inputs:
        return None
    if node.op == "Cast" and node.inputs[0].dtype == node.dtypes[0]:
        return node.inputs[0]
    shape = node.output.shape
    if shape is None or any(tensor.shape is None for tensor in node.inputs):
        return None
    if node.op == "Select":
        node = _as_select_v2(node, shape)
    if node.op in _RESHAPING:
        return _as_reshape(node, shape)
    if node.op not in ELEMENTWISE:
        return None
    kept = _deciding_operand(node)
    return kept if kept and kept.shape == shape else _without_broadcasts(node, shape)


def _as_select_v2(node: Node, shape: Shape) -> Node:
    """The old `Select` lines its condition up with the leading axis."""
    condition, *choices = node.inputs
    sizes = condition.shape or ()
    if len(sizes) == 1:
        condition = reshape(condition, sizes + (1,) * (len(shape) - 1))
    return replace(op("SelectV2", condition, *choices).node, shapes={0: shape})


def _as_reshape(node: Node, shape: Shape) -> Tensor | None:
    source = node.inputs[0]
    before = source.shape or ()
    if math.prod(before) != math.prod(shape) or sum(size < 0 for size in shape) > 1 or 0 in shape:
        return None
    if sum(size < 0 for size in before) > 1:
        return None
    if node.op == "StridedSlice" and uniform_value(node.inputs[3]) != 1:
        return None
    if node.op == "Transpose":
        order = node.inputs[1].value
        if order is None or (moved := [a for a in order if before[a] != 1]) != sorted(moved):
            return None
    return reshape(source, shape)


def _deciding_operand(node: Node) -> Tensor | None:
    """The operand that the result equals, whatever its values."""
    constants = [uniform_value(tensor) for tensor in node.inputs]
    if node.op == "SelectV2" and constants[0] is not None:
        return node.inputs[1 if constants[0] else 2]
    last = node.inputs[-1]
    if node.op == last.op == "SelectV2" and last.node.inputs[:2] == node.inputs[:2]:
        return last  # Each layer of a recurrent TF-Agents policy resets the state again.
    neutral, positions = _NEUTRAL.get(node.op, (None, ()))
    for position in positions:
        if constants[position] == neutral:
            return node.inputs[1 - position]
    if node.op in ("Minimum", "Maximum") and constants[1] is not None:
        # TF-Agents clips an index to bounds that it cannot leave.
        span = _index_range(node.inputs[0])
        if span and (span[1] <= constants[1] if node.op == "Minimum" else span[0] >= constants[1]):
            return node.inputs[0]
    return None


def _index_range(tensor: Tensor) -> tuple[int, int] | None:
    while tensor.op in ("Reshape", "Cast") and tensor.dtype in (tf.int32, tf.int64):
        tensor = tensor.node.inputs[0]
    if tensor.op == "SelectV2":
        one, other = map(_index_range, tensor.node.inputs[1:])
        return (min(one[0], other[0]), max(one[1], other[1])) if one and other else None
    if tensor.op == "RandomUniformInt":
        low, high = (bound.value for bound in tensor.node.inputs[1:])
        return None if low is None or high is None else (int(low), int(high) - 1)
    if tensor.op not in ("ArgMax", "Multinomial"):
        return None
    scores, axis = tensor.node.inputs
    position = -1 if tensor.op == "Multinomial" else axis.value
    if scores.shape is None or position is None or scores.shape[int(position)] < 1:
        return None
    return 0, scores.shape[int(position)] - 1


def _without_broadcasts(node: Node, shape: Shape) -> Tensor:
    """An elementwise op broadcasts for itself."""
    operands = list(node.inputs)
    for index, operand in enumerate(operands):
        small = behind(operand, "BroadcastTo")
        if operand.op in ("Fill", "Tile", "Reshape") and uniform_value(operand) is not None:
            small = const(uniform_value(operand), operand.dtype)
        trial = [*operands[:index], small, *operands[index + 1 :]]
        if small.shape is not None and _broadcast([t.shape or () for t in trial]) == shape:
            operands = trial
    return replace(node, inputs=tuple(operands)).output


def _broadcast(shapes: list[Shape]) -> Shape:
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(next((size for size in column if size != 1), 1) for column in columns)
