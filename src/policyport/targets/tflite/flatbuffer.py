"""A `.tflite` file as objects that can be edited, and back."""

from typing import Any

import flatbuffers
from ai_edge_litert import schema_py_generated as schema

_OPERATOR_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items()}


class _AlignedBuffer(schema.BufferT):
    """The schema asks for 16-byte alignment, which its generated Python code forgets."""

    def Pack(self, builder: flatbuffers.Builder) -> Any:
        if self.data is not None:
            builder.Prep(16, len(self.data))
        return super().Pack(builder)


def unpack(content: bytes) -> schema.ModelT:
    return schema.ModelT.InitFromPackedBuf(content)


def pack(model: schema.ModelT) -> bytes:
    for buffer in model.buffers:
        buffer.__class__ = _AlignedBuffer
    stored = sum(len(buffer.data) for buffer in model.buffers if buffer.data is not None)
    builder = flatbuffers.Builder(stored + 2**18)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(memoryview(builder.Bytes)[builder.Head() :])


def operator_name(model: schema.ModelT, operator: schema.OperatorT) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    return _OPERATOR_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]


def set_seeds(model: schema.ModelT, seed: int) -> None:
    """Of every random op. With 0, LiteRT seeds each from entropy."""
    for subgraph in model.subgraphs:
        for operator in subgraph.operators or ():
            if isinstance(options := operator.builtinOptions, schema.RandomOptionsT):
                options.seed = options.seed2 = seed
