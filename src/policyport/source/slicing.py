"""What a policy's action and next state depend on, read from its protos alone."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from policyport import nests
from policyport.array_spec import ArraySpec
from policyport.source.calls import node_name
from policyport.source.convention import Convention
from policyport.source.protos import NodeDef
from policyport.source.scan import Scan
from policyport.source.structures import Opaque

_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
_READ_ONLY_SHAPES = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"}
# A `Stateless...` op is not among them: it is random only if one of these seeds it.
_DRAW = r"(Stateful)?Random\w+|Multinomial|(Parameterized)?TruncatedNormal|RngReadAndSkip"


@dataclass(frozen=True)
class StepSlice:
    ops: frozenset[str]
    inputs: frozenset[str]
    """The interface's names for those whose values are read."""

    @property
    def draws(self) -> bool:
        return any(map(is_draw, self.ops))


def slice_step(scan: Scan, convention: Convention) -> StepSlice:
    """Errs on the side of more: of a branch or a loop, everything counts."""
    step, slicer = convention.step, _Slicer(scan)
    result = convention.split(step.outputs)
    acting = {id(leaf) for leaf in nests.leaves((result.action, result.state))}
    if step.trace is None:
        signature = scan.meta_graph.signature_def[step.attribute]
        wanted = [signature.outputs[k].name for k, s in step.outputs.items() if id(s) in acting]
        slices = [slicer.walk({node.name: node for node in scan.meta_graph.graph_def.node}, wanted)]
        arguments = [node_name(signature.inputs[key].name) for key in step.key_order]
    else:
        outputs = [s for s in nests.leaves(step.outputs) if isinstance(s, ArraySpec | Opaque)]
        positions = [position for position, leaf in enumerate(outputs) if id(leaf) in acting]
        # A distribution spans any number of outputs.
        spans = [None] if convention.distribution is step else positions
        slices = [slicer.behind(step.name, position) for position in spans]
        arguments = list(scan.calls.function(step.name).arguments)
    read = {argument for each in slices for argument in each.arguments}
    roles = zip(arguments, convention.arguments, strict=False)
    return StepSlice(
        frozenset(op for each in slices for op in each.ops),
        frozenset(role for argument, role in roles if argument in read and isinstance(role, str)),
    )


def function_draws(scan: Scan, name: str) -> bool:
    return any(map(is_draw, _Slicer(scan).behind(name, None).ops))


def is_draw(op: str) -> bool:
    return re.fullmatch(_DRAW, op) is not None


@dataclass
class _Slice:
    ops: set[str] = field(default_factory=set)
    arguments: set[str] = field(default_factory=set)


class _Slicer:
    """Follows values backwards, into and out of function calls."""

    def __init__(self, scan: Scan) -> None:
        self._calls = scan.calls
        self._functions = {f.signature.name: f for f in scan.meta_graph.graph_def.library.function}
        self._known: dict[tuple[str, int | None], _Slice] = {}

    def behind(self, name: str, output: int | None) -> _Slice:
        """What one output of a function depends on. None stands for all that it does."""
        if (name, output) not in self._known:
            self._known[name, output] = _Slice()  # for a function that calls itself
            if function := self._functions.get(name):
                wanted = [function.ret.get(out.name, "") for out in function.signature.output_arg]
                if output is None:
                    wanted += (f"^{effect}" for effect in function.control_ret.values())
                else:
                    wanted = wanted[output : output + 1]
                nodes = {node.name: node for node in function.node_def}
                self._known[name, output] = self.walk(nodes, wanted)
        return self._known[name, output]

    def walk(self, nodes: Mapping[str, NodeDef], wanted: Iterable[str]) -> _Slice:
        found, seen, pending = _Slice(), set(), list(wanted)
        while pending:
            if (reference := pending.pop()) in seen:
                continue
            seen.add(reference)
            node = nodes.get(node_name(reference))
            if node is None or node.op.startswith("Placeholder"):
                found.arguments.add(node_name(reference))
            elif node.op in _CALLS and "f" in node.attr:
                callee = node.attr["f"].func.name
                inner = self.behind(callee, _output_index(reference))
                passed = zip(self._calls.function(callee).arguments, node.input, strict=False)
                pending += (given for argument, given in passed if argument in inner.arguments)
                found.ops |= inner.ops
            elif node.op not in _READ_ONLY_SHAPES:
                found.ops.add(node.op)
                for callee in _bodies(node):
                    found.ops |= self.behind(callee, None).ops
                # A control edge into a read comes from the write whose value it reads.
                is_read = node.op == "ReadVariableOp"
                pending += (given for given in node.input if is_read or not given.startswith("^"))
        return found


def _output_index(reference: str) -> int | None:
    """Of `node`, `node:1` or `node:output:1`. None for the control edge `^node`."""
    index = re.search(r":([0-9]{1,9})$", reference)
    return None if reference.startswith("^") else int(index[1]) if index else 0


def _bodies(node: NodeDef) -> list[str]:
    functions = (f for value in node.attr.values() for f in (value.func, *value.list.func))
    return [node.op, *(function.name for function in functions if function.name)]
