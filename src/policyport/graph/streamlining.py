"""The passes that every engine and export starts with."""

from policyport.graph.ir import Graph
from policyport.graph.passes.fold_shapes import fold_shapes
from policyport.graph.passes.merge_duplicates import merge_duplicates
from policyport.graph.passes.remove_no_ops import remove_no_ops
from policyport.graph.passes.sink_reshapes import sink_reshapes
from policyport.graph.passes.unchain_seeds import unchain_seeds


def streamline(graph: Graph) -> Graph:
    """The same function in fewer ops, with each shape noted that can be proved."""
    graph = unchain_seeds(merge_duplicates(fold_shapes(graph)))
    # Each of these can make work for the others.
    for _ in range(2):
        graph = merge_duplicates(sink_reshapes(remove_no_ops(graph)))
    return graph
