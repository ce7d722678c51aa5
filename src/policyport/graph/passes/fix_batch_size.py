"""Fixes the batch size, also of a graph that was saved for another one."""

from dataclasses import replace

import numpy as np

from policyport.engine import chunks
from policyport.graph.ir import Graph, Node, Tensor, rewrite_tensors
from policyport.graph.ops import all_true, const, op


def fix_batch_size(graph: Graph, batch_size: int | None) -> Graph:
    """Its writes must be lifted. Fold the result again: its shapes are stale."""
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

        return rewrite_tensors(graph.results, take_rows)

    copies = [copy_for(rows.astype(np.int32)) for rows in chunks(fixed.rows, saved)]
    results, count = list(zip(*copies, strict=True)), len(graph.outputs)
    joined = [op("ConcatV2", parts, 0) if len(parts) > 1 else parts[0] for parts in results[:count]]
    kept = [op("StridedSlice", tensor, [0], [fixed.rows], [1]) for tensor in joined]
    return fixed.with_results([*kept, *(all_true(op("Pack", parts)) for parts in results[count:])])
