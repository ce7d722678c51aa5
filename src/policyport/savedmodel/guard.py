"""Refuses a model that can touch files, the network or Python. A guard, not a sandbox.

A file op is judged by what leads to it and by where its path comes from, never by the name of the
function around it, which a model chooses freely.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from policyport.errors import SourceError
from policyport.savedmodel.calls import MAIN_GRAPH, Body, CallGraph, node_name
from policyport.savedmodel.paths import listing
from policyport.savedmodel.protos import NodeDef
from policyport.savedmodel.scan import Scan
from policyport.savedmodel.unsafe_ops import PATH_INPUTS, SAVE_OPS, effect_of, is_disarmed

# Ops that hand their inputs to a function unchanged, and how many they keep for themselves.
_CALL_OFFSETS = {"PartitionedCall": 0, "StatefulPartitionedCall": 0, "If": 1, "StatelessIf": 1}


@dataclass(frozen=True, order=True)
class UnsafeOp:
    """An op that reaches outside the model."""

    op: str
    effect: str
    """Such as "writes files"."""
    function: str
    """Empty for the main graph."""

    def __str__(self) -> str:
        where = f"function {self.function!r}" if self.function else "the main graph"
        return f"{self.op!r} {self.effect}, in {where}"


def refuse_unsafe(scan: Scan) -> None:
    """Raises if `unsafe_ops` finds any."""
    if found := unsafe_ops(scan):
        raise SourceError(
            f"{scan.location.shown!r} was not loaded, because it can do more than compute:\n"
            f"{listing([str(op) for op in found])}\n"
            "If you trust whoever made it, pass --trust (trust=True in Python)."
        )


def unsafe_ops(scan: Scan) -> list[UnsafeOp]:
    """The ops that can run and that reach beyond the model's own variables and assets."""
    calls, saver = scan.calls, scan.meta_graph.saver_def
    assets = {node_name(asset.tensor_info.name) for asset in scan.assets}
    stored = _reads_of_stored_paths(scan, assets)
    prefix = node_name(saver.filename_tensor_name)
    # Loaders feed the real asset paths only while they initialise. Otherwise such a node has
    # whatever value the file gives it.
    found = {
        *_audit(calls, calls.ancestors(calls.init_targets), assets | stored),
        *_audit(calls, calls.ancestors(calls.signature_targets), stored, _bound_assets(scan)),
        *_audit(calls, calls.ancestors([saver.restore_op_name]), {prefix}),
    }
    # Nothing that loads or calls a model runs its save op; it only has to be a saver.
    saving = _audit(calls, calls.ancestors([saver.save_tensor_name]), {prefix})
    return sorted(found | {op for op in saving if op.op not in SAVE_OPS})


def _audit(
    calls: CallGraph, main: Body, own: set[str], entries: dict[str, set[int]] | None = None
) -> Iterator[UnsafeOp]:
    """Follows the model's own paths from `main` and from `entries` into every function called.

    Args:
        own: The nodes of `main` whose value is a path in the model's folder.
        entries: Functions that are called from outside, with the positions of such arguments.
    """
    known: dict[str, set[int]] = {}
    pending = list((entries or {}).items())

    def visit(name: str, body: Body, own: set[str]) -> Iterator[UnsafeOp]:
        own = _with_copies(body, own)
        for node, callee in body.calls:
            offset = 0 if node.op == callee else _CALL_OFFSETS.get(node.op, len(node.input))
            pending.append((callee, _own_inputs(node.input[offset:], own)))
        if suspects := {op: effect for op in body.ops if (effect := effect_of(op))}:
            for node in body.nodes:
                if node.op in suspects and not _is_harmless(node, body, own):
                    yield UnsafeOp(node.op, suspects[node.op], name)

    yield from visit(MAIN_GRAPH, main, own)
    while pending:
        name, positions = pending.pop()
        # An argument is the model's own path only if every caller passes one.
        if name not in known or not known[name] <= positions:
            known[name] = positions & known.get(name, positions)
            body = calls.function(name)
            arguments = {a for i, a in enumerate(body.arguments) if i in known[name]}
            yield from visit(name, body, arguments)


def _is_harmless(node: NodeDef, body: Body, own: set[str]) -> bool:
    if node.op in PATH_INPUTS:
        return PATH_INPUTS[node.op] <= _own_inputs(node.input, own)
    return is_disarmed(node, body.nodes)


def _own_inputs(inputs: Collection[str], own: set[str]) -> set[int]:
    return {i for i, name in enumerate(inputs) if name.partition(":")[0] in own}


def _with_copies(body: Body, own: set[str]) -> set[str]:
    copies = defaultdict(list)
    for node in body.nodes if own else ():
        if node.op == "Identity" and node.input:
            copies[node.input[0].partition(":")[0]].append(node.name)
    found = list(own)
    for name in found:  # grows as it goes
        found += copies.pop(name, ())
    return set(found)


def _bound_assets(scan: Scan) -> dict[str, set[int]]:
    """For each entry function, the arguments that loading binds to an asset."""
    objects = scan.meta_graph.object_graph_def
    assets = {
        number
        for number, node in enumerate(objects.nodes)
        if node.HasField("asset") and not node.registered_name
    }
    entries = {}
    for name in scan.calls.entry_functions:
        saved = objects.concrete_functions.get(name)
        bound = saved.bound_inputs if saved else ()
        first = len(scan.calls.function(name).arguments) - len(bound)
        entries[name] = {i for i, node in enumerate(bound, first) if node in assets}
    return entries


def _reads_of_stored_paths(scan: Scan, assets: set[str]) -> set[str]:
    """TF 2's main graph keeps each asset's path in a variable: the nodes that read one.

    The variable counts only if nothing but an asset's placeholder is ever assigned to it.
    """
    nodes = scan.meta_graph.graph_def.node
    fed = {node.name for node in nodes if node.name in assets and node.op == "Placeholder"}
    handles = {
        node_name(node.input[0])
        for node in nodes
        if node.op == "AssignVariableOp" and 1 in _own_inputs(node.input, fed)
    }
    for node in nodes:
        stores_asset = node.op == "AssignVariableOp" and 1 in _own_inputs(node.input, fed)
        if not stores_asset and node.op not in ("ReadVariableOp", "VarIsInitializedOp"):
            handles -= {name.partition(":")[0] for name in node.input}
    return {n.name for n in nodes if n.op == "ReadVariableOp" and _own_inputs(n.input, handles)}
