"""The values of small integer tensors that are made from shapes, entry by entry."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from policyport.graph.ir import Node
from policyport.graph.kernels import Kernels, move
from policyport.graph.ops import MOVING
from policyport.graph.shapes.facts import (
    Element,
    Fact,
    Linear,
    broadcast,
    element_of,
    linear,
    product,
)

_TYPES = ("int32", "int64", "bool")


def output_elements(node: Node, facts: Sequence[Fact], kernels: Kernels) -> list[Any] | None:
    """For each output, an array or list of `Element`s, or None."""
    if any(dtype.name not in _TYPES for dtype in node.dtypes):
        return None
    if node.op in _OF_A_SHAPE:
        return [None if f.shape is None else _OF_A_SHAPE[node.op](f.shape) for f in facts]
    arrays: list[Any] = [fact.elements for fact in facts]
    if all(fact.partial is None for fact in facts) or any(array is None for array in arrays):
        return None
    if node.op in MOVING:
        return move(kernels, node, arrays, [fact.value for fact in facts])
    if node.op == "Cast" and "bool" not in (node.dtypes[0].name, node.inputs[0].dtype.name):
        return [np.frompyfunc(_within_int32, 1, 1)(arrays[0])]
    if node.op == "BroadcastArgs":
        return [list(map(element_of, broadcast([fact.as_sizes or () for fact in facts])))]
    if node.op in _BINARY:
        return [np.frompyfunc(partial(_combine, _BINARY[node.op]), 2, 1)(*arrays)]
    if node.op in _REDUCING and arrays[0].ndim == arrays[1].size == 1 and arrays[0].size:
        return [reduce(partial(_combine, _BINARY[_REDUCING[node.op]]), arrays[0])]
    return None


def _within_int32(element: Element) -> Element:
    return None if isinstance(element, int) and abs(element) >= 2**31 else element


def _combine(function: Callable[[Linear, Linear], Element], *elements: Element) -> Element:
    if None in elements:
        return None
    x, y = (e if isinstance(e, Linear) else Linear(0, int(e or 0)) for e in elements)
    return _within_int32(function(x, y))


def _multiply(x: Linear, y: Linear) -> Element:
    if x.slope and y.slope:
        return None
    return linear(x.slope * y.offset + y.slope * x.offset, x.offset * y.offset)


def _divide(x: Linear, y: Linear) -> Element:
    if y.slope:
        return None if x.offset or y.offset else x.slope // y.slope
    if y.offset and x.slope % y.offset == 0:
        return linear(x.slope // y.offset, x.offset // y.offset)
    return None


def _remainder(x: Linear, y: Linear) -> Element:
    return x.offset % y.offset if y.offset and not y.slope and x.slope % y.offset == 0 else None


def _compare(holds: Callable[[int, int], bool], x: Linear, y: Linear) -> Element:
    """Known if it comes out the same for each sign that `x - y` may take from a batch of 1 up."""
    slope = x.slope - y.slope
    first = slope + x.offset - y.offset
    low, high = sorted((np.sign(first), np.sign(slope or first)))
    outcomes = {holds(sign, 0) for sign in range(low, high + 1)}
    return outcomes.pop() if len(outcomes) == 1 else None


def _extreme(beats: Callable[[int, int], bool], x: Linear, y: Linear) -> Element:
    winners = (one for one, other in ((x, y), (y, x)) if _compare(beats, one, other))
    return next((linear(one.slope, one.offset) for one in winners), None)


_OF_A_SHAPE: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("Shape", "ShapeN"), lambda shape: list(map(element_of, shape))),
    "Rank": len,
    "Size": lambda shape: element_of(product(shape)),
}
_BINARY: dict[str, Callable[[Linear, Linear], Element]] = {
    **dict.fromkeys(("Add", "AddV2"), lambda x, y: linear(x.slope + y.slope, x.offset + y.offset)),
    "Sub": lambda x, y: linear(x.slope - y.slope, x.offset - y.offset),
    "Mul": _multiply,
    "FloorDiv": _divide,
    "FloorMod": _remainder,
    "Maximum": partial(_extreme, operator.ge),
    "Minimum": partial(_extreme, operator.le),
    "Equal": partial(_compare, operator.eq),
    "NotEqual": partial(_compare, operator.ne),
    "Less": partial(_compare, operator.lt),
    "LessEqual": partial(_compare, operator.le),
    "Greater": partial(_compare, operator.gt),
    "GreaterEqual": partial(_compare, operator.ge),
}
_REDUCING = {"Prod": "Mul", "Sum": "AddV2", "Max": "Maximum", "Min": "Minimum"}
