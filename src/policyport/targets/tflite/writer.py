"""From a program to the bytes of a `.tflite` file with built-in ops only."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from policyport.graph.ir import Node, Program
from policyport.graph.passes.report_checks import report_checks
from policyport.graph.pipeline import lower
from policyport.private import tensorflow as tf_private
from policyport.schema import Batch
from policyport.schema.manifest import METADATA_KEY
from policyport.targets.artifact import Artifact, Job
from policyport.targets.tflite.flatbuffer import operator_name, pack, set_seeds, unpack
from policyport.targets.tflite.ops import SUPPORT
from policyport.tf import kernels
from policyport.tf.emitting import Emitted
from policyport.tf.quiet import quiet_tensorflow
from policyport.tf.scope import eager_on_cpu

# The layers are where the size and the time are. Normalisers, masks, gates and samplers span
# ranges that eight bits cannot hold, and cost next to nothing, so they stay in float.
_INT8_OPS = {
    *("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "GATHER"),
    *("MAX_POOL_2D", "AVERAGE_POOL_2D", "RESHAPE", "QUANTIZE", "DEQUANTIZE"),
}
_FLOAT_OPS = [n for n in vars(schema.BuiltinOperator) if n.isupper() and n not in _INT8_OPS]


def write(program: Program, job: Job) -> Artifact:
    program = lower(program, kernels, SUPPORT.lowerings)
    SUPPORT.require(program)
    return finish(to_model(report_checks(program), job), program, job)


def to_model(program: Program, job: Job) -> schema.ModelT:
    """`program` must be lowered. The model's inputs and outputs are in its order."""
    emitted, quantize = Emitted(program), job.quantize
    with tf.Graph().as_default():
        # The converter reads only the names, shapes and types of these.
        def stand_in(name: str, dtype: Any, shape: Any = None) -> tf.Tensor:
            return tf.compat.v1.placeholder(dtype, shape, name.removesuffix(":0"))

        inputs = [
            stand_in(emitted.inputs[name], spec.dtype, (program.batch_size, *spec.shape))
            for name, spec in program.inputs.items()
        ]
        outputs = [stand_in(emitted.add_output(t), t.dtype) for t in program.outputs.values()]
    converter = tf.compat.v1.lite.TFLiteConverter(emitted.graph_def, inputs, outputs)
    converter.exclude_conversion_metadata = True
    if quantize:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        # With a scale for each channel, Micro before autumn 2024 gives wrong actions in silence.
        tf_private.quantize_dense_layers_per_tensor(converter)
    if quantize == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if quantize == "int8":
        converter.representative_dataset = lambda: _in_order(program, job.calibration)
    try:
        with eager_on_cpu(), quiet_tensorflow():
            if quantize == "int8":
                return _layers_in_int8(unpack(tf_private.calibrate(converter)))
            return unpack(converter.convert())
    except Exception as error:  # The converter's own error class is private.
        ops = set(re.findall(r"'tf\.(\w+)' op is neither a custom op nor a flex op", str(error)))
        raise SUPPORT.refusal(ops, program, str(error)) from error


def _layers_in_int8(calibrated: schema.ModelT) -> schema.ModelT:
    # The quantiser would hand a float op's range, such as a mask's -3e38, back to the layer before.
    for graph in calibrated.subgraphs:
        layers = [op for op in graph.operators if operator_name(calibrated, op) in _INT8_OPS]
        quantized = {index for op in layers for index in (*op.inputs, *op.outputs)}
        for index, tensor in enumerate(graph.tensors):
            if index not in quantized:
                tensor.quantization = None
    return unpack(tf_private.quantize_calibrated(pack(calibrated), _FLOAT_OPS))


def _in_order(program: Program, batches: Iterable[Batch]) -> Iterator[list[np.ndarray]]:
    for batch in batches:
        yield [batch[name].astype(spec.dtype) for name, spec in program.inputs.items()]


def finish(model: schema.ModelT, lowered: Program, job: Job) -> Artifact:
    """Adds the signature and the manifest, and drops the seeds and the names of tensors."""
    manifest = replace(job.manifest, checks=tuple(lowered.checks))
    if lowered.draws and any(map(_may_vary, lowered.nodes)):
        manifest = replace(manifest, options={**manifest.options, "varying_shapes": True})
    set_seeds(model, 0)
    for subgraph in model.subgraphs:
        for tensor in subgraph.tensors:
            tensor.name = None
    main = model.subgraphs[0]

    def label(keys: Iterable[str], indices: Iterable[int]) -> list[schema.TensorMapT]:
        maps = [
            schema.TensorMapT(key, int(index)) for key, index in zip(keys, indices, strict=True)
        ]
        for entry in maps:
            main.tensors[entry.tensorIndex].name = entry.name
        return maps

    outputs = label(manifest.output_keys.values(), main.outputs)
    inputs = label(manifest.inputs.values(), main.inputs)
    model.signatureDefs = [schema.SignatureDefT(inputs, outputs, manifest.signature, 0)]
    model.buffers.append(schema.BufferT(np.frombuffer(manifest.to_json().encode(), np.uint8)))
    entry = schema.MetadataT(METADATA_KEY, len(model.buffers) - 1)
    model.metadata = [*(model.metadata or ()), entry]
    operators = (operator for graph in model.subgraphs for operator in graph.operators or ())
    ops = Counter(operator_name(model, operator) for operator in operators)
    return Artifact(pack(model), ops, _oldest_runtime(model))


def _may_vary(node: Node) -> bool:
    return len(node.shapes) < len(node.dtypes) or (node.is_draw and bool(node.bodies))


def _oldest_runtime(model: schema.ModelT) -> str | None:
    """As the converter worked it out from the versions of the ops."""
    entries = (entry for entry in model.metadata if entry.name == b"min_runtime_version")
    version = next((bytes(model.buffers[e.buffer].data).rstrip(b"\0") for e in entries), b"")
    return f"TensorFlow Lite {version.decode()}" if version else None
