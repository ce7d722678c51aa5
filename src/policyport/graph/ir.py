"""A step as plain data: TensorFlow's ops as pure dataflow, from named inputs to named outputs.

There are no control edges, so whatever no output, write or check depends on (logging) is gone.
Besides TensorFlow's ops there are `Input` (by name), `Weight` (a variable's value before the step,
or a table's keys or values), `Argument` (of a loop's or branch's body) and `Lookup` (in a table).
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from policyport.errors import UnsupportedError
from policyport.schema import ArraySpec, Interface

T = TypeVar("T")

_GENERATOR_OPS = (
    "RngRead",
    *(f"Stateful{n}" for n in ("Random", "Standard", "Truncated", "Uniform")),
)

BATCH = -1
Shape: TypeAlias = tuple[int, ...]
"""A negative size is a multiple of a free batch size: `(BATCH, 6)`, `(3 * BATCH, 6)`."""


class UntraceableError(UnsupportedError):
    """The function does something that pure dataflow cannot express. It completes "because"."""


@dataclass(eq=False, slots=True)
class Node:
    op: str
    inputs: tuple["Tensor", ...]
    attrs: dict[str, Any]
    dtypes: tuple[np.dtype, ...]
    origin: str = ""
    """The op's name in the saved function, for messages."""
    bodies: dict[str, "Body"] = field(default_factory=dict)
    shapes: dict[int, Shape] = field(default_factory=dict)
    """Of those outputs whose shape is known."""
    is_stateful: bool = False
    """It, or a body, may answer differently for the same inputs, as a draw or a clock does."""

    @property
    def outputs(self) -> list["Tensor"]:
        return [Tensor(self, index) for index in range(len(self.dtypes))]

    @property
    def output(self) -> "Tensor":
        return Tensor(self, 0)

    @property
    def is_draw(self) -> bool:
        """Whether it draws fresh random numbers each time, itself or in a body."""
        return (
            "seed2" in self.attrs
            or self.op.startswith(_GENERATOR_OPS)
            or any(body.draws for body in self.bodies.values())
        )


@dataclass(frozen=True, slots=True)
class Tensor:
    node: Node
    index: int = 0

    @property
    def op(self) -> str:
        return self.node.op

    @property
    def dtype(self) -> np.dtype:
        return self.node.dtypes[self.index]

    @property
    def shape(self) -> Shape | None:
        return self.node.shapes.get(self.index)

    @property
    def value(self) -> np.ndarray | None:
        return self.node.attrs["value"] if self.op == "Const" else None


