"""The lowerings that not every runtime needs."""

import numpy as np

from policyport.graph.ir import Node, Rule, Tensor
from policyport.graph.ops import cast, const, op, uniform_value
from policyport.graph.passes.lower_ops import Lowerings, unary

_MICRO_MOST_INPUTS = 10


def _times_zero(node: Node) -> Tensor | None:
    """The converter folds `0 * x` to a scalar, forgetting the batch axis."""
    for zero, other in (node.inputs, node.inputs[::-1]):
        if zero.shape == () and uniform_value(zero) == 0:
            return op("Sub", other, other)
    return None


def _at_most_one(node: Node) -> Tensor | None:
    """The converter would fuse a clip to [-1, 1] or [0, 1] into an op that Micro lacks."""
    x, bound = node.inputs
    if not x.dtype.is_floating or uniform_value(bound) != 1:
        return None
    return op("Neg", op("Maximum", op("Neg", x), op("Neg", bound)))


def _one_hot(node: Node) -> Tensor | None:
    indices, depth, on, off = node.inputs
    if depth.value is None or node.attrs["axis"] != -1:
        return None
    positions = const(np.arange(int(depth.value)), indices.dtype)
    # With `Equal`, the converter would put the one-hot together again.
    return op("SelectV2", op("NotEqual", op("ExpandDims", indices, -1), positions), off, on)


def _join(parts: list[Tensor], axis: Tensor | int) -> Tensor:
    while len(parts) > 1:
        group, rest = parts[:_MICRO_MOST_INPUTS], parts[_MICRO_MOST_INPUTS:]
        parts = [op("ConcatV2", group, axis), *rest]
    return parts[0]


def _tile(node: Node) -> Tensor | None:
    result, multiples = node.inputs
    if multiples.value is None:
        return None
    for axis, count in enumerate(multiples.value):
        result = _join([result] * count, axis)
    return result


def _gather_known_rows(node: Node) -> Tensor | None:
    """Micro gathers only floats."""
    source, rows, axis = node.inputs
    if source.dtype.is_floating or rows.value is None or axis.value != 0 or not node.shapes:
        return None
    parts = [op("StridedSlice", source, [r], [r + 1], [1]) for r in rows.value.ravel().tolist()]
    return op("Reshape", _join(parts, 0), const(np.array(node.shapes[0], np.int32)))


def _mirrored(node: Node) -> Tensor:
    """tf2onnx would recognise dropout by its `GreaterEqual`, and switch it off."""
    return op("LessEqual", *node.inputs[::-1])


def _newer_add(node: Node) -> Tensor | None:
    """tf2onnx would fold the older op into a draw before it, as if it added a scalar."""
    return op("AddV2", *node.inputs) if node.output.dtype.is_floating else None


def _floor_division(node: Node) -> Tensor | None:
    """tf2onnx rounds an integer quotient towards zero."""
    x, y = node.inputs
    if not x.dtype.is_integer or x.dtype.is_unsigned:
        return None
    truncated = op("Div", x, y)
    rest = op("Sub", x, op("Mul", truncated, y))
    overshoots = op("Less", op("Mul", op("Sign", rest), op("Sign", y)), 0)
    quotient = op("Sub", truncated, cast(overshoots, x.dtype))
    return quotient if node.op == "FloorDiv" else op("Sub", x, op("Mul", quotient, y))


def _cosine_of_arcsine(x: Tensor) -> Tensor:
    return op("Sqrt", op("Mul", op("Sub", 1, x), op("AddV2", x, 1)))


def _hyperbolic(join: str) -> Rule:
    return unary(lambda x: op("Mul", op(join, op("Exp", x), op("Exp", op("Neg", x))), 0.5))


FOR_ONNX: Lowerings = {
    **dict.fromkeys(("FloorDiv", "FloorMod"), _floor_division),
    "Add": _newer_add,
    "GreaterEqual": _mirrored,
    "Log1p": unary(lambda x: op("Log", op("AddV2", x, 1))),
    "OneHot": _one_hot,
}
FOR_LITERT: Lowerings = {
    "Acos": unary(lambda x: op("Atan2", _cosine_of_arcsine(x), x)),
    "Asin": unary(lambda x: op("Atan2", x, _cosine_of_arcsine(x))),
    "Atan": unary(lambda x: op("Atan2", x, op("OnesLike", x))),
    "Cosh": _hyperbolic("AddV2"),
    "Mul": _times_zero,
    "Sinh": _hyperbolic("Sub"),
    "Tan": unary(lambda x: op("RealDiv", op("Sin", x), op("Cos", x))),
}
FOR_MICRO: Lowerings = {
    "ConcatV2": lambda node: _join(list(node.inputs[:-1]), node.inputs[-1]),
    "GatherV2": _gather_known_rows,
    "Minimum": _at_most_one,
    "OneHot": _one_hot,
    "Tile": _tile,
}
