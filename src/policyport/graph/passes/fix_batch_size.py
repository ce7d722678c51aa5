"""Fixes the batch size, also of a graph that was saved for another one."""

from dataclasses import replace

import numpy as np

from policyport.graph.ir import Node, Program, Tensor, rewrite_tensors
from policyport.graph.ops import all_true, const, op
from policyport.schema.batches import chunks


def fix_batch_size(program: Program, batch_size: int | None) -> Program:
    """Its writes must be lifted. Fold the result again: its shapes are stale."""
    saved, fixed = program.batch_size, replace(program, batch_size=batch_size or program.batch_size)
    if saved is None or batch_size in (None, saved):
        return fixed

    def copy_for(rows: np.ndarray) -> list[Tensor]:
        def take_rows(node: Node) -> Tensor | None:
            if node.op != "Input":
                return None
            return op("GatherV2", fixed.input(node.attrs["name"]), const(rows), 0)

        return rewrite_tensors(program.results, take_rows)

    copies = [copy_for(rows.astype(np.int32)) for rows in chunks(fixed.batch_axis, saved)]
    results, count = list(zip(*copies, strict=True)), len(program.outputs)
    joined = [op("ConcatV2", parts, 0) if len(parts) > 1 else parts[0] for parts in results[:count]]
    kept = [op("StridedSlice", tensor, [0], [fixed.batch_axis], [1]) for tensor in joined]
    return fixed.with_results([*kept, *(all_true(op("Pack", parts)) for parts in results[count:])])
