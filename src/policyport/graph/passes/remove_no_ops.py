"""Removes ops that the known shapes and constants show to do nothing.

It must not fire where a shape is unknown, or where an operand is what broadcasts the result.
"""

import math
from dataclasses import replace
from typing import Any

from policyport.graph.dtypes import INT32, INT64
from policyport.graph.ir import Node, Program, Shape, Tensor
from policyport.graph.ops import ELEMENTWISE, MOVING, behind, const, op, reshape, uniform_value
from policyport.graph.shapes.facts import broadcast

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
_RANGE_INPUTS = {
    **dict.fromkeys(("Add", "AddV2", "Cast", "Maximum", "Minimum"), slice(None)),
    "RandomUniformInt": slice(1, None),
}


def remove_no_ops(program: Program) -> Program:
    return program.rewrite(_simplify)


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
    if node.op == "Atan2":  # TFLite's does not broadcast.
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
        span = index_range(node.inputs[0])
        if span and (span[1] <= constants[1] if node.op == "Minimum" else span[0] >= constants[1]):
            return node.inputs[0]
    return None


def index_range(tensor: Tensor, depth: int = 8) -> tuple[int, int] | None:
    """The least and the greatest value of a choice among actions, where ops near by show them."""
    node = tensor.node
    if tensor.dtype not in (INT32, INT64) or not depth:
        return None
    if tensor.value is not None:
        return (int(tensor.value.min()), int(tensor.value.max())) if tensor.value.size else None
    if node.op in ("ArgMax", "Multinomial"):
        scores, axis = (
            node.inputs[0].shape,
            -1 if node.op == "Multinomial" else node.inputs[1].value,
        )
        count = 0 if scores is None or axis is None else scores[int(axis)]
        return (0, count - 1) if count > 0 else None
    parts = MOVING.get(node.op) or _RANGE_INPUTS.get(node.op, slice(0))
    spans: list[Any] = [index_range(part, depth - 1) for part in node.inputs[parts]]
    if not spans or None in spans:
        return None
    lows, highs = zip(*spans, strict=True)
    low, high = (sum(lows), sum(highs)) if node.op in ("Add", "AddV2") else (min(lows), max(highs))
    high -= node.op == "RandomUniformInt"
    return (low, high) if -(2**31) <= low <= high < 2**31 else None


def _without_broadcasts(node: Node, shape: Shape) -> Tensor:
    """An elementwise op broadcasts for itself."""
    operands = list(node.inputs)
    for index, operand in enumerate(operands):
        small = behind(operand, "BroadcastTo")
        if operand.op in ("Fill", "Tile", "Reshape") and uniform_value(operand) is not None:
            small = const(uniform_value(operand), operand.dtype)
        trial = [*operands[:index], small, *operands[index + 1 :]]
        if small.shape is not None and broadcast([t.shape or () for t in trial]) == shape:
            operands = trial
    return replace(node, inputs=tuple(operands)).output