@dataclass(frozen=True, eq=False)
class Body:
    """A branch of an `If`, or the condition or body of a `While`."""

    dtypes: tuple[np.dtype, ...]
    outputs: tuple[Tensor, ...]

    @cached_property
    def draws(self) -> bool:
        return any(node.is_draw for node in walk(self.outputs))

    def inline(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        def bind(node: Node) -> Tensor | None:
            return arguments[node.attrs["index"]] if node.op == "Argument" else None

        return rewrite_tensors(self.outputs, bind)


Rule: TypeAlias = Callable[[Node], Tensor | Sequence[Tensor] | None]
"""Gets a node whose inputs are already rewritten. Returns what replaces it, or None to keep it."""


@dataclass(frozen=True)
class Program:
    """What every pass takes and returns, and what every target takes."""

    interface: Interface
    inputs: Mapping[str, ArraySpec]
    """Those of the interface that it takes, in the types that it takes them in."""
    outputs: Mapping[str, Tensor]
    batch_size: int | None = None
    writes: Mapping[str, Tensor] = field(default_factory=dict)
    """The new value of each variable that the step writes, by checkpoint key."""
    checks: Mapping[str, Tensor] = field(default_factory=dict)
    """The policy's own assertions, by message. Each is a boolean scalar that must be true."""
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The value of each `Weight`. An engine that feeds live ones needs none."""
    initial_state: tuple[np.ndarray, ...] = ()
    """Of an export: one row of each leaf."""

    @property
    def results(self) -> list[Tensor]:
        return [*self.outputs.values(), *self.writes.values(), *self.checks.values()]

    @property
    def nodes(self) -> list[Node]:
        return list(walk(self.results))

    @property
    def batch_axis(self) -> int:
        """The size of the batch axis in a `Shape`."""
        return self.batch_size or BATCH

    @property
    def used_inputs(self) -> list[str]:
        used = {node.attrs["name"] for node in self.nodes if node.op == "Input"}
        return [name for name in self.inputs if name in used]

    @property
    def draws(self) -> bool:
        return any(node.is_draw for node in self.nodes)

    @property
    def needed_inputs(self) -> list[str]:
        """Those that it reads, and those that every step takes."""
        needed = {*self.interface.required_inputs, *self.used_inputs}
        return [name for name in self.inputs if name in needed]

    @property
    def ignored_inputs(self) -> list[str]:
        """Those whose values make no difference to what it returns or writes."""
        acting = {*self.interface.required_inputs, *replace(self, checks={}).used_inputs}
        return [name for name in self.inputs if name not in acting]

    def input(self, name: str) -> Tensor:
        spec = self.inputs[name]
        shapes = {} if None in spec.shape else {0: (self.batch_axis, *spec.shape)}
        return Node("Input", (), {"name": name}, (spec.dtype,), name, shapes=shapes).output

    def keeping(self, names: Iterable[str]) -> "Program":
        return replace(self, outputs={name: self.outputs[name] for name in names})

    def rewrite(
        self, rule: Rule, *, in_bodies: bool = False, only: Container[Node] | None = None
    ) -> "Program":
        """`only` limits the rule to nodes that an analysis of this graph chose."""
        return self.with_results(rewrite_tensors(self.results, rule, in_bodies, only))

    def with_results(self, tensors: Iterable[Tensor]) -> "Program":
        remaining = iter(tensors)
        outputs, writes, checks = (
            {name: next(remaining) for name in group}
            for group in (self.outputs, self.writes, self.checks)
        )
        return replace(self, outputs=outputs, writes=writes, checks=checks)


def walk(tensors: Iterable[Tensor], known: Container[Node] = ()) -> Iterator[Node]:
    """Every node that `tensors` depend on, each after its inputs, short of bodies and `known`."""
    seen: set[Node] = set()
    pending = [(tensor.node, False) for tensor in tensors][::-1]
    while pending:
        node, inputs_done = pending.pop()
        if inputs_done:
            yield node
        elif node not in seen and node not in known:
            seen.add(node)
            pending.append((node, True))
            pending.extend((tensor.node, False) for tensor in reversed(node.inputs))


def walk_with_bodies(tensors: Iterable[Tensor]) -> Iterator[Node]:
    for node in walk(tensors):
        for body in node.bodies.values():
            yield from walk_with_bodies(body.outputs)
        yield node


class Analysis(Generic[T]):
    """Gives each node a finding, made from those of its inputs. Each is worked out once."""

    def __init__(self, combine: Callable[[Node, list[T]], T]) -> None:
        self._combine = combine
        self._found: dict[Node, T] = {}

    def __call__(self, tensor: Tensor) -> T:
        for node in walk([tensor], self._found):
            # In a cycle, which only an outline has, one input's finding is still None.
            inputs: list[Any] = [self._found.get(each.node) for each in node.inputs]
            self._found[node] = self._combine(node, inputs)
        return self._found[tensor.node]


def descendants(tensors: Iterable[Tensor], is_source: Callable[[Node], bool]) -> set[Node]:
    """Among the nodes that `tensors` depend on: the sources, and all that depend on one."""
    found: set[Node] = set()
    for node in walk(tensors):
        if is_source(node) or any(tensor.node in found for tensor in node.inputs):
            found.add(node)
    return found


def rewrite_tensors(
    tensors: Iterable[Tensor],
    rule: Rule,
    in_bodies: bool = False,
    only: Container[Node] | None = None,
) -> list[Tensor]:
    """Copies the graph behind `tensors` through `rule`. The original is left as it is."""
    tensors = list(tensors)
    replaced: dict[Node, Sequence[Tensor]] = {}
    for node in walk(tensors):
        inputs = tuple(replaced[tensor.node][tensor.index] for tensor in node.inputs)
        bodies = node.bodies
        if in_bodies:
            bodies = {
                name: Body(body.dtypes, tuple(rewrite_tensors(body.outputs, rule, True, only)))
                for name, body in bodies.items()
            }
        copy = Node(
            node.op,
            inputs,
            node.attrs,
            node.dtypes,
            node.origin,
            bodies,
            {**node.shapes},
            node.is_stateful,
        )
        result = rule(copy) if only is None or node in only else None
        outputs = (
            copy.outputs if result is None else [result] if isinstance(result, Tensor) else result
        )
        for index, tensor in enumerate(outputs):
            tensor.node.origin = tensor.node.origin or node.origin
            if index in copy.shapes:
                tensor.node.shapes.setdefault(tensor.index, copy.shapes[index])
        replaced[node] = outputs
    return [replaced[tensor.node][tensor.index] for tensor in tensors]
