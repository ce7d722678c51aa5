"""Takes the branch of an `If` that is known, and unrolls a `While` of known, short length.

A Keras RNN layer loops even over a single time step. Control flow that depends on values stays.
"""

from collections.abc import Sequence

from policyport.graph.ir import Graph, Node, Tensor
from policyport.graph.ops import uniform_value

_MOST_TRIPS = 256


def resolve_control_flow(graph: Graph) -> Graph:
    return graph.rewrite(_resolve)


def _resolve(node: Node) -> Sequence[Tensor] | None:
    if node.op == "If" and (predicate := node.inputs[0].value) is not None:
        branch = "then_branch" if predicate.all() else "else_branch"
        return node.bodies[branch].inline(node.inputs[1:])
    # `fold_shapes` notes a loop's first result where it cannot vary.
    trips = node.attrs.get("first_result")
    if trips is not None and _counts_trips(node) and trips <= _MOST_TRIPS:
        values = list(node.inputs)
        for _ in range(trips):
            values = node.bodies["body"].inline(values)
        return values
    return None


def _counts_trips(loop: Node) -> bool:
    """Whether the first result is the number of trips, as in every loop that TF 2 writes."""
    update = loop.bodies["body"].outputs[0].node
    return (
        uniform_value(loop.inputs[0]) == 0
        and update.op in ("Add", "AddV2")
        and update.inputs[0].node.attrs.get("index") == 0
        and uniform_value(update.inputs[1]) == 1
    )
