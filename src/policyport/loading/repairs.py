"""The edits that make an old SavedModel acceptable to today's TensorFlow.

A repair edits a meta graph in place and says whether it did. It leaves a sound model alone, and it
keeps the order of a function's traces and of their flat arguments and results.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import tensorflow as tf

from policyport.loading.argument_names import rename_keyword_arguments, rename_tuple_fields
from policyport.loading.missing_ops import (
    disable_functions_with_missing_ops,
    drop_nodes_with_missing_ops,
)
from policyport.loading.reference_variables import convert_reference_variables
from policyport.source.protos import MetaGraphDef, NodeDef, SavedModel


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


def untie_optimizers(meta_graph: MetaGraphDef) -> bool:
    """Makes an optimizer a plain object, unless a function reads one of its slot variables.

    TensorFlow makes slots only for an optimizer that it revives through Keras 2, and it never
    revived `tf.compat.v1.train`'s. The slots' values stay in the checkpoint.
    """
    objects = meta_graph.object_graph_def
    captured = {i for trace in objects.concrete_functions.values() for i in trace.bound_inputs}
    changed = False
    for node in objects.nodes:
        is_revived = node.user_object.identifier == "optimizer"
        if any(slot.slot_variable_node_id in captured for slot in node.slot_variables):
            node.user_object.identifier = "optimizer"
            node.user_object.version.producer = 1
            node.user_object.version.min_consumer = 1
            changed |= not is_revived
        elif node.slot_variables or is_revived:
            node.user_object.identifier = "_generic_user_object"
            node.ClearField("slot_variables")
            changed = True
    return changed


_REPAIRS = (
    rename_keyword_arguments,
    rename_tuple_fields,
    clear_device_placements,
    untie_optimizers,
    disable_functions_with_missing_ops,
    drop_nodes_with_missing_ops,
    convert_reference_variables,
)
