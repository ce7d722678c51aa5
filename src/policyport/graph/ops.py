"""Makes nodes, with the attributes and types that TensorFlow's op definitions call for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from policyport.graph import dtypes as types
from policyport.graph.definitions import default_attrs, definitions, group_dtypes
from policyport.graph.dtypes import INT32
from policyport.graph.ir import Body, Node, Program, Shape, Tensor, walk
from policyport.savedmodel.protos import dtype_name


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
SHAPE_READERS = op_names("Rank Shape ShapeN Size")
NOT_DATAFLOW = (
    r"(Stateless)?Case|(Ref)?Enter|(Resource(Scatter|Apply|Strided)|LookupTable(Insert|Remove))\w*"
)
"""A pattern for the ops that no `Program` can hold."""
REDUCTIONS = op_names("All Any EuclideanNorm Max Mean Min Prod Sum")
# Ops that only copy elements, and the inputs that they copy from. The others say where to.
MOVING = {
    **dict.fromkeys(op_names("BroadcastTo ExpandDims GatherV2 Reshape ReverseV2 Slice"), slice(1)),
    **dict.fromkeys(op_names("SplitV Squeeze StridedSlice Tile Transpose Unpack"), slice(1)),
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


def const(value: Any, dtype: np.dtype | None = None) -> Tensor:
    """Python numbers become 32-bit unless `dtype` says otherwise."""
    array = np.asarray(value, dtype)
    if dtype is None and not isinstance(value, np.ndarray | np.generic):
        array = array.astype({"i": np.int32, "f": np.float32}.get(array.dtype.kind, array.dtype))
    if array.dtype.kind in "SU":
        array = array.astype(object)
    return Node("Const", (), {"value": array}, (array.dtype,), shapes={0: array.shape}).output


def op(name: str, *arguments: Any, **attrs: Any) -> Tensor:
    """`op("Mul", x, 2)`: a Python value takes the type of the tensors that it must match."""
    declared = list(zip(definitions()[name].input_arg, arguments, strict=True))
    for formal, given in declared:
        first = given[0] if formal.number_attr else given
        if formal.type_attr and isinstance(first, Tensor):
            attrs[formal.type_attr] = first.dtype
    inputs: list[Tensor] = []
    for formal, given in declared:
        dtype = types.named(dtype_name(formal.type)) if formal.type else attrs.get(formal.type_attr)
        items = given if formal.number_attr else [given]
        inputs += [item if isinstance(item, Tensor) else const(item, dtype) for item in items]
        if formal.type_attr:
            attrs[formal.type_attr] = inputs[-1].dtype
        if formal.number_attr:
            attrs[formal.number_attr] = len(items)
    return make_node(name, inputs, attrs).output


def make_node(
    name: str, inputs: Sequence[Tensor], attrs: dict[str, Any], definition: Any = None
) -> Node:
    """`definition` is the installed TensorFlow's, which may know more ops."""
    definition = definition or definitions()[name]
    attrs = default_attrs(definition) | attrs
    dtypes = tuple(dtype for group in definition.output_arg for dtype in group_dtypes(group, attrs))
    return Node(name, tuple(inputs), attrs, dtypes, is_stateful=definition.is_stateful)


def argument(index: int, dtype: np.dtype) -> Tensor:
    return Node("Argument", (), {"index": index}, (dtype,)).output


def make_loop(values: Sequence[Tensor], condition: list[Tensor], updates: list[Tensor]) -> Node:
    dtypes = tuple(value.dtype for value in values)
    return _with_bodies(
        make_node("While", values, {"T": dtypes}), dtypes, cond=condition, body=updates
    )


def make_conditional(
    predicate: Tensor, values: Sequence[Tensor], if_true: list[Tensor], if_false: list[Tensor]
) -> Node:
    dtypes = tuple(value.dtype for value in values)
    attrs = {"Tcond": predicate.dtype, "Tin": dtypes, "Tout": tuple(t.dtype for t in if_true)}
    node = make_node("If", [predicate, *values], attrs)
    return _with_bodies(node, dtypes, then_branch=if_true, else_branch=if_false)


def _with_bodies(node: Node, dtypes: tuple[np.dtype, ...], **results: list[Tensor]) -> Node:
    node.bodies = {name: Body(dtypes, tuple(tensors)) for name, tensors in results.items()}
    node.is_stateful = any(n.is_stateful for tensors in results.values() for n in walk(tensors))
    return node


def input_names(node: Node) -> list[str]:
    """What the op's definition calls each of the node's inputs."""
    groups = definitions()[node.op].input_arg
    return [group.name for group in groups for _ in group_dtypes(group, node.attrs)]


def cast(tensor: Tensor, dtype: np.dtype) -> Tensor:
    if tensor.dtype == dtype:
        return tensor
    if tensor.value is not None:
        return const(tensor.value.astype(dtype))
    return op("Cast", tensor, DstT=dtype)


def reshape(tensor: Tensor, shape: Shape) -> Tensor:
    """At most one size may be a multiple of the batch size."""
    while tensor.op == "Reshape" and tensor.shape != shape:
        tensor = tensor.node.inputs[0]
    if tensor.shape == shape:
        return tensor
    result = op("Reshape", tensor, const([max(size, -1) for size in shape], INT32))
    result.node.shapes[0] = shape
    return result


def shape_vector(program: Program, shape: Shape) -> Tensor:
    """`shape` as an int32 tensor, which reads a free batch size off the graph's first input."""
    if all(size >= 0 for size in shape):
        return const(shape, INT32)
    rows = op("Slice", op("Shape", program.input(next(iter(program.inputs)))), [0], [1])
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
