"""Turns the policy's own checks into one more output, for a runtime that cannot raise."""

from dataclasses import replace

from policyport.graph.ir import Graph
from policyport.graph.ops import const, op, shape_vector
from policyport.interface import FAILED_CHECK


def report_checks(graph: Graph) -> Graph:
    """In every row, it is 0 or the number of the first check that failed, counting from 1."""
    if not graph.checks:
        return graph
    number = const(0)
    for position, holds in reversed(list(enumerate(graph.checks.values(), 1))):
        number = op("SelectV2", holds, number, position)
    failed = op("Fill", shape_vector(graph, (graph.rows,)), number)
    return replace(graph, outputs={**graph.outputs, FAILED_CHECK: failed}, checks={})
