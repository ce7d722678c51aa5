"""Finds the traces and nested structures in a SavedModel's object graph."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from policyport.savedmodel.protos import MetaGraphDef, StructuredValue


def traces_of(node: Any) -> list[str]:
    """The names of a node's concrete functions; none if it is no function."""
    if node.HasField("bare_concrete_function"):
        return [node.bare_concrete_function.concrete_function_name]
    return list(node.function.concrete_functions)


def edges_of(nodes: Sequence[Any]) -> list[dict[str, int]]:
    """Each node's children by name. Of two with one name, a checkpoint knows the first."""
    return [{c.local_name: c.node_id for c in reversed(node.children)} for node in nodes]


def node_at(edges: Sequence[dict[str, int]], path: Sequence[str]) -> int:
    """A name that is no child is passed over: a table's path ends in one of its tensors."""
    return reduce(lambda node, name: edges[node].get(name, node), path, 0)


def saved_structures(meta_graph: MetaGraphDef) -> dict[str, StructuredValue]:
    """Every outermost structure that the loader decodes, by a stable name for its place."""
    objects = meta_graph.object_graph_def
    found = {}
    for name, function in sorted(objects.concrete_functions.items()):
        found[f"{name}/inputs"] = function.canonicalized_input_signature
        found[f"{name}/outputs"] = function.output_signature
    for index, node in enumerate(objects.nodes):
        if (kind := node.WhichOneof("kind")) in ("function", "bare_concrete_function"):
            function_spec = getattr(node, kind).function_spec
            found[f"{index}/arguments"] = function_spec.fullargspec
            found[f"{index}/input_signature"] = function_spec.input_signature
    return found


def walk(structure: StructuredValue) -> Iterator[StructuredValue]:
    """`structure`, then in flat order what it holds once edited. Type specs are leaves."""
    yield structure
    match structure.WhichOneof("kind"):
        case "list_value" | "tuple_value" as kind:
            children = getattr(structure, kind).values
        case "dict_value":
            children = [value for _, value in sorted(structure.dict_value.fields.items())]
        case "named_tuple_value":
            children = [pair.value for pair in structure.named_tuple_value.values]
        case _:
            children = ()
    for child in children:
        yield from walk(child)
