"""Turns weights into constants. Variables that the step writes must be lifted first."""

from collections.abc import Mapping

import numpy as np

from policyport.graph.ir import Graph
from policyport.graph.ops import const


def freeze(graph: Graph, weights: Mapping[str, np.ndarray]) -> Graph:
    return graph.rewrite(
        lambda node: const(weights[node.attrs["key"]]) if node.op == "Weight" else None
    )
