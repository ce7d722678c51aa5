"""Which tensors can change from one step to the next, at a given batch size."""

from dataclasses import dataclass, field

from policyport.graph.ir import Graph, Node, Tensor, walk
from policyport.graph.ops import input_names
from policyport.tf_private import op_definition

_READ_ONLY_SHAPES = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"}

# Ops whose output's shape follows the values of their input.
_DATA_SHAPED = (
    *("Where", "Unique", "ListDiff", "DynamicPartition", "DynamicStitch", "Segment", "Bincount"),
    *("Sparse", "Ragged", "StringSplit", "StringNGrams", "Unicode", "Decode", "NonMaxSuppression"),
    *("TensorList", "EmptyTensorList", "Parse", "PyFunc", "EagerPyFunc"),
)
# What TensorFlow's op definitions call the inputs whose values set a shape.
_SHAPE_ARGUMENTS = {
    *("shape", "dims", "multiples", "size", "size_splits", "paddings", "crops", "block_shape"),
    *("begin", "end", "strides", "start", "stop", "limit", "delta", "num", "k", "depth"),
    *("axis", "dim", "dimension", "reduction_indices", "perm", "split_dim", "concat_dim"),
    *("num_segments", "num_samples", "num_rows", "num_cols", "output_shape", "input_sizes"),
}


@dataclass(frozen=True)
class Dependence:
    varying: set[Tensor] = field(default_factory=set)
    """Their values may depend on an input's values, a weight or a draw."""
    unshaped: set[Tensor] = field(default_factory=set)
    """So may their shapes."""


def dependence(graph: Graph) -> Dependence:
    """Errs on the side of varying."""
    found = Dependence()
    for node in graph.nodes:
        if _shape_varies(node, graph, found):
            found.unshaped.update(node.outputs)
            found.varying.update(node.outputs)
        elif node.op == "While" and not node.is_draw:
            found.varying.update(
                output
                for index, output in enumerate(node.outputs)
                if any(node.inputs[i] in found.varying for i in _loop_inputs_behind(node, index))
            )
        elif _value_varies(node, found):
            found.varying.update(node.outputs)
    return found


def _shape_varies(node: Node, graph: Graph, found: Dependence) -> bool:
    if node.op == "Input":
        return None in graph.inputs[node.attrs["name"]].shape
    if node.op == "While":
        # Probing tells whether the loop keeps its shapes; its trip count may still be fixed.
        return any(t in found.unshaped and t.dtype.name != "variant" for t in node.inputs)
    if node.op.startswith(_DATA_SHAPED) or any(t in found.unshaped for t in node.inputs):
        return True
    if node.op == "If" and node.inputs[0] in found.varying:
        shapes = node.attrs["output_shapes"]
        return not shapes or any(s.rank is None or s.as_list()[1:].count(None) for s in shapes)
    return any(
        name in _SHAPE_ARGUMENTS and tensor in found.varying
        for name, tensor in zip(input_names(node), node.inputs, strict=True)
    )


def _value_varies(node: Node, found: Dependence) -> bool:
    if node.op in ("Input", "Weight") or node.is_draw:
        return True
    if node.op in _READ_ONLY_SHAPES:
        return False
    is_stateful = not node.bodies and op_definition(node.op).is_stateful
    return is_stateful or any(tensor in found.varying for tensor in node.inputs)


def _loop_inputs_behind(loop: Node, index: int) -> set[int]:
    """The loop variables that one result depends on, through the body or the condition."""
    updates = loop.bodies["body"].outputs
    found: set[int] = set()
    pending = {index} | _arguments_behind(loop.bodies["cond"].outputs[0])
    while pending:
        found.add(position := pending.pop())
        pending |= _arguments_behind(updates[position]) - found
    return found


def _arguments_behind(tensor: Tensor) -> set[int]:
    return {node.attrs["index"] for node in walk([tensor]) if node.op == "Argument"}
