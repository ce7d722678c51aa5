"""Spells out ops that TFLite or ONNX lacks, or computes less safely than TensorFlow.

A lowering returns None, and the op stays, where it lacks a shape or constant that it needs.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from policyport.graph import elementary, gaussian
from policyport.graph.dtypes import FLOAT32, INT32, INT64
from policyport.graph.ir import Node, Program, Rule, Tensor
from policyport.graph.ops import cast, const, op, uniform_value

Lowerings = Mapping[str, Rule]
_MATRIX_DIAGS = ("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")


def lower_ops(program: Program, lowerings: Lowerings) -> Program:
    return program.rewrite(
        lambda node: lowerings[node.op](node) if node.op in lowerings else None, in_bodies=True
    )


def _diagonal(node: Node) -> Tensor | None:
    if len(node.inputs) > 1 and uniform_value(node.inputs[1]) != 0:
        return None
    matrix = node.inputs[0]
    shape = matrix.shape
    if shape is None or shape[-1] != shape[-2] or (node.op == "DiagPart" and len(shape) != 2):
        return None
    if len(shape) == 2 and matrix.op == "MatMul":
        # Linear bandits multiply batch by batch only to keep each row's own entry.
        left, right = matrix.node.inputs
        left = op("Transpose", left, [1, 0]) if matrix.node.attrs["transpose_a"] else left
        right = right if matrix.node.attrs["transpose_b"] else op("Transpose", right, [1, 0])
        return op("Sum", op("Mul", left, right), 1)
    return op("Sum", op("SelectV2", _eye(matrix), matrix, 0), -1)


def _is_diagonal_matrix(node: Node) -> bool:
    settings = [uniform_value(tensor) for tensor in node.inputs[1:]]
    return node.op in _MATRIX_DIAGS and settings in ([], [0, -1, -1, 0])


def _scale_columns(node: Node) -> Tensor | None:
    """Linear bandits multiply by a diagonal as wide as the batch, which crashes the converter."""
    left, right = node.inputs
    if node.attrs["transpose_a"] or not _is_diagonal_matrix(right.node):
        return None
    return op("Mul", left, right.node.inputs[0])


def _diagonal_matrix(node: Node) -> Tensor | None:
    if not _is_diagonal_matrix(node):
        return None
    vector = node.inputs[0]
    return op("SelectV2", _eye(vector), op("ExpandDims", vector, -1), 0)


def _positions(like: Tensor) -> Tensor:
    """The indices along its last axis."""
    size = op("StridedSlice", op("Shape", like), [-1], [0], [1], shrink_axis_mask=1)
    return op("Range", 0, size, 1)


def _eye(like: Tensor) -> Tensor:
    positions = _positions(like)
    return op("Equal", op("Reshape", positions, [-1, 1]), positions)


def _divide_or_zero(node: Node) -> Tensor:
    x, y = node.inputs
    return op("SelectV2", op("Equal", y, 0), 0, op("RealDiv", x, y))


def _product_or_zero(
    zero_at: int, product: Callable[[Tensor, Tensor], Tensor]
) -> Callable[[Node], Tensor]:
    return lambda node: op(
        "SelectV2", op("Equal", node.inputs[zero_at], 0), 0, product(*node.inputs)
    )


def _broadcast_shapes(node: Node) -> Tensor:
    lengths = [op("Shape", tensor) for tensor in node.inputs]
    padded = [
        op("ConcatV2", [op("Fill", op("Sub", op("Maximum", *lengths), n), const(1, t.dtype)), t], 0)
        for t, n in zip(node.inputs, lengths, strict=True)
    ]
    return op("SelectV2", op("Equal", padded[0], 1), padded[1], padded[0])


def _integer_abs(node: Node) -> Tensor | None:
    (x,) = node.inputs
    return op("Maximum", x, op("Sub", 0, x)) if x.dtype.kind in "iu" else None


def _cross_entropy(node: Node) -> list[Tensor]:
    """A categorical's `log_prob`, and the gradient that the op also returns."""
    logits, labels = node.inputs
    is_label = op("Equal", op("ExpandDims", cast(labels, INT32), -1), _positions(logits))
    loss = op("Neg", op("Sum", op("SelectV2", is_label, op("LogSoftmax", logits), 0), -1))
    return [loss, op("Sub", op("Softmax", logits), cast(is_label, logits.dtype))]


