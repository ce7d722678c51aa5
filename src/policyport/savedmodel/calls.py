"""Which ops a model holds, in which functions, and which of them can ever run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from google.protobuf.message import DecodeError

from policyport.savedmodel.protos import MetaGraphDef, NodeDef, TensorInfo, VariableDef

MAIN_GRAPH = ""
"""Stands for the nodes outside all functions, where a function's name is expected."""

_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", "table_initializer")


@dataclass(frozen=True)
class Body:
    """A function's nodes, or some of the main graph's."""

    arguments: tuple[str, ...]
    nodes: tuple[NodeDef, ...]
    ops: frozenset[str]
    calls: tuple[tuple[NodeDef, str], ...]
    """Each node that can run a function, with that function's name."""


class CallGraph:
    """The ways into a meta graph, and what each leads to. Functions are read on first use."""

    def __init__(self, meta_graph: MetaGraphDef) -> None:
        self._meta_graph = meta_graph
        self._nodes = {node.name: node for node in meta_graph.graph_def.node}
        self._bodies: dict[str, Body] = {}
        # Lists, so that a second definition under one name cannot hide the first.
        self._definitions = defaultdict(list)
        for function in meta_graph.graph_def.library.function:
            self._definitions[function.signature.name].append(function)

    def function(self, name: str) -> Body:
        """The body of a function. Empty if there is no such function."""
        if name not in self._bodies:
            definitions = self._definitions.get(name, [])
            arguments = definitions[0].signature.input_arg if len(definitions) == 1 else ()
            nodes = [node for function in definitions for node in function.node_def]
            self._bodies[name] = self._body(nodes, [argument.name for argument in arguments])
        return self._bodies[name]

    def ancestors(self, targets: Iterable[str]) -> Body:
        """The part of the main graph that runs to produce these tensors or ops."""
        found, pending = {}, list(targets)
        while pending:
            name = node_name(pending.pop())
            if name in self._nodes and name not in found:
                found[name] = self._nodes[name]
                pending.extend(found[name].input)
        return self._body(list(found.values()))

    @property
    def entry_functions(self) -> list[str]:
        """The functions that run without a calling node: methods, and those that loading calls."""
        objects = self._meta_graph.object_graph_def
        names = set(objects.concrete_functions)
        for node in objects.nodes:
            names.update(node.function.concrete_functions)
            names.add(node.bare_concrete_function.concrete_function_name)
        # Grappler may put one of these in the place of any other with the same interface.
        library = self._meta_graph.graph_def.library.function
        names.update(f.signature.name for f in library if "api_implements" in f.attr)
        return sorted(names & self._definitions.keys())

    @property
    def signature_targets(self) -> list[str]:
        """What the signatures fetch from the main graph."""
        return [
            name
            for key, signature in self._meta_graph.signature_def.items()
            if key != _INIT_SIGNATURE
            for output in signature.outputs.values()
            for name in _tensor_names(output)
        ]

    @property
    def init_targets(self) -> list[str]:
        """What a loader runs in the main graph once the variables are restored."""
        collections = self._meta_graph.collection_def
        targets: list[str] = []
        if signature := self._meta_graph.signature_def.get(_INIT_SIGNATURE):
            targets += (name for out in signature.outputs.values() for name in _tensor_names(out))
        for key in _INIT_COLLECTIONS:
            targets += collections[key].node_list.value if key in collections else ()
        if local_variables := collections.get("local_variables"):
            for serialized in local_variables.bytes_list.value:
                with suppress(DecodeError):
                    targets.append(VariableDef.FromString(serialized).initializer_name)
        return targets

    @cached_property
    def reachable(self) -> dict[str, Body]:
        """Everything that loading or calling the model can run, by function."""
        restore = self._meta_graph.saver_def.restore_op_name
        main = self.ancestors([*self.signature_targets, *self.init_targets, restore])
        found = {}
        pending = [*self.entry_functions, *(callee for _, callee in main.calls)]
        while pending:
            if (name := pending.pop()) not in found:
                found[name] = self.function(name)
                pending.extend(callee for _, callee in found[name].calls)
        return {**found, MAIN_GRAPH: main}

    def ops(self, *, only_reachable: bool = False) -> dict[str, list[str]]:
        """Each op that is used, with the functions that use it. Calls by name are left out."""
        bodies = self.reachable
        if not only_reachable:
            bodies = {name: self.function(name) for name in self._definitions}
            bodies[MAIN_GRAPH] = self.ancestors(self._nodes)
        users = defaultdict(list)
        for name, body in bodies.items():
            for op in body.ops - self._definitions.keys():
                users[op].append(name)
        return dict(sorted(users.items()))

    def _body(self, nodes: list[NodeDef], arguments: Iterable[str] = ()) -> Body:
        calls = [
            (node, callee)
            for node in nodes
            for callee in (node.op, *_functions_in(node.attr))
            if callee in self._definitions
        ]
        ops = frozenset(node.op for node in nodes)
        return Body(tuple(arguments), tuple(nodes), ops, tuple(calls))


def node_name(tensor: str) -> str:
    """The node or argument behind an input such as `^node`, `node:1` or `node:output:0`."""
    return tensor.removeprefix("^").partition(":")[0]


def _functions_in(attributes: Any) -> Iterator[str]:
    for key in attributes:
        value = attributes[key]
        for function in (value.func,) if value.HasField("func") else value.list.func:
            yield function.name
            yield from _functions_in(function.attr)


def _tensor_names(tensor: TensorInfo) -> Iterator[str]:
    yield tensor.name
    yield from (name for _, name in tensor.coo_sparse.ListFields())
    for component in tensor.composite_tensor.components:
        yield from _tensor_names(component)
