"""From a program to the bytes of an `.onnx` file."""

import logging
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

from policyport.errors import PolicyError
from policyport.extras import import_extra
from policyport.graph.dtypes import FLOAT64
from policyport.graph.ir import Node, Program, walk_with_bodies
from policyport.graph.passes.report_checks import report_checks
from policyport.graph.pipeline import lower
from policyport.schema import Manifest
from policyport.schema.manifest import METADATA_KEY
from policyport.targets.artifact import Artifact, Job
from policyport.targets.onnx.engine import OnnxEngine, all_nodes
from policyport.targets.onnx.ops import SUPPORT, separate_streams
from policyport.tf import kernels
from policyport.tf.emitting import Emitted
from policyport.tf.quiet import quiet_tensorflow
from policyport.tf.scope import eager_on_cpu

OPSET = 18
_FLOATS = (1, 11)  # FLOAT and DOUBLE in onnx.TensorProto
_FIRST_RUNTIME = {18: "1.14", 19: "1.15"}
"""By opset, from the table in ONNX Runtime's documentation on compatibility."""


def write(program: Program, job: Job) -> Artifact:
    if any(FLOAT64 in node.dtypes for node in walk_with_bodies(program.results)):
        with suppress(PolicyError):  # ONNX Runtime has some of its ops in float32 only.
            artifact = _write(lower(program, kernels, SUPPORT.lowerings, keeps_float64=True), job)
            OnnxEngine(artifact.content, job.name)
            return artifact
    return _write(lower(program, kernels, SUPPORT.lowerings), job)


def _write(program: Program, job: Job) -> Artifact:
    SUPPORT.require(program)
    manifest = replace(_with_distinct_keys(job.manifest), checks=tuple(program.checks))
    model = _to_model(report_checks(separate_streams(program)), manifest)
    ops = Counter(node.op_type for node in all_nodes(model.graph))
    opset = next(opset.version for opset in model.opset_import if not opset.domain)
    return Artifact(model.SerializeToString(), ops, f"ONNX Runtime {_FIRST_RUNTIME[opset]}")


def _with_distinct_keys(manifest: Manifest) -> Manifest:
    """TF-Agents may give a state the same key in and out, but ONNX has one namespace for both."""
    taken = set(manifest.inputs.values())
    outputs = {
        name: f"next_{key}" if key in taken else key for name, key in manifest.outputs.items()
    }
    return replace(manifest, outputs=outputs)


def _to_model(program: Program, manifest: Manifest) -> Any:
    onnx, tf2onnx = import_extra("onnx", "onnx"), import_extra("tf2onnx", "onnx")
    # It logs a traceback for each op that it lacks, and carries on. The check below names them.
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    emitted = Emitted(program, _bypasses_converter)
    held_back = {emitted.name(node.output): node.attrs["value"] for node in emitted.fed}
    # tf2onnx insists on an input, which a random policy at a fixed batch size never reads.
    used = program.used_inputs or [next(iter(program.inputs))]
    inputs = {emitted.inputs[name]: manifest.inputs[name] for name in used}
    outputs = {
        emitted.add_output(program.outputs[n]): key for n, key in manifest.output_keys.items()
    }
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
        raise SUPPORT.refusal((), program, repr(error)) from error
    if missing := {n.op_type for n in all_nodes(model.graph) if not onnx.defs.has(n.op_type)}:
        raise SUPPORT.refusal(missing, program)
    for node in all_nodes(model.graph):
        _fix_attributes(node)
    for name, value in held_back.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    _declare_tensors(onnx, model, program, manifest)
    if any(spec.dtype == object for spec in program.inputs.values()):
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


def _fix_attributes(node: Any) -> None:
    for attribute in list(node.attribute):
        if attribute.name == "seed":
            node.attribute.remove(attribute)
        elif node.op_type == "Loop":
            # ONNX Runtime must be told that a loop's counter and condition are scalars.
            for scalar in attribute.g.input[:2]:
                scalar.type.tensor_type.shape.SetInParent()


def _declare_tensors(onnx: Any, model: Any, program: Program, manifest: Manifest) -> None:
    """With one name for the batch axis, and with the inputs that nothing uses."""
    graph, specs = model.graph, manifest.specs
    for declared, keys in ((graph.input, manifest.inputs), (graph.output, manifest.output_keys)):
        del declared[:]
        for name, key in keys.items():
            dtype = onnx.helper.np_dtype_to_tensor_dtype(specs[name].dtype)
            shape = [program.batch_size or "batch", *specs[name].shape]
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
