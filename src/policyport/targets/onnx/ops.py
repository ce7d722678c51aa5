"""The ops that ONNX Runtime runs."""

import itertools
from dataclasses import replace

from policyport.graph import elementary
from policyport.graph.dtypes import FLOAT32, INT32, INT64, VARIANT
from policyport.graph.ir import Node, Program, Tensor
from policyport.graph.ops import cast, const, op
from policyport.graph.passes.lower_ops import Lowerings, one_hot, unary
from policyport.graph.passes.remove_no_ops import index_range
from policyport.graph.shapes.facts import Sizes, fixed_sizes
from policyport.targets.support import COMMON_OPS, ONLY_IN_TENSORFLOW, Support


def _mirrored(node: Node) -> Tensor:
    """tf2onnx would recognise dropout by its `GreaterEqual`, and switch it off."""
    return op("LessEqual", *node.inputs[::-1])


def _newer_add(node: Node) -> Tensor | None:
    """tf2onnx would fold the older op into a draw before it, as if it added a scalar."""
    return op("AddV2", *node.inputs) if node.output.dtype.kind == "f" else None


def _floor_division(node: Node) -> Tensor | None:
    """tf2onnx rounds an integer quotient towards zero."""
    x, y = node.inputs
    if x.dtype.kind != "i":
        return None
    truncated = op("Div", x, y)
    rest = op("Sub", x, op("Mul", truncated, y))
    overshoots = op("Less", op("Mul", op("Sign", rest), op("Sign", y)), 0)
    quotient = op("Sub", truncated, cast(overshoots, x.dtype))
    return quotient if node.op == "FloorDiv" else op("Sub", x, op("Mul", quotient, y))


def _refuse_negative_indices(node: Node) -> Tensor | None:
    """ONNX counts them from the end. One beyond the end raises, as it does in TensorFlow."""
    indices = node.inputs[1]
    if indices.dtype.kind == "u" or (index_range(indices) or (-1,))[0] >= 0:
        return None
    indices = cast(indices, INT64)
    guarded = op("SelectV2", op("Less", indices, 0), 2**40, indices)
    attrs = node.attrs | {"Tindices": INT64}
    return replace(node, inputs=(node.inputs[0], guarded, *node.inputs[2:]), attrs=attrs).output


def _hide_changing_sizes(loop: Node) -> list[Tensor] | None:
    """tf2onnx takes each variable of a loop to keep the shape that it starts with."""
    numbers = (t for t in loop.inputs if t.value is None and t.dtype.kind in "iuf")
    if (unknown := next(numbers, None)) is None:
        return None
    some = op("Sum", op("Reshape", cast(unknown, FLOAT32), [-1]), 0, keep_dims=True)
    zero = cast(op("Less", some, some), INT32)

    def hidden(start: Tensor, lasting: Sizes | None) -> Tensor:
        if start.dtype == VARIANT or lasting == fixed_sizes(start.shape):
            return start
        if lasting is None:
            return op("Reshape", start, op("Slice", op("Shape", start), zero, [-1]))
        sizes = op("AddV2", op("Shape", start), zero)
        parts = [
            op("Slice", sizes, [i], [1]) if n is None else const([n]) for i, n in enumerate(lasting)
        ]
        joined = op("ConcatV2", parts, 0) if len(parts) > 1 else next(iter(parts), start)
        return op("Slice", start, [0] * len(parts), joined) if None in lasting else start

    return replace(
        loop, inputs=tuple(map(hidden, loop.inputs, loop.attrs["output_shapes"]))
    ).outputs


def separate_streams(program: Program) -> Program:
    """Has each draw throw away its first few numbers, and no two draws equally many.

    ONNX Runtime gives each node a linear congruential generator, with consecutive seeds. In step
    they are linearly related, and the first number of each is little more than its seed.
    """
    skips = itertools.count(4, 2)

    def skip(node: Node) -> Tensor | None:
        if node.op not in ("RandomUniform", "RandomStandardNormal"):
            return None
        shape, count = cast(node.inputs[0], INT32), next(skips)
        size = op("AddV2", op("Prod", shape, 0, keep_dims=True), count)
        numbers = op(node.op, size, **node.attrs)
        return op("Reshape", op("Slice", numbers, [count], [-1]), shape)

    return program.rewrite(skip, in_bodies=True)


_LOWERINGS: Lowerings = {
    **dict.fromkeys(("FloorDiv", "FloorMod"), _floor_division),
    "Add": _newer_add,
    "GreaterEqual": _mirrored,
    **dict.fromkeys(("GatherV2", "GatherNd"), _refuse_negative_indices),
    **dict.fromkeys(
        ("TensorScatterAdd", "TensorScatterSub", "TensorScatterUpdate"), _refuse_negative_indices
    ),
    "Sigmoid": unary(elementary.sigmoid),
    "While": _hide_changing_sizes,
    "OneHot": one_hot,
}
SUPPORT = Support("ONNX", COMMON_OPS, ONLY_IN_TENSORFLOW, _LOWERINGS)
