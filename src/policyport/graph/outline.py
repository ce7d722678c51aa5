"""A saved function's ops and edges, read from its protos, for `dependence` to look at.

An outline cannot run. In return it needs no TensorFlow, and any function has one.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from policyport.graph.definitions import default_attrs, definitions
from policyport.graph.dependence import CALL, Dependence, Dependences
from policyport.graph.dtypes import VARIANT
from policyport.graph.ir import Body, Node, Tensor
from policyport.graph.ops import SHAPE_READERS, argument
from policyport.savedmodel.calls import node_name
from policyport.savedmodel.functions import SavedFunction, Slot
from policyport.savedmodel.protos import NodeDef
from policyport.savedmodel.savers.convention import Convention
from policyport.savedmodel.scan import Scan
from policyport.savedmodel.structures import Opaque
from policyport.schema import nests

_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}


def step_dependence(scan: Scan, convention: Convention) -> Dependence:
    """Of the action and the next state. Its inputs have the interface's names."""
    acting = convention.split(convention.step.result_slots)[:2]
    slots = [leaf for leaf in nests.leaves(acting) if isinstance(leaf, Slot)]
    # A distribution spans any number of results.
    is_spread = any(slot.spec == Opaque(is_composite=True) for slot in slots)
    positions = None if is_spread else [slot.position for slot in slots]
    found = function_dependence(scan, convention.step, positions)
    names = (name for index, name in enumerate(convention.arguments) if index in found.inputs)
    return replace(found, inputs=frozenset(name for name in names if isinstance(name, str)))


def function_dependence(
    scan: Scan, function: SavedFunction, results: list[int] | None = None
) -> Dependence:
    """Of some of its flat results, or else of all that it does."""
    outliner = _Outliner(scan)
    if function.trace is not None or (function.name and results is None):
        positions = [None] if results is None else results
        tensors = [t for each in positions for t in outliner.body(function.name, each).outputs]
    else:
        signature = scan.meta_graph.signature_def[function.attribute]
        outputs = [signature.outputs[key].name for key in sorted(function.outputs)]
        tensors = outliner.read(
            {node.name: node for node in scan.meta_graph.graph_def.node},
            [node_name(signature.inputs[key].name) for key in function.key_order],
            outputs if results is None else [outputs[position] for position in results],
        )
    return Dependences().of_all(tensors)


class _Outliner:
    def __init__(self, scan: Scan) -> None:
        self._functions = {f.signature.name: f for f in scan.meta_graph.graph_def.library.function}
        self._bodies: dict[tuple[str, int | None], Body] = {}

    def body(self, name: str, result: int | None) -> Body:
        """For one result of a function. None stands for all that it does."""
        if (name, result) not in self._bodies:
            self._bodies[name, result] = Body((), ())  # for a function that calls itself
            if function := self._functions.get(name):
                wanted = [function.ret.get(out.name, "") for out in function.signature.output_arg]
                effects = [f"^{effect}" for effect in function.control_ret.values()]
                tensors = self.read(
                    {node.name: node for node in function.node_def},
                    [each.name for each in function.signature.input_arg],
                    wanted + effects if result is None else wanted[result : result + 1],
                )
                self._bodies[name, result] = Body((), tuple(tensors))
        return self._bodies[name, result]

    def read(
        self, nodes: Mapping[str, NodeDef], arguments: list[str], wanted: Iterable[str]
    ) -> list[Tensor]:
        given = {name: argument(index, VARIANT) for index, name in enumerate(arguments)}
        made: dict[str, Node] = {}
        unlinked: list[tuple[Node, list[str]]] = []

        def tensor_at(reference: str) -> Tensor:
            if (name := node_name(reference)) in given:
                return given[name]
            if reference not in made:
                unlinked.append(self._outline(nodes.get(name) or NodeDef(op="NoOp"), reference))
                made[reference] = unlinked[-1][0]
            return made[reference].output

        tensors = list(map(tensor_at, wanted))
        for node, references in unlinked:  # grows as it goes, since a TF 1 loop is a cycle
            node.inputs = tuple(map(tensor_at, references))
        return tensors

    def _outline(self, saved: NodeDef, reference: str) -> tuple[Node, list[str]]:
        # A control edge into a read comes from the write whose value it reads.
        inputs = [each for each in saved.input if saved.op == "ReadVariableOp" or each[:1] != "^"]
        if saved.op in _CALLS and "f" in saved.attr:
            body = self.body(saved.attr["f"].func.name, _result_index(reference))
            return Node(CALL, (), {}, (VARIANT,), bodies={"f": body}), inputs
        functions = (f for value in saved.attr.values() for f in (value.func, *value.list.func))
        callees = {saved.op, *(function.name for function in functions)} & self._functions.keys()
        attrs = default_attrs(definitions()[saved.op]) if saved.op in definitions() else {}
        # The prefix keeps a saved op from being taken for one of the IR's own.
        name = f"Saved{saved.op}" if saved.op in ("Input", "Argument", "Weight", CALL) else saved.op
        node = Node(name, (), attrs, (VARIANT,), bodies={c: self.body(c, None) for c in callees})
        return node, [] if saved.op in (*SHAPE_READERS, "ZerosLike", "OnesLike") else inputs


def _result_index(reference: str) -> int | None:
    """Of `node`, `node:1` or `node:output:1`. None for the control edge `^node`."""
    index = re.search(r":([0-9]{1,9})$", reference)
    return None if reference.startswith("^") else int(index[1]) if index else 0
