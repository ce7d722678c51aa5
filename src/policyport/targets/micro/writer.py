"""What TFLite Micro needs on top of a `.tflite`: narrower types, its own ops, and a trial run."""

import re
from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from policyport.extras import import_extra
from policyport.graph.dtypes import FLOAT16, FLOAT32, FLOAT64, INT32, INT64
from policyport.graph.ir import Program
from policyport.graph.passes.lower_ops import lower_ops
from policyport.graph.passes.narrow_types import narrow_types
from policyport.graph.passes.report_checks import report_checks
from policyport.graph.pipeline import lower, streamline
from policyport.targets.artifact import Artifact, Job
from policyport.targets.micro.arena import RUNTIME, measure_arena
from policyport.targets.micro.c_source import c_header, c_source
from policyport.targets.micro.engine import MicroEngine
from policyport.targets.micro.ops import SUPPORT
from policyport.targets.tflite import writer as tflite
from policyport.targets.tflite.flatbuffer import operator_name
from policyport.tf import kernels

_NARROWER: dict[np.dtype, np.dtype] = {INT64: INT32, FLOAT64: FLOAT32, FLOAT16: FLOAT32}
_BYTES_TO_FLOATS = (schema.TensorType.UINT8, schema.TensorType.FLOAT32)


def write(program: Program, job: Job) -> Artifact:
    import_extra(RUNTIME, "micro")
    program = lower(program, kernels, tflite.SUPPORT.lowerings)
    SUPPORT.require(program)
    narrow = narrow_types(report_checks(program), _NARROWER, at_edges=True)
    model = tflite.to_model(streamline(lower_ops(narrow, SUPPORT.lowerings), kernels), job)
    _substitute_ops(model)
    artifact = tflite.finish(model, program, job)
    content, arena = artifact.content, measure_arena(artifact.content)
    if arena.size is None:
        ops = re.findall(r"(?:opcode '|Node |op code )([A-Z][A-Z_0-9]+)", arena.log)
        raise SUPPORT.refusal(set(ops), program, arena.log)
    manifest = replace(job.manifest, checks=tuple(program.checks))
    header = c_header(job.name, manifest, arena.size, artifact.ops)
    texts = {".c": c_source(job.name, content), ".h": header}
    device = MicroEngine(content, manifest, arena.size)
    return replace(artifact, side_files=texts, device=device, arena_size=arena.size)


def _substitute_ops(model: schema.ModelT) -> None:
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
