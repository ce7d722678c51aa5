"""From a lowered graph to the bytes of an `.onnx` file."""

import logging
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from policyport.array_spec import ArraySpec
from policyport.export.refusal import cannot_lower
from policyport.extras import import_extra
from policyport.graph.emitting import Emitted
from policyport.graph.ir import Graph, Node
from policyport.interface import FAILED_CHECK
from policyport.loading.quiet import quiet_tensorflow
from policyport.loading.scope import eager_on_cpu
from policyport.manifest import METADATA_KEY, Manifest
from policyport.runtime.onnx_engine import all_nodes

OPSET = 18
_NUMBER = ArraySpec((), np.dtype("int32"))
_FLOATS = (1, 11)  # FLOAT and DOUBLE in onnx.TensorProto
_FIRST_RUNTIME = {18: "1.14", 19: "1.15"}
"""By opset, from the table in ONNX Runtime's documentation on compatibility."""


def with_distinct_keys(manifest: Manifest) -> Manifest:
    """TF-Agents may give a state the same key in and out, but ONNX has one namespace for both."""
    taken = set(manifest.inputs.values())
    outputs = {
        name: f"next_{key}" if key in taken else key for name, key in manifest.outputs.items()
    }
    return replace(manifest, outputs=outputs)


def to_onnx_model(graph: Graph, manifest: Manifest) -> Any:
    onnx, tf2onnx = import_extra("onnx", "onnx"), import_extra("tf2onnx", "onnx")
    # It logs a traceback for each op that it lacks, and carries on. The check below names them.
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    emitted = Emitted(graph, graph.outputs.values(), _bypasses_converter)
    held_back = {emitted.name(node.output): node.attrs["value"] for node in emitted.fed}
    # tf2onnx insists on an input, which a random policy at a fixed batch size never reads.
    used = graph.used_inputs or [next(iter(graph.inputs))]
    inputs = {emitted.inputs[name]: manifest.inputs[name] for name in used}
    outputs = {emitted.add_output(graph.outputs[n]): key for n, key in manifest.output_keys.items()}
    try:
        with eager_on_cpu(), quiet_tensorflow():
            model, _ = tf2onnx.convert.from_graph_def(
                emitted.graph_def,
                name="policy",
                input_names=[*inputs, *held_back],
                output_names=list(outputs),
                tensors_to_rename=inputs | outputs,
                opset=OPSET,
                custom_rewriter=[_keep_selects],
            )
    except Exception as error:  # tf2onnx raises whatever its handlers run into.
        raise cannot_lower("ONNX", (), graph, repr(error)) from error
    if missing := {n.op_type for n in all_nodes(model.graph) if not onnx.defs.has(n.op_type)}:
        raise cannot_lower("ONNX", missing, graph)
    for node in all_nodes(model.graph):
        _mend(node)
    for name, value in held_back.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    _declare_tensors(onnx, model, graph, manifest)
    if any(spec.dtype == object for spec in graph.inputs.values()):
        _compare_strings(onnx, model)
    model.producer_name, model.producer_version = "policyport", ""
    model.metadata_props.add(key=METADATA_KEY, value=manifest.to_json())
    return model


def _keep_selects(converted: Any, nodes: list[Any]) -> list[Any]:
    """tf2onnx would multiply by the condition, so that a NaN in the other choice gets through."""
    for node in nodes:
        if node.type in ("Select", "SelectV2") and converted.get_dtype(node.output[0]) in _FLOATS:
            node.set_attr("handles_nan", True)
    return nodes


def _bypasses_converter(node: Node) -> bool:
    """tf2onnx would copy a large matrix many times over, and turn strings into numbers."""
    value = node.output.value
    return value is not None and (value.dtype == object or (value.ndim == 2 and value.size > 2**18))


def _mend(node: Any) -> None:
    for attribute in list(node.attribute):
        if attribute.name == "seed":
            node.attribute.remove(attribute)
        elif node.op_type == "Loop":
            # ONNX Runtime must be told that a loop's counter and condition are scalars.
            for scalar in attribute.g.input[:2]:
                scalar.type.tensor_type.shape.SetInParent()


def _declare_tensors(onnx: Any, model: Any, graph: Graph, manifest: Manifest) -> None:
    """With one name for the batch axis, and with the inputs that nothing uses."""
    interface = manifest.interface
    for declared, keys, specs in (
        (model.graph.input, manifest.inputs, interface.inputs),
        (model.graph.output, manifest.output_keys, interface.outputs | {FAILED_CHECK: _NUMBER}),
    ):
        del declared[:]
        for name, key in keys.items():
            dtype = onnx.helper.np_dtype_to_tensor_dtype(specs[name].dtype)
            shape = [graph.batch_size or "batch", *specs[name].shape]
            declared.append(onnx.helper.make_tensor_value_info(key, dtype, shape))


def _compare_strings(onnx: Any, model: Any) -> None:
    """tf2onnx casts strings to integers before `Equal`, which takes strings from opset 19."""
    inferred = onnx.shape_inference.infer_shapes(model).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*inferred.input, *inferred.value_info)}
    types |= {tensor.name: tensor.data_type for tensor in inferred.initializer}
    for node in model.graph.node:
        if node.op_type == "Cast" and types.get(node.input[0]) == onnx.TensorProto.STRING:
            node.op_type = "Identity"
            del node.attribute[:]
    next(opset for opset in model.opset_import if not opset.domain).version = 19


def oldest_runtime(model: Any) -> str:
    opset = next(opset.version for opset in model.opset_import if not opset.domain)
    return f"ONNX Runtime {_FIRST_RUNTIME[opset]}"


def count_ops(model: Any) -> Counter[str]:
    return Counter(node.op_type for node in all_nodes(model.graph))
