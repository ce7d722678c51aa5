"""The order of the passes.

traced ─ prepare ─ greedy ─┬─ a TensorFlow session
                           └─ for_export ─┬─ TF Serving
                                          └─ lower ─ a converter
"""

import numpy as np

from policyport.graph import dtypes
from policyport.graph.ir import Program
from policyport.graph.kernels import Kernels
from policyport.graph.passes.derandomise import derandomise, drop_exploration
from policyport.graph.passes.embed_tables import embed_tables
from policyport.graph.passes.fix_batch_size import fix_batch_size
from policyport.graph.passes.fold_shapes import fold_shapes
from policyport.graph.passes.freeze import freeze
from policyport.graph.passes.lift_state import lift_shared_state, lift_state
from policyport.graph.passes.lower_draws import lower_draws, take_both_branches
from policyport.graph.passes.lower_ops import PORTABLE, SHORTCUTS, Lowerings, lower_ops
from policyport.graph.passes.merge_duplicates import merge_duplicates
from policyport.graph.passes.narrow_types import narrow_types
from policyport.graph.passes.remove_no_ops import remove_no_ops
from policyport.graph.passes.reseed import reseed
from policyport.graph.passes.sink_reshapes import sink_reshapes
from policyport.graph.passes.unchain_seeds import unchain_seeds


def streamline(program: Program, kernels: Kernels) -> Program:
    """The same function in fewer ops, with each shape noted that can be proved."""
    program = unchain_seeds(merge_duplicates(fold_shapes(program, kernels)), kernels)
    # Each of these can make work for the others.
    for _ in range(2):
        program = merge_duplicates(sink_reshapes(remove_no_ops(program)))
    return program


def prepare(program: Program, kernels: Kernels, *, portable: bool) -> Program:
    """`portable` keeps to ops that TFLite and ONNX have."""
    return streamline(embed_tables(program, kernels, portable), kernels)


def greedy(program: Program, kernels: Kernels) -> Program:
    exploiting = streamline(take_both_branches(drop_exploration(program)), kernels)
    return streamline(derandomise(exploiting), kernels)


def for_export(
    program: Program, kernels: Kernels, batch_size: int | None, *, rows_share_state: bool
) -> Program:
    """Without written variables or seeds, and at `batch_size` if that is given."""
    lift = lift_shared_state if rows_share_state or batch_size == 1 else lift_state
    return reseed(streamline(fix_batch_size(lift(program), batch_size), kernels))


def lower(
    program: Program, kernels: Kernels, own: Lowerings, *, keeps_float64: bool = False
) -> Program:
    """Frozen, and in common ops. `own` spells out what one runtime alone lacks."""
    narrowed = ["float16", "bfloat16", *([] if keeps_float64 else ["float64"])]
    floats = dict.fromkeys(map(dtypes.named, narrowed), dtypes.FLOAT32)
    # Folding first computes what depends on the weights alone at its full precision.
    program = streamline(take_both_branches(streamline(freeze(program), kernels)), kernels)
    program = narrow_types(lower_ops(lower_draws(program, kernels), SHORTCUTS), floats)
    for lowerings in (PORTABLE, own):
        program = streamline(lower_ops(program, lowerings), kernels)
    # Converters merge two unseeded draws of one shape. Each writer clears these seeds again.
    return reseed(program, np.random.SeedSequence(0))
