"""From a lowered graph to the bytes of an `.onnx` file."""

import logging
from collections import Counter
from typing import Any

from policyport.export.refusal import cannot_lower
from policyport.extras import import_extra
from policyport.graph.emitting import to_graph_def
from policyport.graph.ir import Graph
from policyport.loading.quiet import quiet_tensorflow
from policyport.loading.scope import eager_on_cpu
from policyport.manifest import METADATA_KEY, Manifest
from policyport.runtime.onnx_engine import all_nodes

OPSET = 18


def to_onnx_model(graph: Graph, manifest: Manifest) -> Any:
    onnx, tf2onnx = import_extra("onnx", "onnx"), import_extra("tf2onnx", "onnx")
    # It logs a traceback for each op that it lacks, and carries on. The check below names them.
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    keys = {f"{name}:0": key for name, key in (*manifest.inputs.items(), *manifest.outputs.items())}
    try:
        with eager_on_cpu(), quiet_tensorflow():
            model, _ = tf2onnx.convert.from_graph_def(
                to_graph_def(graph),
                name="policy",
                input_names=[f"{name}:0" for name in graph.inputs],
                output_names=[f"{name}:0" for name in graph.outputs],
                tensors_to_rename=keys,
                opset=OPSET,
            )
    except Exception as error:  # tf2onnx raises whatever its handlers run into.
        raise cannot_lower("ONNX", (), graph, repr(error)) from error
    if missing := {n.op_type for n in all_nodes(model.graph) if not onnx.defs.has(n.op_type)}:
        raise cannot_lower("ONNX", missing, graph)
    for node in all_nodes(model.graph):
        if node.op_type.startswith(("Random", "Multinomial")):
            # tf2onnx copies TensorFlow's "no seed", 0, which ONNX takes for a seed like any other.
            for attribute in [
                attribute for attribute in node.attribute if attribute.name == "seed"
            ]:
                node.attribute.remove(attribute)
    _declare_tensors(onnx, model, graph, manifest)
    model.producer_name, model.producer_version = "policyport", ""
    model.metadata_props.add(key=METADATA_KEY, value=manifest.to_json())
    return model


def _declare_tensors(onnx: Any, model: Any, graph: Graph, manifest: Manifest) -> None:
    """With one name for the batch axis, and with the inputs that tf2onnx dropped as unused."""
    interface = manifest.interface
    for declared, keys, specs in (
        (model.graph.input, manifest.inputs, interface.inputs),
        (model.graph.output, manifest.outputs, interface.outputs),
    ):
        del declared[:]
        for name, key in keys.items():
            dtype = onnx.helper.np_dtype_to_tensor_dtype(specs[name].dtype)
            shape = [graph.batch_size or "batch", *specs[name].shape]
            declared.append(onnx.helper.make_tensor_value_info(key, dtype, shape))


def count_ops(model: Any) -> Counter[str]:
    return Counter(node.op_type for node in all_nodes(model.graph))
