"""Turns TF 1's reference variables into resource variables.

TensorFlow 2 leaves a reference variable inside the graph, where no `tf.Variable` can reach it.
"""

from policyport import tf_private
from policyport.source.calls import node_name
from policyport.source.protos import MetaGraphDef, NodeDef, VariableDef

HANDLE_SUFFIX = "/resource_handle"
"""Appended to a variable's name. The name itself now reads the value, as its users expect."""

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
# Any other op has a twin whose name starts with "Resource".
_RESOURCE_OPS = {
    "Assign": "AssignVariableOp",
    "AssignAdd": "AssignAddVariableOp",
    "AssignSub": "AssignSubVariableOp",
    "IsVariableInitialized": "VarIsInitializedOp",
}


def convert_reference_variables(meta_graph: MetaGraphDef) -> bool:
    """Gives each reference variable a handle, and points whatever writes it at that handle."""
    graph = meta_graph.graph_def
    nodes = {node.name: node for node in graph.node}
    variables = {name: node for name, node in nodes.items() if node.op in _VARIABLE_OPS}
    if not variables:
        return False
    users = [(node, found) for node in nodes.values() if (found := _references(node, nodes))]
    for node, references in users:
        if node.op in _FORWARDING_OPS:
            node.op = node.op.removeprefix("Ref")
        else:
            graph.node.extend(_use_handles(node, references))
    graph.node.extend([read for node in nodes.values() for read in _late_reads(node, variables)])
    graph.node.extend([_split_off_handle(node) for node in variables.values()])
    _update_collections(meta_graph, set(variables))
    return True


def _references(node: NodeDef, nodes: dict[str, NodeDef]) -> dict[int, str]:
    """The variable behind each input that `node` takes by reference."""
    behind = {i: _variable_behind(node.input[i], nodes) for i in _reference_inputs(node)}
    return {i: name for i, name in behind.items() if name is not None}


def _reference_inputs(node: NodeDef) -> list[int]:
    definition = tf_private.op_definition(node.op)
    return [i for i, arg in enumerate(definition.input_arg) if arg.is_ref] if definition else []


def _variable_behind(tensor: str, nodes: dict[str, NodeDef]) -> str | None:
    node = nodes[node_name(tensor)]
    if node.op in _VARIABLE_OPS:
        return node.name
    return _variable_behind(node.input[0], nodes) if _reference_inputs(node) else None


def _use_handles(node: NodeDef, references: dict[int, str]) -> list[NodeDef]:
    """Rewrites `node`, and returns the node that must be added for it, if any."""
    twin = tf_private.op_definition(_RESOURCE_OPS.get(node.op, f"Resource{node.op}"))
    dtype = node.attr["T" if "T" in node.attr else "dtype"].type
    user = NodeDef(name=node.name, op=twin.name, input=node.input)
    for position, variable in references.items():
        user.input[position] = variable + HANDLE_SUFFIX
    for attribute in twin.attr:
        if attribute.name in node.attr:
            user.attr[attribute.name].CopyFrom(node.attr[attribute.name])
        elif attribute.name == "dtype":
            user.attr["dtype"].type = dtype
    if twin.output_arg:
        node.CopyFrom(user)
        return []
    # The old op returned the variable that it had written.
    user.name += "/write"
    _make_read(node, dtype, user.input[0], f"^{user.name}")
    return [user]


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
