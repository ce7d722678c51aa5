"""The edits that make an old SavedModel acceptable to today's TensorFlow.

A repair edits a meta graph in place and says whether it did. It leaves a sound model alone, and it
keeps the order of a function's traces and of their flat arguments and results.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from policyport.savedmodel.argument_names import NAME_REPAIRS
from policyport.savedmodel.object_graph import traces_of
from policyport.savedmodel.protos import MetaGraphDef, NodeDef, SavedModel
from policyport.tf.repairs import missing_ops
from policyport.tf.repairs.optimizers import detach_optimizers, revive_optimizers_through_keras
from policyport.tf.repairs.reference_variables import convert_reference_variables


@dataclass(frozen=True)
class Repaired:
    """A copy of a SavedModel proto, after the repairs that it needed."""

    model: SavedModel
    repairs: tuple[str, ...]
    """Their names in words, such as "rename keyword arguments"."""


def repair(original: SavedModel) -> Repaired:
    """Applies every repair to a copy of `original`."""
    model = SavedModel()
    model.CopyFrom(original)
    applied = [each for each in _REPAIRS if sum(map(each, model.meta_graphs))]
    return Repaired(model, tuple(each.__name__.replace("_", " ") for each in applied))


def clear_device_placements(meta_graph: MetaGraphDef) -> bool:
    """Unpins ops from the GPUs, TPUs and other machines that training had."""
    placed = [node for node in _all_nodes(meta_graph) if node.device]
    foreign = {device for device in {node.device for node in placed} if not _is_local_cpu(device)}
    for node in placed:
        if node.device in foreign:
            node.device = ""
    return bool(foreign)


def _is_local_cpu(device: str) -> bool:
    local = tf.DeviceSpec(job="localhost", replica=0, task=0, device_type="CPU", device_index=0)
    return local.make_merged_spec(tf.DeviceSpec.from_string(device)) == local


def _all_nodes(meta_graph: MetaGraphDef) -> Iterator[NodeDef]:
    yield from meta_graph.graph_def.node
    for function in meta_graph.graph_def.library.function:
        yield from function.node_def


def unhide_variables(meta_graph: MetaGraphDef) -> bool:
    """Renames a function that has the name of a variable beside it to `get_<name>`.

    Up to TF 2.2, `PolicySaver` saved both as `train_step`. Loading then drops the variable, and
    whatever reads it gets garbage.
    """
    nodes = meta_graph.object_graph_def.nodes
    hiding: list[Any] = []
    for node in nodes:
        variables = {c.local_name for c in node.children if nodes[c.node_id].HasField("variable")}
        hiding += (
            c for c in node.children if c.local_name in variables and traces_of(nodes[c.node_id])
        )
    for child in hiding:
        child.local_name = f"get_{child.local_name}"
    return bool(hiding)


_REPAIRS = (
    *NAME_REPAIRS,
    unhide_variables,
    clear_device_placements,
    detach_optimizers,
    revive_optimizers_through_keras,
    missing_ops.disable_functions_with_missing_ops,
    missing_ops.drop_nodes_with_missing_ops,
    convert_reference_variables,
)
