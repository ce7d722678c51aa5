"""Turns TF 1's reference variables into resource variables.

TensorFlow 2 leaves a reference variable inside the graph, where no `tf.Variable` can reach it.
"""

import tensorflow as tf

from policyport.private import tensorflow as tf_private
from policyport.savedmodel.calls import node_name
from policyport.savedmodel.protos import MetaGraphDef, NodeDef, VariableDef

HANDLE_SUFFIX = "/resource_handle"
"""Names a node's twin. The name itself now gives the value, as most of its users expect."""

_RESOURCE = tf.resource.as_datatype_enum
_VARIABLE_OPS = ("Variable", "VariableV2")
_VARIABLE_COLLECTIONS = {
    *("variables", "local_variables", "trainable_variables", "model_variables"),
    *("metric_variables", "moving_average_variables", "global_step"),
}
_FORWARDING_OPS = (
    "RefEnter",
    "RefExit",
    "RefIdentity",
    "RefMerge",
    "RefNextIteration",
    "RefSwitch",
)
# Any other op has a counterpart whose name starts with "Resource".
_RESOURCE_OPS = {
    "Assign": "AssignVariableOp",
    "AssignAdd": "AssignAddVariableOp",
    "AssignSub": "AssignSubVariableOp",
    "IsVariableInitialized": "VarIsInitializedOp",
}


def convert_reference_variables(meta_graph: MetaGraphDef) -> bool:
    """Has each node that gave a reference give the value, and a twin beside it give a handle."""
    graph = meta_graph.graph_def
    nodes = {node.name: node for node in graph.node}
    variables = {name: node for name, node in nodes.items() if node.op in _VARIABLE_OPS}
    if not variables:
        return False
    users = [n for n in nodes.values() if n.name not in variables and _leads_to_variable(n, nodes)]
    added = []
    for node in users:
        added += _forward_handle(node) if node.op in _FORWARDING_OPS else _use_handles(node)
    added += (read for node in nodes.values() for read in _late_reads(node, variables))
    added += map(_split_off_handle, variables.values())
    graph.node.extend(added)
    _update_collections(meta_graph, set(variables))
    return True


def _leads_to_variable(node: NodeDef, nodes: dict[str, NodeDef]) -> bool:
    """False for a node that takes no reference, or one to something else, such as a queue."""
    if node.op in _VARIABLE_OPS:
        return True
    return 0 in _reference_inputs(node) and _leads_to_variable(
        nodes[node_name(node.input[0])], nodes
    )


def _reference_inputs(node: NodeDef) -> list[int]:
    definition = tf_private.op_definition(node.op)
    return [i for i, arg in enumerate(definition.input_arg) if arg.is_ref] if definition else []


def _with_handles(node: NodeDef) -> list[str]:
    """The inputs of `node`, with the twin's handle in place of each reference."""
    inputs = list(node.input)
    positions = range(node.attr["N"].i) if node.op == "RefMerge" else _reference_inputs(node)
    for position in positions:
        name, colon, port = inputs[position].partition(":")
        inputs[position] = f"{name}{HANDLE_SUFFIX}{colon}{port}"
    return inputs


def _forward_handle(node: NodeDef) -> list[NodeDef]:
    """Takes the handle into the same branch or loop as the value."""
    inputs = _with_handles(node)
    node.op = node.op.removeprefix("Ref")
    twin = NodeDef(name=node.name + HANDLE_SUFFIX, op=node.op, input=inputs)
    for key in (key for key in node.attr if not key.startswith("_")):
        twin.attr[key].CopyFrom(node.attr[key])
    twin.attr["T"].type = _RESOURCE
    return [twin]


def _use_handles(node: NodeDef) -> list[NodeDef]:
    """Rewrites an op that works on a variable, and returns the nodes to add for it."""
    definition = tf_private.op_definition(_RESOURCE_OPS.get(node.op, f"Resource{node.op}"))
    dtype = node.attr["T" if "T" in node.attr else "dtype"].type
    user = NodeDef(name=node.name, op=definition.name, input=_with_handles(node))
    for attribute in definition.attr:
        if attribute.name in node.attr:
            user.attr[attribute.name].CopyFrom(node.attr[attribute.name])
        elif attribute.name == "dtype":
            user.attr["dtype"].type = dtype
    if definition.output_arg:
        node.CopyFrom(user)
        return []
    # The old op returned the variable that it had written.
    user.name += "/write"
    twin = NodeDef(name=node.name + HANDLE_SUFFIX, op="Identity")
    twin.input.extend([user.input[0], f"^{user.name}"])
    twin.attr["T"].type = _RESOURCE
    _make_read(node, dtype, twin.name)
    return [user, twin]


def _late_reads(node: NodeDef, variables: dict[str, NodeDef]) -> list[NodeDef]:
    """A reference was read when its user ran, so only after what that user waits for."""
    awaited = [name for name in node.input if name.startswith("^")]
    reads = []
    for position, name in enumerate(node.input if awaited else ()):
        if variable := variables.get(name.removesuffix(":0")):
            read = NodeDef(name=f"{node.name}/read_{position}")
            _make_read(read, variable.attr["dtype"].type, variable.name + HANDLE_SUFFIX, *awaited)
            node.input[position] = read.name
            reads.append(read)
    return reads


def _split_off_handle(node: NodeDef) -> NodeDef:
    handle = NodeDef(name=node.name + HANDLE_SUFFIX, op="VarHandleOp")
    for attribute in ("dtype", "shape"):
        handle.attr[attribute].CopyFrom(node.attr[attribute])
    handle.attr["shared_name"].s = node.name.encode()
    _make_read(node, handle.attr["dtype"].type, handle.name)
    return handle


def _make_read(node: NodeDef, dtype: int, *inputs: str) -> None:
    node.CopyFrom(NodeDef(name=node.name, op="ReadVariableOp", input=inputs))
    node.attr["dtype"].type = dtype


def _update_collections(meta_graph: MetaGraphDef, converted: set[str]) -> None:
    for key in _VARIABLE_COLLECTIONS.intersection(meta_graph.collection_def):
        listed = meta_graph.collection_def[key].bytes_list.value
        for position, encoded in enumerate(listed):
            definition = VariableDef.FromString(encoded)
            name = definition.variable_name.removesuffix(":0")
            if name in converted:
                definition.variable_name = f"{name}{HANDLE_SUFFIX}:0"
                definition.is_resource = True
                listed[position] = definition.SerializeToString()
