"""From a plan to the bytes of a `.tflite` file with built-in ops only."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from policyport.export.reference import Batch
from policyport.export.refusal import cannot_lower
from policyport.flatbuffer import operator_name, pack, unpack
from policyport.graph.emitting import to_graph_def
from policyport.graph.ir import Graph
from policyport.loading.quiet import quiet_tensorflow
from policyport.loading.scope import eager_on_cpu
from policyport.manifest import METADATA_KEY, Manifest


def to_tflite_model(
    graph: Graph, quantize: str | None = None, calibration: Iterable[Batch] = ()
) -> schema.ModelT:
    """`graph` must be lowered. The model's inputs and outputs are in its order."""
    with tf.Graph().as_default():
        # The converter reads only the names, shapes and types of these.
        inputs = [
            tf.compat.v1.placeholder(spec.dtype, (graph.batch_size, *spec.shape), name)
            for name, spec in graph.inputs.items()
        ]
        outputs = [tf.compat.v1.placeholder(t.dtype, name=n) for n, t in graph.outputs.items()]
    converter = tf.compat.v1.lite.TFLiteConverter(to_graph_def(graph), inputs, outputs)
    converter.exclude_conversion_metadata = True
    if quantize:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if quantize == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if quantize == "int8":
        converter.representative_dataset = lambda: _in_order(graph, calibration)
    try:
        with eager_on_cpu(), quiet_tensorflow():
            return unpack(converter.convert())
    except Exception as error:  # The converter's own error class is private.
        ops = set(re.findall(r"'tf\.(\w+)' op is neither a custom op nor a flex op", str(error)))
        raise cannot_lower("TFLite", ops, graph, str(error)) from error


def _in_order(graph: Graph, batches: Iterable[Batch]) -> Iterator[list[np.ndarray]]:
    for batch in batches:
        yield [batch[name].astype(spec.dtype) for name, spec in graph.inputs.items()]


def to_tflite_file(model: schema.ModelT, manifest: Manifest) -> bytes:
    """Adds the signature and the manifest, and drops the names that nobody needs."""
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

    outputs = label(manifest.outputs.values(), main.outputs)
    inputs = label(manifest.inputs.values(), main.inputs)
    model.signatureDefs = [schema.SignatureDefT(inputs, outputs, manifest.signature, 0)]
    model.buffers.append(schema.BufferT(np.frombuffer(manifest.to_json().encode(), np.uint8)))
    entry = schema.MetadataT(METADATA_KEY, len(model.buffers) - 1)
    model.metadata = [*(model.metadata or ()), entry]
    return pack(model)


def count_ops(model: schema.ModelT) -> Counter[str]:
    operators = (operator for graph in model.subgraphs for operator in graph.operators or ())
    return Counter(operator_name(model, operator) for operator in operators)
