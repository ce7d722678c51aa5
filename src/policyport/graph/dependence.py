"""What a tensor's values depend on, in a traced program or in the outline of a saved function."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from policyport.graph.ir import Analysis, Body, Node, Program, Tensor
from policyport.graph.ops import SHAPE_READERS

CALL = "Call"
"""In an outline, one result of a function. It reads only the inputs that its body reads."""


@dataclass(frozen=True)
class Dependence:
    """It errs on the side of more. The batch size does not count."""

    inputs: frozenset[Any] = frozenset()
    """By name, or within a body by the index of the argument."""
    written: frozenset[str] = frozenset()
    """The variables that the step also writes."""
    draws: frozenset[str] = frozenset()
    """The ops that draw at random."""
    ops: frozenset[str] = frozenset()


class Dependences(Analysis[Dependence]):
    def __init__(self, written: Collection[str] = ()) -> None:
        super().__init__(self._of_node)
        self._written = written
        self._bodies: dict[Body, Dependence] = {}

    def of_all(self, tensors: Iterable[Tensor]) -> Dependence:
        return _union(map(self, tensors))

    def _of_node(self, node: Node, inputs: list[Dependence]) -> Dependence:
        if node.op in ("Input", "Argument"):
            return Dependence(frozenset(node.attrs.values()))
        if node.op == "Weight":
            key = node.attrs["key"]
            return Dependence(written=frozenset([key] if key in self._written else ()))
        if node.op in SHAPE_READERS and all(tensor.shape is not None for tensor in node.inputs):
            return Dependence()
        for body in set(node.bodies.values()) - self._bodies.keys():
            self._bodies[body] = self.of_all(body.outputs)
        inner, own = _union(map(self._bodies.__getitem__, node.bodies.values())), {node.op}
        if node.op == CALL:
            inputs, own = [each for i, each in enumerate(inputs) if i in inner.inputs], set()
        draws = inner.draws | own if node.is_draw and not node.bodies else inner.draws
        return _union([Dependence(draws=draws, ops=inner.ops | own), *filter(None, inputs)])


def _union(parts: Iterable[Dependence]) -> Dependence:
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return Dependence(*(frozenset().union(*column) for column in columns))


def remembered_keys(program: Program) -> list[str]:
    """The written variables that some later step depends on. Others, such as counters, go."""
    dependences = Dependences(program.writes)
    found: set[str] = set()
    pending = [*program.outputs.values(), *program.checks.values()]
    while new := dependences.of_all(pending).written - found:
        pending = [program.writes[key] for key in new]
        found |= new
    return sorted(found)


def shares_draws(program: Program) -> bool:
    """Whether one draw may serve several rows of a batch."""
    draws = [node for node in program.nodes if node.is_draw]
    shapes = [None if n.op == "RandomShuffle" or n.bodies else n.output.shape for n in draws]
    if size := program.batch_size:
        return size > 1 and any(shape is None or size not in shape for shape in shapes)
    return any(shape is None or min(shape, default=0) >= 0 for shape in shapes)
