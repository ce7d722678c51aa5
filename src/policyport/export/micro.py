"""What TFLite Micro needs on top of a `.tflite`: narrower types, its own ops, and a trial run."""

import re

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from policyport.engine import Arrays
from policyport.export.micro_arena import RUNTIME, measure_arena
from policyport.export.refusal import cannot_lower
from policyport.extras import import_extra
from policyport.flatbuffer import operator_name
from policyport.graph.ir import Graph
from policyport.graph.passes.lower_for_runtimes import FOR_MICRO
from policyport.graph.passes.lower_ops import lower_ops
from policyport.graph.passes.narrow_types import narrow_types
from policyport.graph.streamlining import streamline
from policyport.manifest import Manifest
from policyport.runtime.file_engine import FileEngine, Runner

_NARROWER = {tf.int64: tf.int32, tf.float64: tf.float32, tf.float16: tf.float32}
_BYTES_TO_FLOATS = (schema.TensorType.UINT8, schema.TensorType.FLOAT32)


def lower_for_micro(graph: Graph) -> Graph:
    if draws := {node.op for node in graph.nodes if node.is_draw}:
        raise cannot_lower("TFLite Micro", draws, graph)
    if any(tf.string in node.dtypes for node in graph.nodes):
        raise cannot_lower("TFLite Micro", ["string tensors"], graph)
    return streamline(lower_ops(narrow_types(graph, _NARROWER, at_edges=True), FOR_MICRO))


def substitute_ops(model: schema.ModelT) -> None:
    """Replaces ops that the converter chose and Micro lacks by their equals."""

    def become(operator: schema.OperatorT, code: int) -> None:
        codes = [max(each.builtinCode, each.deprecatedBuiltinCode) for each in model.operatorCodes]
        if code not in codes:
            model.operatorCodes.append(schema.OperatorCodeT(code, builtinCode=code))
        operator.opcodeIndex = [*codes, code].index(code)
        operator.builtinOptions, operator.builtinOptionsType = None, 0

    for graph in model.subgraphs:
        for operator in graph.operators:
            name = operator_name(model, operator)
            source, result = graph.tensors[operator.inputs[0]], graph.tensors[operator.outputs[0]]
            if name == "SELECT" and np.array_equal(source.shape, result.shape):
                become(operator, schema.BuiltinOperator.SELECT_V2)
            elif name == "CAST" and (source.type, result.type) == _BYTES_TO_FLOATS:
                source.quantization = schema.QuantizationParametersT(scale=[1.0], zeroPoint=[0])
                become(operator, schema.BuiltinOperator.DEQUANTIZE)
    # Micro looks up every operator code, used or not.
    used = sorted({op.opcodeIndex for graph in model.subgraphs for op in graph.operators})
    for operator in (op for graph in model.subgraphs for op in graph.operators):
        operator.opcodeIndex = used.index(operator.opcodeIndex)
    model.operatorCodes = [model.operatorCodes[index] for index in used]


class MicroEngine(FileEngine):
    """The real TFLite Micro interpreter, in the arena that the header will ask for."""

    def __init__(self, content: bytes, manifest: Manifest, graph: Graph) -> None:
        super().__init__(manifest, seed=None)
        self._runtime = import_extra(RUNTIME, "micro")
        self._content = content
        arena = measure_arena(content)
        if arena.size is None:
            ops = re.findall(r"(?:opcode '|Node |op code )([A-Z][A-Z_0-9]+)", arena.log)
            raise cannot_lower("TFLite Micro", set(ops), graph, arena.log)
        self.arena_size = arena.size

    def _start(self, rows: int) -> Runner:
        interpreter = self._runtime.Interpreter.from_bytes(
            self._content, arena_size=self.arena_size
        )
        inputs, outputs = range(len(self.inputs)), range(len(self._output_keys))

        def run(arrays: Arrays) -> Arrays:
            for index, array in enumerate(arrays):
                interpreter.set_input(np.ascontiguousarray(array), index)
            interpreter.invoke()
            return [interpreter.get_output(index).copy() for index in outputs]

        details = [
            *map(interpreter.get_input_details, inputs),
            *map(interpreter.get_output_details, outputs),
        ]
        return self._casting(self._checking(run), [np.dtype(tensor["dtype"]) for tensor in details])
