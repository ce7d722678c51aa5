"""The error for ops that a target lacks: which, where they come from, and what would work."""

from collections.abc import Collection

from policyport.errors import UnsupportedError
from policyport.graph.ir import Graph, walk_with_bodies


def cannot_lower(
    target: str, ops: Collection[str], graph: Graph, detail: str = ""
) -> UnsupportedError:
    """`ops` are TensorFlow's names where those are known, or else the target's."""
    origins = {n.op: n.origin for n in walk_with_bodies(graph.results) if n.origin}
    lines = [f"  {op}, from {origins[op]!r}" if op in origins else f"  {op}" for op in sorted(ops)]
    cause = f"{target} cannot run this policy" + (
        ", which needs:" if ops else f": {detail[:400]!r}"
    )
    remedies = []
    if any("random" in op.lower() or op == "Multinomial" for op in ops):
        remedies.append("--deterministic exports the greedy policy, which draws nothing.")
    if "TensorList" in detail:
        remedies.append("--batch-size N gives a long loop the fixed shapes that it needs.")
    if target == "TFLite Micro":
        remedies.append("Without --micro, the file has all of LiteRT's ops.")
    remedies.append("`policyport export-serving` keeps every TensorFlow op.")
    return UnsupportedError("\n".join([cause, *lines, *remedies]))
