"""From a plan to the bytes of a `.tflite` file with built-in ops only."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from policyport import tf_private
from policyport.engine import Batch
from policyport.export.refusal import cannot_lower
from policyport.flatbuffer import operator_name, pack, set_seeds, unpack
from policyport.graph.emitting import Emitted
from policyport.graph.ir import Graph
from policyport.loading.quiet import quiet_tensorflow
from policyport.loading.scope import eager_on_cpu
from policyport.manifest import METADATA_KEY, Manifest

# The layers are where the size and the time are. Normalisers, masks, gates and samplers span
# ranges that eight bits cannot hold, and cost next to nothing, so they stay in float.
_INT8_OPS = {
    *("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "GATHER"),
    *("MAX_POOL_2D", "AVERAGE_POOL_2D", "RESHAPE", "QUANTIZE", "DEQUANTIZE"),
}
_FLOAT_OPS = [n for n in vars(schema.BuiltinOperator) if n.isupper() and n not in _INT8_OPS]


def to_tflite_model(
    graph: Graph, quantize: str | None = None, calibration: Iterable[Batch] = ()
) -> schema.ModelT:
    """`graph` must be lowered. The model's inputs and outputs are in its order."""
    emitted = Emitted(graph, graph.outputs.values())
    with tf.Graph().as_default():
        # The converter reads only the names, shapes and types of these.
        def stand_in(name: str, dtype: Any, shape: Any = None) -> tf.Tensor:
            return tf.compat.v1.placeholder(dtype, shape, name.removesuffix(":0"))

        inputs = [
            stand_in(emitted.inputs[name], spec.dtype, (graph.batch_size, *spec.shape))
            for name, spec in graph.inputs.items()
        ]
        outputs = [stand_in(emitted.add_output(t), t.dtype) for t in graph.outputs.values()]
    converter = tf.compat.v1.lite.TFLiteConverter(emitted.graph_def, inputs, outputs)
    converter.exclude_conversion_metadata = True
    if quantize:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        # With a scale for each channel, Micro before autumn 2024 gives wrong actions in silence.
        tf_private.quantize_dense_layers_per_tensor(converter)
    if quantize == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if quantize == "int8":
        converter.representative_dataset = lambda: _in_order(graph, calibration)
    try:
        with eager_on_cpu(), quiet_tensorflow():
            if quantize == "int8":
                return _layers_in_int8(unpack(tf_private.calibrate(converter)))
            return unpack(converter.convert())
    except Exception as error:  # The converter's own error class is private.
        ops = set(re.findall(r"'tf\.(\w+)' op is neither a custom op nor a flex op", str(error)))
        raise cannot_lower("TFLite", ops, graph, str(error)) from error


def _layers_in_int8(calibrated: schema.ModelT) -> schema.ModelT:
    # The quantiser would hand a float op's range, such as a mask's -3e38, back to the layer before.
    for graph in calibrated.subgraphs:
        layers = [op for op in graph.operators if operator_name(calibrated, op) in _INT8_OPS]
        quantized = {index for op in layers for index in (*op.inputs, *op.outputs)}
        for index, tensor in enumerate(graph.tensors):
            if index not in quantized:
                tensor.quantization = None
    return unpack(tf_private.quantize_calibrated(pack(calibrated), _FLOAT_OPS))


def _in_order(graph: Graph, batches: Iterable[Batch]) -> Iterator[list[np.ndarray]]:
    for batch in batches:
        yield [batch[name].astype(spec.dtype) for name, spec in graph.inputs.items()]


def to_tflite_file(model: schema.ModelT, manifest: Manifest) -> bytes:
    """Adds the signature and the manifest, and drops the seeds and the names of tensors."""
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
    return pack(model)


def oldest_runtime(model: schema.ModelT) -> str | None:
    """As the converter worked it out from the versions of the ops."""
    entries = (entry for entry in model.metadata if entry.name == b"min_runtime_version")
    version = next((bytes(model.buffers[e.buffer].data).rstrip(b"\0") for e in entries), b"")
    return f"TensorFlow Lite {version.decode()}" if version else None


def count_ops(model: schema.ModelT) -> Counter[str]:
    operators = (operator for graph in model.subgraphs for operator in graph.operators or ())
    return Counter(operator_name(model, operator) for operator in operators)
