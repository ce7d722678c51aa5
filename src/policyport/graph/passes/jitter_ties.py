"""Shakes whatever is about to be compared, so that repeated runs show every way a tie can fall."""

from dataclasses import replace

from policyport.graph.ir import Graph, Node, Tensor
from policyport.graph.ops import op

_DECIDING = {
    *("ArgMax", "ArgMin", "TopKV2", "Round", "Rint"),
    *("Less", "LessEqual", "Greater", "GreaterEqual"),
}


def jitter_ties(graph: Graph, tolerance: float) -> Graph:
    """Each value moves by up to `tolerance`, times its size where that is above 1."""

    def jitter(node: Node) -> list[Tensor] | None:
        if node.op not in _DECIDING or not node.inputs[0].dtype.is_floating:
            return None
        x = node.inputs[0]
        noise = op("Sub", op("RandomUniform", op("Shape", x), dtype=x.dtype), 0.5)
        # Capped, so that a masked score of -inf stays what it is.
        size = op("Minimum", op("Maximum", op("Abs", x), 1), x.dtype.max / 4)
        moved = op("AddV2", x, op("Mul", op("Mul", noise, 2 * tolerance), size))
        return replace(node, inputs=(moved, *node.inputs[1:])).outputs

    return graph.rewrite(jitter)
