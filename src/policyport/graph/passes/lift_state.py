"""Turns each variable that a step remembers into state, since an export has no variables.

TF-Agents draws exploration noise once for a whole batch and keeps it in a variable. An export's
rows may be unrelated clients, so each gets noise and state of its own. That must not happen where
rows have a say in each other, or where a use of the draw or the variable cannot be followed.
"""

from dataclasses import replace

import numpy as np

from policyport.errors import UnsupportedError
from policyport.graph.dependence import Dependences, remembered_keys, shares_draws
from policyport.graph.ir import Analysis, Node, Program, Shape, Tensor
from policyport.graph.ops import ELEMENTWISE, op, reshape, shape_vector
from policyport.graph.rows import keeps_rows_apart
from policyport.graph.shapes.rules import SHAPED_DRAWS
from policyport.schema import ArraySpec


def lift_state(program: Program) -> Program:
    """The shapes must be noted. New state is numbered after the policy's own."""
    if program.batch_size == 1:
        return lift_shared_state(program)
    lifted, names = _with_state_inputs(program)
    if not names and not shares_draws(program):
        return _with_state_outputs(program, {})
    widening = _Widening(lifted, names)
    lifted = lifted.rewrite(widening.rule)
    updates = {name: widening.wide(lifted.writes[key]) for key, name in names.items()}
    followed = {name: update for name, update in updates.items() if update}
    lifted = _with_state_outputs(lifted, followed)
    still_read = {node.attrs["key"] for node in lifted.nodes if node.op == "Weight"}
    is_whole = len(followed) == len(names) and still_read.isdisjoint(names)
    if is_whole and not shares_draws(lifted) and keeps_rows_apart(lifted):
        return lifted
    if names:
        raise UnsupportedError(
            f"The step writes the variable {next(iter(names))!r}, in a way that cannot be kept "
            "apart for each row of a batch.\nExport it with --batch-size 1."
        )
    return _with_state_outputs(program, {})


def lift_shared_state(program: Program) -> Program:
    """Reads the first row's state and returns one state for all rows, as a variable behaves."""
    lifted, names = _with_state_inputs(program)

    def read_state(node: Node) -> Tensor | None:
        if node.op == "Weight" and node.attrs["key"] in names:
            return op("GatherV2", lifted.input(names[node.attrs["key"]]), 0, 0)
        return None

    lifted = lifted.rewrite(read_state)
    updates = {
        name: op("BroadcastTo", lifted.writes[key], op("Shape", lifted.input(name)))
        for key, name in names.items()
    }
    return _with_state_outputs(lifted, updates)


def state_names(program: Program) -> dict[str, str]:
    """The input that each remembered variable becomes, by checkpoint key."""
    own = len(program.interface.states)
    return {key: f"state_{index}" for index, key in enumerate(remembered_keys(program), own)}


def _with_state_inputs(program: Program) -> tuple[Program, dict[str, str]]:
    names = state_names(program)
    weights = {node.attrs["key"]: node.output for node in program.nodes if node.op == "Weight"}
    added = {}
    for key, name in names.items():
        if (shape := weights[key].shape) is None:
            raise UnsupportedError(
                f"This policy cannot be exported: the step may change the shape of the variable "
                f"{key!r}, and state has one shape.\nIt still runs through load_policy."
            )
        added[name] = ArraySpec(shape, np.dtype(weights[key].dtype))
    if not names:
        return program, names
    interface = replace(program.interface, state=(program.interface.state, tuple(added.values())))
    # Only an export has its weights, and so an initial state.
    values = [program.weights[key][None] for key in names if key in program.weights]
    state = (*program.initial_state, *values)
    return replace(
        program, interface=interface, inputs=interface.inputs, initial_state=state
    ), names


def _with_state_outputs(program: Program, updates: dict[str, Tensor]) -> Program:
    found = {**program.outputs, **{f"next_{name}": tensor for name, tensor in updates.items()}}
    outputs = {name: found[name] for name in program.interface.outputs if name in found}
    return replace(program, outputs=outputs, writes={})


class _Widening:
    """Rebuilds, with a batch axis, what changes each step and yet is the same for every row."""

    def __init__(self, program: Program, state_names: dict[str, str]) -> None:
        self._program, self._state_names = program, state_names
        self._depends = Dependences(state_names)
        self.wide: Analysis[Tensor | None] = Analysis(self._widen)
        """A tensor for each row, with the batch axis in front, or None if it cannot be followed."""

    def rule(self, node: Node) -> Tensor | None:
        """Fires where such a tensor is broadcast against one that has the batch axis."""
        shape = node.shapes.get(0)
        if not shape or shape[0] != self._program.batch_axis:
            return None
        if node.op in ("BroadcastTo", "Fill"):
            source, sizes = node.inputs if node.op == "BroadcastTo" else node.inputs[::-1]
            wide = self._for_each_row(source, shape)
            return None if wide == source else op("BroadcastTo", wide, sizes)
        shapes = (tensor.shape or () for tensor in node.inputs)
        if node.op in ELEMENTWISE and any(
            len(s) == len(shape) and s[0] == shape[0] for s in shapes
        ):
            operands = tuple(self._for_each_row(tensor, shape) for tensor in node.inputs)
            return replace(node, inputs=operands).output
        return None

    def _for_each_row(self, tensor: Tensor, result: Shape) -> Tensor:
        shape = tensor.shape
        lacks_rows = shape is not None and (len(shape) < len(result) or shape[0] == 1)
        wide = self.wide(tensor) if lacks_rows else None
        return self._lined_up(wide, len(result)) if wide else tensor

    def _widen(self, node: Node, inputs: list[Tensor | None]) -> Tensor | None:
        own = node.shapes.get(0)
        if own is None or min(own, default=0) < 0 or not self._changes(node.output):
            return None
        shape = (self._program.batch_axis, *own)
        if node.op == "Weight":
            return self._program.input(self._state_names[node.attrs["key"]])
        if node.op in SHAPED_DRAWS and not any(map(self._changes, node.inputs)):
            sizes = shape_vector(self._program, shape)
            attrs = node.attrs | {"T": sizes.dtype}
            return replace(
                node, inputs=(sizes, *node.inputs[1:]), attrs=attrs, shapes={0: shape}
            ).output
        if node.op == "Reshape":
            return inputs[0] and reshape(inputs[0], shape)
        if node.op not in ELEMENTWISE:
            return None
        operands = []
        for tensor, wide in zip(node.inputs, inputs, strict=True):
            if not wide and (self._changes(tensor) or self._depends(tensor).inputs):
                return None
            operands.append(self._lined_up(wide, len(shape)) if wide else tensor)
        return replace(node, inputs=tuple(operands), shapes={0: shape}).output

    def _lined_up(self, wide: Tensor, rank: int) -> Tensor:
        sizes = (1,) * rank + (wide.shape or ())[1:]
        return reshape(wide, (self._program.batch_axis, *sizes[len(sizes) - rank + 1 :]))

    def _changes(self, tensor: Tensor) -> bool:
        return bool(self._depends(tensor).draws or self._depends(tensor).written)
