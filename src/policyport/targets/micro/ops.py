"""The ops that TFLite Micro runs, once LiteRT's lowerings and then these have been applied."""

import numpy as np

from policyport.graph.ir import Node, Tensor
from policyport.graph.ops import const, op, uniform_value
from policyport.graph.passes.lower_ops import Lowerings, one_hot
from policyport.targets.support import NETWORK_OPS, ONLY_IN_TENSORFLOW, Support

_MOST_INPUTS = 10


def _at_most_one(node: Node) -> Tensor | None:
    """The converter would fuse a clip to [-1, 1] or [0, 1] into an op that Micro lacks."""
    x, bound = node.inputs
    if x.dtype.kind != "f" or uniform_value(bound) != 1:
        return None
    return op("Neg", op("Maximum", op("Neg", x), op("Neg", bound)))


def _join(parts: list[Tensor], axis: Tensor | int) -> Tensor:
    while len(parts) > 1:
        group, rest = parts[:_MOST_INPUTS], parts[_MOST_INPUTS:]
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
    if source.dtype.kind == "f" or rows.value is None or axis.value != 0 or not node.shapes:
        return None
    parts = [op("StridedSlice", source, [r], [r + 1], [1]) for r in rows.value.ravel().tolist()]
    return op("Reshape", _join(parts, 0), const(np.array(node.shapes[0], np.int32)))


_LOWERINGS: Lowerings = {
    "ConcatV2": lambda node: _join(list(node.inputs[:-1]), node.inputs[-1]),
    "GatherV2": _gather_known_rows,
    "Minimum": _at_most_one,
    "OneHot": one_hot,
    "Tile": _tile,
}
SUPPORT = Support(
    "TFLite Micro",
    NETWORK_OPS,
    {**ONLY_IN_TENSORFLOW, r"\w*RandomGamma\w*": "draws from a gamma, and so has no greedy form"},
    _LOWERINGS,
    draws=False,
    has_strings=False,
    remedy="Without --micro, the file has all of LiteRT's ops.",
)
