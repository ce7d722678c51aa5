"""Makes nodes, with the attributes and types that TensorFlow's op definitions call for."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf

from policyport.graph.ir import Body, Graph, Node, Shape, Tensor, walk
from policyport.tf_private import op_definition


def op_names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Ops that work on each element alone, broadcasting their inputs.
ELEMENTWISE = op_names(
    """Abs Acos Acosh Add AddV2 Asin Asinh Atan Atan2 Atanh BitwiseAnd BitwiseOr BitwiseXor Cast
    Ceil Cos Cosh Digamma Div DivNoNan Elu Equal Erf Erfc Erfinv Exp Expm1 Floor FloorDiv FloorMod
    Greater GreaterEqual Inv Invert IsFinite IsInf IsNan LeakyRelu LeftShift Less LessEqual Lgamma
    Log Log1p LogicalAnd LogicalNot LogicalOr Maximum Minimum Mod Mul MulNoNan Ndtri Neg NotEqual
    Pow RealDiv Reciprocal Relu Relu6 RightShift Rint Round Rsqrt SelectV2 Selu Sigmoid Sign Sin
    Sinh Softplus Softsign Sqrt Square SquaredDifference Sub Tan Tanh TruncateDiv TruncateMod Xdivy
    Xlog1py Xlogy"""
)
REDUCTIONS = op_names("All Any EuclideanNorm Max Mean Min Prod Sum")
# Ops that only copy elements, and the inputs that they copy from. The others say where to.
MOVING = {
    **dict.fromkeys(
        op_names(
            """BroadcastTo ExpandDims GatherV2 Reshape ReverseV2 Slice SplitV Squeeze StridedSlice
            Tile Transpose Unpack"""
        ),
        slice(1),
    ),
    **dict.fromkeys(("Fill", "Select", "SelectV2", "Split"), slice(1, None)),
    "ConcatV2": slice(-1),
    "Pack": slice(None),
}
# Ops on images or sequences that treat each entry of the first axis alone.
SPATIAL = op_names(
    """AvgPool AvgPool3D Conv2D Conv3D DepthToSpace DepthwiseConv2dNative ExtractImagePatches
    MaxPool MaxPool3D MaxPoolV2 ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor
    SpaceToDepth"""
)


def const(value: Any, dtype: tf.DType | None = None) -> Tensor:
    """Python numbers become 32-bit unless `dtype` says otherwise."""
    array = np.asarray(value, dtype and dtype.as_numpy_dtype)
    if dtype is None and not isinstance(value, np.ndarray | np.generic):
        array = array.astype({"i": np.int32, "f": np.float32}.get(array.dtype.kind, array.dtype))
    if array.dtype.kind in "SU":
        array = array.astype(object)
    dtypes = (tf.as_dtype(array.dtype),)
    return Node("Const", (), {"value": array}, dtypes, shapes={0: array.shape}).output


def op(name: str, *arguments: Any, **attrs: Any) -> Tensor:
    """`op("Mul", x, 2)`: a Python value takes the type of the tensors that it must match."""
    declared = list(zip(op_definition(name).input_arg, arguments, strict=True))
    for formal, given in declared:
        first = given[0] if formal.number_attr else given
        if formal.type_attr and isinstance(first, Tensor):
            attrs[formal.type_attr] = first.dtype
    inputs: list[Tensor] = []
    for formal, given in declared:
        dtype = tf.as_dtype(formal.type) if formal.type else attrs.get(formal.type_attr)
        items = given if formal.number_attr else [given]
        inputs += [item if isinstance(item, Tensor) else const(item, dtype) for item in items]
        if formal.type_attr:
            attrs[formal.type_attr] = inputs[-1].dtype
        if formal.number_attr:
            attrs[formal.number_attr] = len(items)
    return make_node(name, inputs, attrs).output


def make_node(name: str, inputs: Sequence[Tensor], attrs: dict[str, Any], origin: str = "") -> Node:
    attrs = _default_attrs(name) | attrs
    dtypes = tuple(dtype for group in output_groups(name, attrs).values() for dtype in group)
    return Node(name, tuple(inputs), attrs, dtypes, origin)


def argument(index: int, dtype: tf.DType) -> Tensor:
    return Node("Argument", (), {"index": index}, (dtype,)).output


def make_loop(values: Sequence[Tensor], condition: list[Tensor], updates: list[Tensor]) -> Node:
    dtypes = tuple(value.dtype for value in values)
    node = make_node("While", values, {"T": dtypes})
    node.bodies = {"cond": Body(dtypes, tuple(condition)), "body": Body(dtypes, tuple(updates))}
    return node


def make_conditional(
    predicate: Tensor, values: Sequence[Tensor], if_true: list[Tensor], if_false: list[Tensor]
) -> Node:
    dtypes = tuple(value.dtype for value in values)
    attrs = {"Tcond": predicate.dtype, "Tin": dtypes, "Tout": tuple(t.dtype for t in if_true)}
    node = make_node("If", [predicate, *values], attrs)
    arms = {"then_branch": if_true, "else_branch": if_false}
    node.bodies = {name: Body(dtypes, tuple(results)) for name, results in arms.items()}
    return node


def output_groups(name: str, attrs: dict[str, Any]) -> dict[str, list[tf.DType]]:
    """An op's outputs are named lists of tensors; this gives the dtypes in each."""
    return {group.name: _dtypes(group, attrs) for group in op_definition(name).output_arg}