def _solve(node: Node) -> Tensor | None:
    """Solving with a constant matrix is a product with its inverse, which folding works out."""
    matrix, targets = node.inputs
    if matrix.value is None or matrix.value.ndim != 2:
        return None
    identity = const(np.eye(len(matrix.value)), matrix.dtype)
    return op("BatchMatMulV2", replace(node, inputs=(matrix, identity), shapes={}).output, targets)


def _resize_floats(node: Node) -> Tensor:
    """TensorFlow takes pixels of any type, and gives float32."""
    images, size = node.inputs
    return op(node.op, cast(images, FLOAT32), size, **node.attrs)


def _bucketize(node: Node) -> Tensor:
    """TensorFlow too compares an integer with the boundaries as a float32."""
    (x,) = node.inputs
    values = op("ExpandDims", x if x.dtype.kind == "f" else cast(x, FLOAT32), -1)
    passed = op("GreaterEqual", values, const(node.attrs["boundaries"], values.dtype))
    return op("Sum", cast(passed, INT32), -1)


def one_hot(node: Node) -> Tensor | None:
    indices, depth, on, off = node.inputs
    axis = node.attrs["axis"]
    if axis != -1 and indices.shape is None:
        return None
    indices = indices if indices.dtype == INT64 else cast(indices, INT32)
    later = 0 if axis == -1 else len(indices.shape or ()) - axis
    positions = op("Reshape", cast(op("Range", 0, depth, 1), indices.dtype), [-1] + [1] * later)
    # With `Equal`, the converter would put the one-hot together again.
    return op("SelectV2", op("NotEqual", op("ExpandDims", indices, axis), positions), off, on)


def unary(build: Callable[[Tensor], Tensor]) -> Callable[[Node], Tensor]:
    return lambda node: build(node.inputs[0])


SHORTCUTS: Lowerings = {"MatMul": _scale_columns}
"""They match ops that `PORTABLE` would take apart, so they go first."""
PORTABLE: Lowerings = {
    "Softplus": unary(elementary.softplus),
    **dict.fromkeys(
        ("DiagPart", "MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3"), _diagonal
    ),
    **dict.fromkeys(_MATRIX_DIAGS, _diagonal_matrix),
    "Abs": _integer_abs,
    "SparseSoftmaxCrossEntropyWithLogits": _cross_entropy,
    "BroadcastArgs": _broadcast_shapes,
    **dict.fromkeys(("MatrixSolve", "MatrixTriangularSolve"), _solve),
    "ResizeBilinear": _resize_floats,
    "Bucketize": _bucketize,
    "DivNoNan": _divide_or_zero,
    "MulNoNan": _product_or_zero(1, lambda x, y: op("Mul", x, y)),
    "Xlogy": _product_or_zero(0, lambda x, y: op("Mul", x, op("Log", y))),
    "Xlog1py": _product_or_zero(0, lambda x, y: op("Mul", x, elementary.log1p(y))),
    "Xdivy": _product_or_zero(0, lambda x, y: op("RealDiv", x, y)),
    "Expm1": unary(elementary.expm1),
    "Log1p": unary(elementary.log1p),
    "Softsign": unary(lambda x: op("RealDiv", x, op("AddV2", op("Abs", x), 1))),
    "Selu": unary(elementary.selu),
    "Atanh": unary(elementary.atanh),
    "IsFinite": unary(lambda x: op("LessEqual", op("Abs", x), np.finfo(x.dtype).max)),
    "IsInf": unary(lambda x: op("Greater", op("Abs", x), np.finfo(x.dtype).max)),
    "IsNan": unary(lambda x: op("NotEqual", x, x)),
    "Erf": unary(gaussian.erf),
    "Erfc": unary(gaussian.erfc),
    "Erfinv": unary(gaussian.erfinv),
    "Ndtri": unary(gaussian.normal_quantile),
}
