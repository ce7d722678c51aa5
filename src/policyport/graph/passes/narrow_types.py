"""Computes in types that a small runtime has, such as float32 for float64."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from policyport.graph.ir import Node, Program, Tensor
from policyport.graph.ops import cast, const


def narrow_types(
    program: Program, types: Mapping[np.dtype, np.dtype], *, at_edges: bool = False
) -> Program:
    """Inputs and outputs keep their types, through casts, unless `at_edges`."""

    def narrow(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(narrow, value))
        return types.get(value, value) if isinstance(value, np.dtype) else value

    inputs = {
        name: replace(spec, dtype=narrow(spec.dtype)) for name, spec in program.inputs.items()
    }
    edges = replace(program, inputs=inputs) if at_edges else program

    def rule(node: Node) -> Tensor | None:
        if node.op == "Input":
            return cast(edges.input(node.attrs["name"]), narrow(node.dtypes[0]))
        if node.op == "Const":
            return _narrow_constant(node.attrs["value"], narrow(node.dtypes[0]))
        node.dtypes = narrow(node.dtypes)
        node.attrs = {name: narrow(value) for name, value in node.attrs.items()}
        node.bodies = {
            n: replace(body, dtypes=narrow(body.dtypes)) for n, body in node.bodies.items()
        }
        return None

    narrowed = edges.rewrite(rule, in_bodies=True)
    if at_edges:
        return narrowed
    outputs = {name: cast(t, program.outputs[name].dtype) for name, t in narrowed.outputs.items()}
    return replace(narrowed, outputs=outputs)


def _narrow_constant(value: np.ndarray, dtype: np.dtype) -> Tensor:
    if value.dtype == dtype:
        return const(value)
    # The old type's extremes, which stand for "no limit" or "illegal", become the new type's.
    wide = value.astype(np.float64 if dtype.kind == "f" else np.int64)
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    clipped = np.where(np.isfinite(wide), np.clip(wide, limits.min, limits.max), wide)
    return const(clipped.astype(dtype))