def is_stateful(node: Node) -> bool:
    """Whether it may answer differently for the same inputs, as a draw or a clock does."""
    if node.bodies:
        return any(is_stateful(n) for body in node.bodies.values() for n in walk(body.outputs))
    definition = op_definition(node.op)
    return definition is not None and definition.is_stateful


def input_names(node: Node) -> list[str]:
    """What the op's definition calls each of the node's inputs."""
    groups = op_definition(node.op).input_arg if node.inputs else ()
    return [group.name for group in groups for _ in _dtypes(group, node.attrs)]


def _dtypes(group: Any, attrs: dict[str, Any]) -> list[tf.DType]:
    if group.type_list_attr:
        return list(attrs[group.type_list_attr])
    dtype = attrs[group.type_attr] if group.type_attr else tf.as_dtype(group.type)
    return [dtype] * (attrs[group.number_attr] if group.number_attr else 1)


@cache
def _default_attrs(name: str) -> dict[str, Any]:
    attrs = op_definition(name).attr
    return {a.name: decode_attr(a.default_value) for a in attrs if a.HasField("default_value")}


def decode_attr(value: Any) -> Any:
    """An `AttrValue` as a hashable Python value; a function as its name."""
    kind = value.WhichOneof("value")
    if kind != "list":
        return _decode_item(kind, getattr(value, kind))
    fields = value.list.ListFields()
    return tuple(_decode_item(field.name, item) for field, items in fields for item in items)


def _decode_item(kind: str, item: Any) -> Any:
    match kind:
        case "type":
            return tf.as_dtype(item)
        case "shape":
            return tf.TensorShape(item)
        case "tensor":
            return tf.make_ndarray(item)
        case "func":
            return item.name
    return item


def cast(tensor: Tensor, dtype: tf.DType) -> Tensor:
    if tensor.dtype == dtype:
        return tensor
    if tensor.value is not None:
        return const(tensor.value.astype(dtype.as_numpy_dtype))
    return op("Cast", tensor, DstT=dtype)


def reshape(tensor: Tensor, shape: Shape) -> Tensor:
    """At most one size may be a multiple of the batch size."""
    while tensor.op == "Reshape" and tensor.shape != shape:
        tensor = tensor.node.inputs[0]
    if tensor.shape == shape:
        return tensor
    result = op("Reshape", tensor, const([max(size, -1) for size in shape], tf.int32))
    result.node.shapes[0] = shape
    return result


def shape_vector(graph: Graph, shape: Shape) -> Tensor:
    """`shape` as an int32 tensor, which reads a free batch size off the graph's first input."""
    if all(size >= 0 for size in shape):
        return const(shape, tf.int32)
    rows = op("Slice", op("Shape", graph.input(next(iter(graph.inputs)))), [0], [1])
    sizes = [
        const([size]) if size >= 0 else rows if size == -1 else op("Mul", rows, -size)
        for size in shape
    ]
    vector = op("ConcatV2", sizes, 0) if len(sizes) > 1 else sizes[0]
    vector.node.shapes[0] = (len(shape),)
    return vector


def behind(tensor: Tensor, *ops: str) -> Tensor:
    """Follows first inputs back through any of `ops`."""
    while tensor.op in ops:
        tensor = tensor.node.inputs[0]
    return tensor


def uniform_value(tensor: Tensor) -> Any:
    """The one value that all elements are known to have, or None."""
    tensor = behind(tensor, "BroadcastTo", "Reshape", "Tile")
    value = tensor.node.inputs[1].value if tensor.op == "Fill" else tensor.value
    if value is None or value.size == 0 or value.flat[0] != value.flat[-1]:
        return None
    return value.flat[0] if np.all(value == value.flat[0]) else None


def all_true(tensor: Tensor) -> Tensor:
    return op("All", op("Reshape", tensor, [-1]), 0)
