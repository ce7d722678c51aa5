"""Fixes the batch size, also of a graph that was saved for another one."""

from dataclasses import replace

import numpy as np

from policyport.graph.ir import Graph, Node, Tensor, rewrite_tensors
from policyport.graph.ops import const, op


def fix_batch_size(graph: Graph, batch_size: int | None) -> Graph:
    """Fold the result again: its shapes are stale."""
    saved, fixed = graph.batch_size, replace(graph, batch_size=batch_size or graph.batch_size)
    if saved is None or batch_size in (None, saved):
        return fixed

    def copy_for(rows: np.ndarray) -> list[Tensor]:
        def take_rows(node: Node) -> Tensor | None:
            is_input = node.op == "Input"
            return (
                op("GatherV2", fixed.input(node.attrs["name"]), const(rows), 0)
                if is_input
                else None
            )

        return rewrite_tensors(graph.outputs.values(), take_rows)

    padded = np.minimum(np.arange(fixed.rows + -fixed.rows % saved, dtype=np.int32), fixed.rows - 1)
    copies = [copy_for(rows) for rows in padded.reshape(-1, saved)]
    joined = [op("ConcatV2", p, 0) if len(p) > 1 else p[0] for p in zip(*copies, strict=True)]
    kept = [op("StridedSlice", tensor, [0], [fixed.rows], [1]) for tensor in joined]
    return replace(fixed, outputs=dict(zip(graph.outputs, kept, strict=True)))
