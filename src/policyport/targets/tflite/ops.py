"""The ops that LiteRT runs."""

from policyport.graph import elementary
from policyport.graph.ir import Node, Tensor
from policyport.graph.ops import op, uniform_value
from policyport.graph.passes.lower_ops import Lowerings, unary
from policyport.targets.support import COMMON_OPS, ONLY_IN_TENSORFLOW, Support


def _times_zero(node: Node) -> Tensor | None:
    """The converter folds `0 * x` to a scalar, forgetting the batch axis."""
    for zero, other in (node.inputs, node.inputs[::-1]):
        if zero.shape == () and uniform_value(zero) == 0:
            return op("Sub", other, other)
    return None


def _cosine_of_arcsine(x: Tensor) -> Tensor:
    return op("Sqrt", op("Mul", op("Sub", 1, x), op("AddV2", x, 1)))


_LOWERINGS: Lowerings = {
    "Acos": unary(lambda x: op("Atan2", _cosine_of_arcsine(x), x)),
    "Asin": unary(lambda x: op("Atan2", x, _cosine_of_arcsine(x))),
    "Atan": unary(lambda x: op("Atan2", x, op("OnesLike", x))),
    "Cosh": unary(elementary.cosh),
    "Mul": _times_zero,
    "Sinh": unary(elementary.sinh),
    "Tan": unary(lambda x: op("RealDiv", op("Sin", x), op("Cos", x))),
}
SUPPORT = Support("TFLite", COMMON_OPS, ONLY_IN_TENSORFLOW, _LOWERINGS)
