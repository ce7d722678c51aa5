"""Repairs a model that was saved with an optimizer in it.

TensorFlow can make slot variables only for an optimizer that it revives through Keras 2, and it
never revived those of `tf.compat.v1.train`.
"""

from collections.abc import Sequence
from typing import Any

from policyport.savedmodel.protos import MetaGraphDef


def detach_optimizers(meta_graph: MetaGraphDef) -> bool:
    """Cuts them out of the object graph, unless a function needs a variable that only they hold.

    Their values stay in the checkpoint.
    """
    objects = meta_graph.object_graph_def
    optimizers = {index for index, node in enumerate(objects.nodes) if node.slot_variables}
    if not optimizers:
        return False
    captured = {i for trace in objects.concrete_functions.values() for i in trace.bound_inputs}
    stranded = captured - _reachable(objects.nodes, avoiding=optimizers)
    if any(objects.nodes[index].HasField("variable") for index in stranded):
        return False
    for index, node in enumerate(objects.nodes):
        for position in reversed(range(len(node.children))):
            if node.children[position].node_id in optimizers:
                del node.children[position]
        if index in optimizers:
            node.user_object.identifier = "_generic_user_object"
            node.ClearField("slot_variables")
    return True


def revive_optimizers_through_keras(meta_graph: MetaGraphDef) -> bool:
    """Labels those that had to stay as Keras optimizers, whose slots TensorFlow can restore."""
    nodes = meta_graph.object_graph_def.nodes
    others = [n for n in nodes if n.slot_variables and n.user_object.identifier != "optimizer"]
    for node in others:
        node.user_object.identifier = "optimizer"
        node.user_object.version.producer = node.user_object.version.min_consumer = 1
    return bool(others)


def _reachable(nodes: Sequence[Any], avoiding: set[int]) -> set[int]:
    found, pending = {0}, [0]
    while pending:
        children = {child.node_id for child in nodes[pending.pop()].children} - avoiding - found
        found |= children
        pending += children
    return found
