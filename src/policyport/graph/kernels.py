"""What the passes need to ask TensorFlow. `tf/kernels.py` answers, and is handed in."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from policyport.graph.dtypes import INT32
from policyport.graph.ir import Node
from policyport.graph.ops import MOVING


class Kernels(Protocol):
    def compute(self, node: Node, arrays: Sequence[Any]) -> list[np.ndarray] | None:
        """The op's outputs, or None if it fails, as it may in a branch that is never taken."""

    def static_shapes(self, node: Node, shapes: Sequence[Any], values: Sequence[Any]) -> list[Any]:
        """By the op's registered shape function. None is an unknown size, rank or value."""


def move(
    kernels: Kernels, node: Node, arrays: Sequence[Any], values: Sequence[Any]
) -> list[np.ndarray] | None:
    """Where a `MOVING` op puts the entries of `arrays`, which may be any objects.

    None unless its other inputs are among the constant `values`.
    """
    inputs = list(values)
    entries: list[Any] = []
    for position in range(len(inputs))[MOVING[node.op]]:
        numbers = np.arange(len(entries), len(entries) + arrays[position].size, dtype=INT32)
        inputs[position] = numbers.reshape(arrays[position].shape)
        entries += arrays[position].flat
    if any(array is None for array in inputs):
        return None
    attrs = node.attrs | {"Tparams" if node.op == "GatherV2" else "T": INT32}
    moved = kernels.compute(replace(node, attrs=attrs, dtypes=(INT32,) * len(node.dtypes)), inputs)
    return moved and [np.array(entries, object)[each.ravel()].reshape(each.shape) for each in moved]
