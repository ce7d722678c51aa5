"""What Keras adds to a SavedModel: stateful recurrent layers keep their state in variables."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from policyport.savedmodel.object_graph import edges_of, node_at
from policyport.savedmodel.savers.convention import Convention
from policyport.savedmodel.scan import Scan
from policyport.schema import ArraySpec, nests

_KERAS_2 = "_tf_keras"
_KERAS_3_STATE = r"(^|/)rnn_state(_\d+)?$"


def is_model(scan: Scan) -> bool:
    nodes = scan.meta_graph.object_graph_def.nodes
    return bool(nodes) and nodes[0].user_object.identifier.startswith(_KERAS_2)


def with_layer_state(scan: Scan, convention: Convention) -> Convention:
    """Makes those variables the policy's state, which each episode starts at zero, as in Keras."""
    objects = scan.meta_graph.object_graph_def
    trace = objects.concrete_functions.get(convention.step.name)
    if trace is None or nests.leaves(convention.interface.state) or not convention.has_batch_axis:
        return convention
    edges = edges_of(objects.nodes)
    held = set(_state_nodes(objects.nodes, edges)) & set(trace.bound_inputs)
    found = {key: v for key, v in scan.variables.items() if node_at(edges, v.path) in held}
    shapes: list[Any] = [variable.shape for variable in found.values()]
    if not found or not all(shape and None not in shape for shape in shapes):
        return convention
    sizes = {convention.batch_size, *(shape[0] for shape in shapes)} - {None}
    if len(sizes) > 1:
        return convention
    state = [
        ArraySpec(shape[1:], np.dtype(variable.dtype))
        for shape, variable in zip(shapes, found.values(), strict=True)
    ]
    interface = replace(convention.interface, state=state)
    return replace(
        convention, interface=interface, state_variables=tuple(found), batch_size=sizes.pop()
    )


def _state_nodes(nodes: Sequence[Any], edges: Sequence[dict[str, int]]) -> Iterator[int]:
    for index, node in enumerate(nodes):
        if re.search(_KERAS_3_STATE, node.variable.name):
            yield index
        elif node.user_object.identifier.startswith(_KERAS_2):
            children = edges[index] | edges[edges[index].get("keras_api", index)]
            nested = [children["states"]] if "states" in children else []
            for part in nested:  # grows as it goes
                if nodes[part].user_object.identifier.endswith("_wrapper"):
                    nested += sorted(set(edges[part].values()) - set(nested))
            yield from nested
