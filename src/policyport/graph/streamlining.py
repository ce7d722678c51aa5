"""The passes that every engine and export starts with."""

from collections.abc import Mapping

import numpy as np

from policyport.graph.ir import Graph, Node
from policyport.graph.passes.fold_shapes import fold_shapes
from policyport.graph.passes.forward_tensor_lists import forward_tensor_lists
from policyport.graph.passes.merge_duplicates import merge_duplicates
from policyport.graph.passes.remove_no_ops import remove_no_ops
from policyport.graph.passes.resolve_control_flow import resolve_control_flow
from policyport.graph.passes.sink_reshapes import sink_reshapes


def streamline(graph: Graph, weights: Mapping[str, np.ndarray]) -> Graph:
    """The same function in fewer ops, with the shape of each tensor noted."""
    # Each rewrite can reveal constants that the next round folds.
    while True:
        graph = fold_shapes(graph, weights)
        resolved = forward_tensor_lists(resolve_control_flow(graph))
        if _structure(resolved.nodes) == _structure(graph.nodes):
            break
        graph = resolved
    for _ in range(2):
        graph = merge_duplicates(sink_reshapes(remove_no_ops(graph)))
    return graph


def _structure(nodes: list[Node]) -> list[str]:
    return [node.op for node in nodes]
