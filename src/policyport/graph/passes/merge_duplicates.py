"""Computes once what the graph computes twice. It must not merge draws or clocks."""

from collections.abc import Hashable

import numpy as np

from policyport.graph.ir import Node, Program, Tensor

_SMALL = 256


def merge_duplicates(program: Program) -> Program:
    first: dict[Hashable, Node] = {}

    def merge(node: Node) -> list[Tensor] | None:
        if node.bodies or node.is_stateful:
            return None
        attrs = tuple((name, _identity(value)) for name, value in sorted(node.attrs.items()))
        return first.setdefault((node.op, node.inputs, attrs), node).outputs

    return program.rewrite(merge)


def _identity(value: object) -> Hashable:
    if not isinstance(value, np.ndarray):
        return repr(value)
    return (value.dtype, value.shape, value.tobytes()) if value.size <= _SMALL else id(value)
