"""The step graph: TensorFlow ops as pure dataflow, from named inputs to named outputs.

There are no control edges, so whatever the outputs do not reach (assertions, logging) is gone.
Besides TensorFlow's ops there are four sources: `Input` (by name), `Weight` (a variable's value
before the step, by checkpoint key), `Table` (a lookup table's handle or contents) and `Argument`
(of a loop's or branch's body). The new value of a variable that the step writes is an output.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from policyport.array_spec import ArraySpec
from policyport.errors import UnsupportedError

WRITE = "write:"
"""Before a checkpoint key, names the output that is that variable's new value."""

ROWS = -1
Shape: TypeAlias = tuple[int, ...]
"""A negative size is a multiple of a free batch size: `(ROWS, 6)`, `(3 * ROWS, 6)`."""


class UntraceableError(UnsupportedError):
    """The function does something that pure dataflow cannot express. It completes "because"."""


@dataclass(eq=False, slots=True)
class Node:
    op: str
    inputs: tuple["Tensor", ...]
    attrs: dict[str, Any]
    dtypes: tuple[tf.DType, ...]
    origin: str = ""
    """The op's name in the saved function, for messages."""
    bodies: dict[str, "Body"] = field(default_factory=dict)
    shapes: dict[int, Shape] = field(default_factory=dict)
    """Of those outputs whose shape is known."""

    @property
    def outputs(self) -> list["Tensor"]:
        return [Tensor(self, index) for index in range(len(self.dtypes))]

    @property
    def output(self) -> "Tensor":
        return Tensor(self, 0)

    @property
    def is_draw(self) -> bool:
        """Whether it draws fresh random numbers each time, itself or in a body."""
        return "seed2" in self.attrs or any(
            node.is_draw for body in self.bodies.values() for node in walk(body.outputs)
        )


@dataclass(frozen=True, slots=True)
class Tensor:
    node: Node
    index: int = 0

    @property
    def op(self) -> str:
        return self.node.op

    @property
    def dtype(self) -> tf.DType:
        return self.node.dtypes[self.index]

    @property
    def shape(self) -> Shape | None:
        return self.node.shapes.get(self.index)

    @property
    def value(self) -> np.ndarray | None:
        return self.node.attrs["value"] if self.op == "Const" else None


@dataclass(frozen=True)
class Body:
    """A branch of an `If`, or the condition or body of a `While`."""

    dtypes: tuple[tf.DType, ...]
    outputs: tuple[Tensor, ...]

    def inline(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        def bind(node: Node) -> Tensor | None:
            return arguments[node.attrs["index"]] if node.op == "Argument" else None

        return rewrite_tensors(self.outputs, bind)


Rule: TypeAlias = Callable[[Node], Tensor | Sequence[Tensor] | None]
"""Gets a node whose inputs are already rewritten. Returns what replaces it, or None to keep it."""


@dataclass(frozen=True)
class Graph:
    inputs: Mapping[str, ArraySpec]
    outputs: Mapping[str, Tensor]
    batch_size: int | None = None

    @property
    def nodes(self) -> list[Node]:
        return list(walk(self.outputs.values()))

    @property
    def rows(self) -> int:
        """The size of the batch axis in a `Shape`."""
        return self.batch_size or ROWS

    @property
    def used_inputs(self) -> list[str]:
        used = {node.attrs["name"] for node in self.nodes if node.op == "Input"}
        return [name for name in self.inputs if name in used]

    @property
    def writes(self) -> dict[str, Tensor]:
        """The new value of each written variable, by checkpoint key."""
        found = self.outputs.items()
        return {name.removeprefix(WRITE): t for name, t in found if name.startswith(WRITE)}

    def input(self, name: str) -> Tensor:
        spec = self.inputs[name]
        shapes = {} if None in spec.shape else {0: (self.rows, *spec.shape)}
        dtypes = (tf.as_dtype(spec.dtype),)
        return Node("Input", (), {"name": name}, dtypes, name, shapes=shapes).output

    def keeping(self, names: Iterable[str]) -> "Graph":
        return replace(self, outputs={name: self.outputs[name] for name in names})

    def rewrite(self, rule: Rule, *, in_bodies: bool = False) -> "Graph":
        tensors = rewrite_tensors(self.outputs.values(), rule, in_bodies=in_bodies)
        return replace(self, outputs=dict(zip(self.outputs, tensors, strict=True)))


def walk(tensors: Iterable[Tensor]) -> Iterator[Node]:
    """Every node that `tensors` depend on, each after its inputs. Bodies are not entered."""
    seen: set[Node] = set()
    pending = [(tensor.node, False) for tensor in tensors][::-1]
    while pending:
        node, inputs_done = pending.pop()
        if inputs_done:
            yield node
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            pending.extend((tensor.node, False) for tensor in reversed(node.inputs))


def walk_with_bodies(tensors: Iterable[Tensor]) -> Iterator[Node]:
    for node in walk(tensors):
        for body in node.bodies.values():
            yield from walk_with_bodies(body.outputs)
        yield node


def descendants(tensors: Iterable[Tensor], is_source: Callable[[Node], bool]) -> set[Node]:
    """Among the nodes that `tensors` depend on: the sources, and all that depend on one."""
    found: set[Node] = set()
    for node in walk(tensors):
        if is_source(node) or any(tensor.node in found for tensor in node.inputs):
            found.add(node)
    return found


def rewrite_tensors(
    tensors: Iterable[Tensor], rule: Rule, *, in_bodies: bool = False
) -> list[Tensor]:
    """Copies the graph behind `tensors` through `rule`. The original is left as it is."""
    tensors = list(tensors)
    replaced: dict[Node, Sequence[Tensor]] = {}
    for node in walk(tensors):
        inputs = tuple(replaced[tensor.node][tensor.index] for tensor in node.inputs)
        copy = replace(node, inputs=inputs, shapes=dict(node.shapes))
        if in_bodies:
            copy.bodies = {
                name: replace(
                    body, outputs=tuple(rewrite_tensors(body.outputs, rule, in_bodies=True))
                )
                for name, body in node.bodies.items()
            }
        result = rule(copy)
        outputs = (
            copy.outputs if result is None else [result] if isinstance(result, Tensor) else result
        )
        for index, tensor in enumerate(outputs):
            tensor.node.origin = tensor.node.origin or node.origin
            if index in copy.shapes:
                tensor.node.shapes.setdefault(tensor.index, copy.shapes[index])
        replaced[node] = outputs
    return [replaced[tensor.node][tensor.index] for tensor in tensors]
