"""Replaces a stateless op by a plain draw, where its seed is fresh in each step and its alone.

It must not fire on any other seed. A constant or observed one makes a fixed function, one from a
variable may be held, one with few values repeats its noise, and a shared one ties two ops together.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from policyport.graph.definitions import definitions
from policyport.graph.ir import Node, Program, Tensor, walk
from policyport.graph.kernels import Kernels, move
from policyport.graph.ops import MOVING, input_names, op

_STATEFUL_TWINS = {
    "StatelessRandomNormal": "RandomStandardNormal",
    "StatelessRandomUniform": "RandomUniform",
    "StatelessRandomUniformInt": "RandomUniformInt",
    "StatelessTruncatedNormal": "TruncatedNormal",
    "StatelessMultinomial": "Multinomial",
}
_SEED_INPUTS = ("seed", "key", "counter", "alg")
_FEWEST_BITS = 24
_MOST_ENTRIES = 64


@dataclass(frozen=True, eq=False)
class _Number:
    """One random integer."""

    maker: Node
    bits: float


def unchain_seeds(program: Program, kernels: Kernels) -> Program:
    return program.rewrite(
        _as_plain_draw, in_bodies=True, only=freshly_seeded(program.results, kernels)
    )


def seed_inputs(node: Node) -> list[Tensor]:
    """Empty unless it is a stateless random op."""
    if not node.op.startswith("Stateless") or node.op not in definitions():
        return []
    inputs = zip(input_names(node), node.inputs, strict=True)
    return [tensor for name, tensor in inputs if name in _SEED_INPUTS]


def freshly_seeded(results: Sequence[Tensor], kernels: Kernels) -> set[Node]:
    """The stateless ops whose seed holds enough random bits that nothing else reads."""
    nodes = list(walk(results))
    fresh = {
        n
        for node in nodes
        for b in node.bodies.values()
        for n in freshly_seeded(b.outputs, kernels)
    }
    if not any(map(seed_inputs, nodes)):
        return fresh
    carried: dict[Tensor, np.ndarray] = {}  # For each entry, the set of numbers that it holds.

    def numbers_in(tensors: Sequence[Tensor]) -> set[_Number]:
        return {n for t in tensors if t in carried for entry in carried[t].flat for n in entry}

    readers: Counter[_Number] = Counter()
    for node in nodes:
        if passed_on := _passed_on(node, carried, kernels):
            carried.update(zip(node.outputs, passed_on, strict=True))
            continue
        readers.update(numbers_in(node.inputs))
        if bits := _bits_drawn(node):
            carried[node.output] = _entries(node.output, lambda n=node, b=bits: {_Number(n, b)})
    readers.update(numbers_in(results))
    for node in nodes:
        own = (n for n in numbers_in(seed_inputs(node)) if readers[n] == 1)
        if sum(n.bits for n in own if n.maker.is_draw or n.maker in fresh) >= _FEWEST_BITS:
            fresh.add(node)
    return fresh


def _is_small(tensor: Tensor) -> bool:
    shape = tensor.shape
    return shape is not None and min(shape, default=0) >= 0 and math.prod(shape) <= _MOST_ENTRIES


def _entries(tensor: Tensor, make: Any) -> np.ndarray:
    shape = tensor.shape or ()
    return np.array([make() for _ in range(math.prod(shape))], object).reshape(shape)


def _bits_drawn(node: Node) -> float:
    if not node.dtypes or not _is_small(node.output):
        return 0
    if node.op.startswith("StatelessRandomUniformFullInt"):
        return 32
    if node.op.startswith(("RandomUniformInt", "StatelessRandomUniformInt")):
        low, high = (bound.value for bound in node.inputs[-2:])
        if low is not None and high is not None and high > low:
            return min(math.log2(int(high) - int(low)), 32)
    return 0


def _passed_on(
    node: Node, carried: dict[Tensor, np.ndarray], kernels: Kernels
) -> list[np.ndarray] | None:
    """For an op that loses nothing of the numbers in its inputs."""
    held = [tensor for tensor in node.inputs if tensor in carried]
    if not held or not all(map(_is_small, (*node.inputs, *node.outputs))):
        return None
    if node.op.startswith("StatelessRandomGetKeyCounter"):
        numbers = set().union(*carried[held[0]].flat)
        return [_entries(output, lambda: numbers) for output in node.outputs]
    if node.op in MOVING:
        arrays = [carried.get(tensor, _entries(tensor, set)) for tensor in node.inputs]
        return move(kernels, node, arrays, [tensor.value for tensor in node.inputs])
    is_reversible = node.op in ("Add", "AddV2", "Bitcast", "BitwiseXor", "Cast")
    is_wide = node.dtypes[0].kind in "iu" and node.dtypes[0].itemsize >= 4
    others = [tensor for tensor in node.inputs if tensor.value is None]
    if is_reversible and is_wide and len(others) == 1 and held[0].shape == node.output.shape:
        return [carried[held[0]]]
    return None


def _as_plain_draw(node: Node) -> Tensor | None:
    twin = _STATEFUL_TWINS.get(node.op.removesuffix("V2"))
    if twin is None:
        return None
    result_type = "output_dtype" if twin == "Multinomial" else "dtype"
    attrs = {} if twin == "RandomUniformInt" else {result_type: node.dtypes[0]}
    inputs = zip(input_names(node), node.inputs, strict=True)
    return op(twin, *(tensor for name, tensor in inputs if name not in _SEED_INPUTS), **attrs)
