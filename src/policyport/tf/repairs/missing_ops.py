"""Ops that a SavedModel uses and this TensorFlow lacks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from policyport.private import tensorflow as tf_private
from policyport.savedmodel.calls import node_name
from policyport.savedmodel.object_graph import traces_of
from policyport.savedmodel.protos import FunctionDef, MetaGraphDef, TensorProto
from policyport.savedmodel.scan import Scan

# The module that registers an op, by how the op's name starts.
_MODULE_OF_PREFIX = {
    "Addons>": "tensorflow_addons",
    "IO>": "tensorflow_io",
    "Reverb": "reverb",
    "Sentencepiece": "tensorflow_text",
    "SimpleML": "tensorflow_decision_forests",
    "TFText>": "tensorflow_text",
    "Tfq": "tensorflow_quantum",
    "Horovod": "horovod.tensorflow",
}
# What a policy acts through: attributes of its root object, and a key of its signatures.
_ENTRY_POINTS = ("action", "__call__", "serving_default")
_RUN_BY_LOADING = ("_create_resource", "_initialize")


def needed_missing_ops(scan: Scan) -> set[str]:
    """The missing ops without which the model can neither load nor act."""
    if scan.meta_graph.HasField("object_graph_def"):
        bodies, pending = {}, _needed_functions(scan.meta_graph.object_graph_def.nodes)
        while pending:
            if (name := pending.pop()) not in bodies:
                bodies[name] = scan.calls.function(name)
                pending += (callee for _, callee in bodies[name].calls)
    else:
        bodies = scan.calls.reachable
    ops = {op for body in bodies.values() for op in body.ops}
    return _missing(ops, scan.meta_graph)


def _needed_functions(objects: Sequence[Any]) -> list[str]:
    holders = [objects[c.node_id] for c in objects[0].children if c.local_name == "signatures"]
    needed = [
        c for n in (objects[0], *holders) for c in n.children if c.local_name in _ENTRY_POINTS
    ]
    resources = (node for node in objects if node.HasField("resource"))
    needed += (c for node in resources for c in node.children if c.local_name in _RUN_BY_LOADING)
    return [name for child in needed for name in traces_of(objects[child.node_id])]


def _missing(ops: set[str], meta_graph: MetaGraphDef) -> set[str]:
    unknown = {op for op in ops if not tf_private.has_op(op)}
    # A node may also call a library function by its name.
    return unknown and unknown - {f.signature.name for f in meta_graph.graph_def.library.function}


def describe_missing_ops(ops: Iterable[str]) -> str:
    """One line for each op, with the module that registers it where that is known."""
    return "\n".join(f"  {op!r}: {_remedy(op)}" for op in sorted(ops))


def _remedy(op: str) -> str:
    for prefix, module in _MODULE_OF_PREFIX.items():
        if op.startswith(prefix):
            return f"import {module} before loading the policy"
    return "import the package that defines it, or call tf.load_op_library, before loading"


def disable_functions_with_missing_ops(meta_graph: MetaGraphDef) -> bool:
    """Has each such function raise when called, since TensorFlow would load none of the others."""
    changed = False
    for function in meta_graph.graph_def.library.function:
        if ops := _missing({node.op for node in function.node_def}, meta_graph):
            _raise_instead(function, f"This TensorFlow lacks:\n{describe_missing_ops(ops)}")
            changed = True
    return changed


def drop_nodes_with_missing_ops(meta_graph: MetaGraphDef) -> bool:
    """Cuts them, and all that follows from them, out of a TF 1 graph, which is imported whole."""
    nodes = meta_graph.graph_def.node
    missing = _missing({node.op for node in nodes}, meta_graph)
    if not missing:
        return False
    consumers = defaultdict(list)
    for node in nodes:
        for tensor in node.input:
            consumers[node_name(tensor)].append(node.name)
    dropped, pending = set(), [node.name for node in nodes if node.op in missing]
    while pending:
        dropped.add(name := pending.pop())
        pending += consumers.pop(name, ())
    for index in reversed(range(len(nodes))):
        if nodes[index].name in dropped:
            del nodes[index]
    for collection in meta_graph.collection_def.values():
        if listed := collection.node_list.value:
            listed[:] = [name for name in listed if node_name(name) not in dropped]
    return True


def _raise_instead(function: FunctionDef, message: str) -> None:
    for field in ("node_def", "ret", "control_ret"):
        function.ClearField(field)
    signature = function.signature
    signature.is_stateful = True
    signature.control_output[:] = ["missing_op/raise"]
    function.control_ret["missing_op/raise"] = "missing_op/raise"

    false = _add_constant(function, "missing_op/false", False)
    text = _add_constant(function, "missing_op/message", message)
    assertion = function.node_def.add(name="missing_op/raise", op="Assert", input=[false, text])
    assertion.attr["T"].list.type.append(tf.string.as_datatype_enum)
    for index, output in enumerate(signature.output_arg):
        never = function.node_def.add(name=f"missing_op/output_{index}", op="Placeholder")
        never.input.append(f"^{assertion.name}")
        never.attr["dtype"].type = output.type
        function.ret[output.name] = f"{never.name}:output:0"


def _add_constant(function: FunctionDef, name: str, value: bool | str) -> str:
    tensor = TensorProto.FromString(tf.make_tensor_proto(value).SerializeToString())
    node = function.node_def.add(name=name, op="Const")
    node.attr["dtype"].type = tensor.dtype
    node.attr["value"].tensor.CopyFrom(tensor)
    return f"{name}:output:0"
