"""The lowerings that not every runtime needs."""

import itertools
from dataclasses import replace

import numpy as np
import tensorflow as tf

from policyport.graph import elementary
from policyport.graph.ir import Graph, Node, Tensor
from policyport.graph.ops import cast, const, op, uniform_value
from policyport.graph.passes.lower_ops import Lowerings, unary
from policyport.graph.passes.remove_no_ops import index_range
from policyport.graph.shapes.facts import Sizes, fixed_sizes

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
    axis = node.attrs["axis"]
    if axis != -1 and indices.shape is None:
        return None
    indices = indices if indices.dtype == tf.int64 else cast(indices, tf.int32)
    later = 0 if axis == -1 else len(indices.shape or ()) - axis
    positions = op("Reshape", cast(op("Range", 0, depth, 1), indices.dtype), [-1] + [1] * later)
    # With `Equal`, the converter would put the one-hot together again.
    return op("SelectV2", op("NotEqual", op("ExpandDims", indices, axis), positions), off, on)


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


def _refuse_negative_indices(node: Node) -> Tensor | None:
    """ONNX counts them from the end. One beyond the end raises, as it does in TensorFlow."""
    indices = node.inputs[1]
    if indices.dtype.is_unsigned or (index_range(indices) or (-1,))[0] >= 0:
        return None
    indices = cast(indices, tf.int64)
    guarded = op("SelectV2", op("Less", indices, 0), 2**40, indices)
    attrs = node.attrs | {"Tindices": tf.int64}
    return replace(node, inputs=(node.inputs[0], guarded, *node.inputs[2:]), attrs=attrs).output


def _hide_changing_sizes(loop: Node) -> list[Tensor] | None:
    """tf2onnx takes each variable of a loop to keep the shape that it starts with."""
    numbers = (t for t in loop.inputs if t.value is None and t.dtype.is_numeric)
    if (unknown := next(numbers, None)) is None:
        return None
    some = op("Sum", op("Reshape", cast(unknown, tf.float32), [-1]), 0, keep_dims=True)
    zero = cast(op("Less", some, some), tf.int32)

    def hidden(start: Tensor, lasting: Sizes | None) -> Tensor:
        if start.dtype == tf.variant or lasting == fixed_sizes(start.shape):
            return start
        if lasting is None:
            return op("Reshape", start, op("Slice", op("Shape", start), zero, [-1]))
        sizes = op("AddV2", op("Shape", start), zero)
        parts = [
            op("Slice", sizes, [i], [1]) if n is None else const([n]) for i, n in enumerate(lasting)
        ]
        return op("Slice", start, [0] * len(parts), _join(parts, 0)) if None in lasting else start

    return replace(
        loop, inputs=tuple(map(hidden, loop.inputs, loop.attrs["output_shapes"]))
    ).outputs


def separate_streams(graph: Graph) -> Graph:
    """Has each draw throw away its first few numbers, and no two draws equally many.

    ONNX Runtime gives each node a linear congruential generator, with consecutive seeds. In step
    they are linearly related, and the first number of each is little more than its seed.
    """
    skips = itertools.count(4, 2)

    def skip(node: Node) -> Tensor | None:
        if node.op not in ("RandomUniform", "RandomStandardNormal"):
            return None
        shape, count = cast(node.inputs[0], tf.int32), next(skips)
        size = op("AddV2", op("Prod", shape, 0, keep_dims=True), count)
        numbers = op(node.op, size, **node.attrs)
        return op("Reshape", op("Slice", numbers, [count], [-1]), shape)

    return graph.rewrite(skip, in_bodies=True)


FOR_ONNX: Lowerings = {
    **dict.fromkeys(("FloorDiv", "FloorMod"), _floor_division),
    "Add": _newer_add,
    "GreaterEqual": _mirrored,
    **dict.fromkeys(("GatherV2", "GatherNd"), _refuse_negative_indices),
    **dict.fromkeys(
        ("TensorScatterAdd", "TensorScatterSub", "TensorScatterUpdate"), _refuse_negative_indices
    ),
    "Sigmoid": unary(elementary.sigmoid),
    "While": _hide_changing_sizes,
    "OneHot": _one_hot,
}
FOR_LITERT: Lowerings = {
    "Acos": unary(lambda x: op("Atan2", _cosine_of_arcsine(x), x)),
    "Asin": unary(lambda x: op("Atan2", x, _cosine_of_arcsine(x))),
    "Atan": unary(lambda x: op("Atan2", x, op("OnesLike", x))),
    "Cosh": unary(elementary.cosh),
    "Mul": _times_zero,
    "Sinh": unary(elementary.sinh),
    "Tan": unary(lambda x: op("RealDiv", op("Sin", x), op("Cos", x))),
}
FOR_MICRO: Lowerings = {
    "ConcatV2": lambda node: _join(list(node.inputs[:-1]), node.inputs[-1]),
    "GatherV2": _gather_known_rows,
    "Minimum": _at_most_one,
    "OneHot": _one_hot,
    "Tile": _tile,
}
