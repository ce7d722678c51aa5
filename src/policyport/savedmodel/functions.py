"""The functions and signatures that a SavedModel offers, read from its protos."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from policyport.savedmodel import structures
from policyport.savedmodel.object_graph import traces_of
from policyport.savedmodel.scan import Scan
from policyport.savedmodel.structures import Opaque
from policyport.schema import ArraySpec, Nest, nests


@dataclass(frozen=True)
class Slot:
    """One of a function's flat arguments or results."""

    position: int
    spec: ArraySpec | Opaque


@dataclass(frozen=True)
class SavedFunction:
    """One trace of a function of the root object, or a signature."""

    attribute: str
    """The attribute of the root object, or the signature's key."""
    trace: int | None
    """Which of the attribute's concrete functions; None for a signature."""
    name: str
    """Its name in the function library; empty in a TF 1 graph."""
    inputs: Nest
    """`(args, kwargs)`, or a signature's inputs by key."""
    outputs: Nest
    callees: frozenset[str] = frozenset()
    """For a signature: the library functions that its wrapper calls."""
    key_order: tuple[str, ...] = ()
    """For a signature: its input keys, in the order of the function's flat arguments."""

    @property
    def flat_inputs(self) -> list[ArraySpec | Opaque]:
        """In the order that the function takes them."""
        is_signature = self.trace is None
        return [self.inputs[k] for k in self.key_order] if is_signature else _tensors(self.inputs)

    @property
    def argument_slots(self) -> Nest:
        """`inputs`, with a `Slot` for each tensor."""
        if self.trace is None:
            return {key: Slot(index, self.inputs[key]) for index, key in enumerate(self.key_order)}
        return _slots(self.inputs)

    @property
    def result_slots(self) -> Nest:
        return _slots(self.outputs)

    @property
    def tensor_arguments(self) -> list[Nest]:
        """Those of `argument_slots` that hold any, positional ones first."""
        positional, keywords = self.argument_slots
        given = [*positional, *(keywords[key] for key in sorted(keywords))]
        return [each for each in given if any(isinstance(s, Slot) for s in nests.leaves(each))]

    @property
    def returns_composite(self) -> bool:
        """Such as a distribution."""
        return Opaque(is_composite=True) in nests.leaves(self.outputs)

    @property
    def batch_size(self) -> int | None:
        first = self.flat_inputs[0]
        return first.shape[0] if isinstance(first, ArraySpec) and first.shape else None


def _tensors(nest: Nest) -> list[ArraySpec | Opaque]:
    return [leaf for leaf in nests.leaves(nest) if isinstance(leaf, ArraySpec | Opaque)]


def _slots(nest: Nest) -> Nest:
    positions = itertools.count()
    return nests.map_leaves(
        lambda leaf: Slot(next(positions), leaf) if _tensors(leaf) else leaf, nest
    )


def root_children(scan: Scan) -> dict[str, Any]:
    nodes = scan.meta_graph.object_graph_def.nodes
    return {child.local_name: nodes[child.node_id] for child in nodes[0].children} if nodes else {}


def function_names(scan: Scan) -> list[str]:
    return [name for name, node in root_children(scan).items() if traces_of(node)]


def saved_functions(scan: Scan, attribute: str) -> list[SavedFunction]:
    node = root_children(scan).get(attribute)
    traces = scan.meta_graph.object_graph_def.concrete_functions
    return [
        SavedFunction(
            attribute,
            index,
            name,
            structures.decode(traces[name].canonicalized_input_signature),
            structures.decode(traces[name].output_signature),
        )
        for index, name in enumerate(traces_of(node) if node else [])
        if name in traces
    ]


def signatures(scan: Scan) -> dict[str, SavedFunction]:
    nodes = scan.meta_graph.object_graph_def.nodes
    holder = root_children(scan).get("signatures")
    wrappers = {c.local_name: nodes[c.node_id] for c in holder.children} if holder else {}
    found = {}
    for key, signature in scan.meta_graph.signature_def.items():
        if not key.startswith("__saved_model_"):
            name = "".join(traces_of(wrappers[key])[:1]) if key in wrappers else ""
            inputs, outputs = (
                {label: structures.spec_of(tensor) for label, tensor in tensors.items()}
                for tensors in (signature.inputs, signature.outputs)
            )
            order = _key_order(inputs, wrappers.get(key))
            found[key] = SavedFunction(
                key, None, name, inputs, outputs, _callees(scan, name), order
            )
    return found


def _key_order(keys: Collection[str], wrapper: Any) -> tuple[str, ...]:
    """Older releases sort the keys themselves, and newer ones the identifiers made from them."""
    saved = wrapper.bare_concrete_function.argument_keywords if wrapper else ()
    return tuple(saved if sorted(saved) == sorted(keys) else sorted(keys))


def _callees(scan: Scan, name: str) -> frozenset[str]:
    return frozenset(
        node.attr["f"].func.name
        for function in scan.meta_graph.graph_def.library.function
        if function.signature.name == name
        for node in function.node_def
        if "f" in node.attr
    )
