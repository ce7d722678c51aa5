"""Moves a `Reshape` past the elementwise op that follows it, towards the next `Reshape`.

The two then cancel, and a layer's bias and activation sit next to its matrix product again, where
converters fuse them. It must not fire where another operand's shape matters to the result.
"""

from dataclasses import replace

from policyport.graph.ir import Node, Program, Tensor
from policyport.graph.ops import ELEMENTWISE, reshape


def sink_reshapes(program: Program) -> Program:
    return program.rewrite(_sink)


def _sink(node: Node) -> Tensor | None:
    shape = node.shapes.get(0)
    if shape is None or sum(size < 0 for size in shape) > 1 or 0 in shape:
        return None
    if node.op == "Reshape" and node.inputs[0].op == "Reshape":
        return reshape(node.inputs[0], shape)
    is_bias = node.op == "BiasAdd" and node.attrs["data_format"] == b"NHWC"
    moving = [t for t in node.inputs if t.op == "Reshape" and t.shape == shape]
    if not (is_bias or node.op in ELEMENTWISE) or not moving:
        return None
    before = moving[0].node.inputs[0].shape
    if before is None or (is_bias and len(before) < 2):
        return None
    keeps_last_axis = shape[-1:] == before[-1:]
    operands = []
    for tensor in node.inputs:
        if tensor in moving and tensor.node.inputs[0].shape == before:
            operands.append(tensor.node.inputs[0])
        elif tensor.shape == () or (keeps_last_axis and tensor.shape == shape[-1:]):
            operands.append(tensor)
        else:
            return None
    return reshape(replace(node, inputs=tuple(operands), shapes={0: before}).output, shape)
