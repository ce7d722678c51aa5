"""Proves that no row of a batch has a say in another row's results."""

from enum import Enum, auto
from functools import partial

from policyport.graph.ir import Analysis, Node, Program, Tensor
from policyport.graph.ops import ELEMENTWISE, REDUCTIONS, SPATIAL, op_names, uniform_value
from policyport.graph.shapes.rules import SHAPED_DRAWS, slice_index

# Where each op names the axes that it works along.
_AXIS_INPUT = {
    **dict.fromkeys(REDUCTIONS | op_names("ArgMax ArgMin Cumprod Cumsum ReverseV2 Transpose"), 1),
    **dict.fromkeys(("ConcatV2", "SplitV", "GatherV2"), -1),
    "Split": 0,
}
_ALONG_LAST_AXIS = op_names("LogSoftmax Multinomial Softmax TopKV2")
# These leave the first axis as it is if they leave its size.
_KEEPING_FIRST_AXIS = SPATIAL | op_names("BiasAdd MatrixDiagV3 MirrorPad Pad PadV2 Slice Tile")


class _Holds(Enum):
    NO_ROWS = auto()
    ROWS = auto()
    """Along its first axis, in order, each in a block of its own."""
    A_MIXTURE = auto()


def keeps_rows_apart(program: Program) -> bool:
    """False where it is not proved. The shapes must be noted."""
    holds = Analysis(partial(_combine, program))
    return all(holds(tensor) is not _Holds.A_MIXTURE for tensor in program.outputs.values())


def _combine(program: Program, node: Node, held: list[_Holds]) -> _Holds:
    if node.op == "Input" or (
        node.op in SHAPED_DRAWS and node.shapes.get(0, ())[:1] == (program.batch_axis,)
    ):
        return _Holds.ROWS
    if set(held) <= {_Holds.NO_ROWS} or (node.op == "Shape" and node.inputs[0].shape is not None):
        return _Holds.NO_ROWS
    shape = node.output.shape
    if _Holds.A_MIXTURE in held or not shape:
        return _Holds.A_MIXTURE
    if node.op == "Reshape":
        is_kept = shape[0] % program.batch_axis == 0 and (shape[0] < 0) == (program.batch_axis < 0)
        return _Holds.ROWS if is_kept else _Holds.A_MIXTURE
    has_rows = [each is _Holds.ROWS for each in held]
    is_kept = _keeps_first_axis(node, has_rows) and all(
        (tensor.shape or ())[:1] == shape[:1] if rows else _is_alike_for_all_rows(node, tensor)
        for tensor, rows in zip(node.inputs, has_rows, strict=True)
    )
    return _Holds.ROWS if is_kept else _Holds.A_MIXTURE


def _keeps_first_axis(node: Node, has_rows: list[bool]) -> bool:
    ranks = {len(t.shape or ()) for t, rows in zip(node.inputs, has_rows, strict=True) if rows}
    rank, attrs = max(ranks), node.attrs
    if node.op in ELEMENTWISE or node.op == "BroadcastTo":
        return ranks == {len(node.shapes[0])}
    if node.op == "GatherV2" and has_rows[1]:
        return attrs["batch_dims"] > 0 or (not has_rows[0] and node.inputs[2].value == 0)
    if node.op in _AXIS_INPUT:
        if (axes := node.inputs[_AXIS_INPUT[node.op]].value) is None:
            return False
        return axes[0] == 0 if node.op == "Transpose" else bool((axes % rank).all())
    if node.op in ("Pack", "Unpack", "OneHot"):
        return attrs["axis"] % (rank + (node.op != "Unpack")) > 0
    if node.op == "StridedSlice" and all(t.value is not None for t in node.inputs[1:]):
        first = next(slice_index(node, rank, *(t.value for t in node.inputs[1:])))
        return isinstance(first, slice) and first.step == 1
    if node.op.startswith("BatchMatMul") and min(ranks) > 2:
        return ranks == {len(node.shapes[0])}
    if node.op == "MatMul":
        return has_rows == [True, False] and not attrs["transpose_a"]
    if node.op.startswith("FusedBatchNorm"):
        return not attrs["is_training"]
    is_along_last = node.op in _ALONG_LAST_AXIS and rank > 1
    return not any(has_rows[1:]) and (is_along_last or node.op in _KEEPING_FIRST_AXIS)


def _is_alike_for_all_rows(node: Node, operand: Tensor) -> bool:
    lines_up = node.op in (*ELEMENTWISE, "ConcatV2", "Pack") or node.op.startswith("BatchMatMul")
    if not lines_up and not node.attrs.get("batch_dims"):
        return True
    shape = operand.shape
    if shape is None:
        return False
    is_broadcast = len(shape) < len(node.shapes[0]) and node.op not in ("Pack", "GatherV2")
    return is_broadcast or shape[:1] in ((), (1,)) or uniform_value(operand) is not None
