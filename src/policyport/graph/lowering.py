"""The passes that make a step fit for runtimes other than TensorFlow."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from policyport.graph.ir import Graph
from policyport.graph.passes.freeze import freeze
from policyport.graph.passes.lower_draws import lower_draws, take_both_branches
from policyport.graph.passes.lower_ops import PORTABLE, SHORTCUTS, Lowerings, lower_ops
from policyport.graph.passes.narrow_types import narrow_types
from policyport.graph.passes.reseed import reseed
from policyport.graph.streamlining import streamline


def lower(
    graph: Graph, weights: Mapping[str, np.ndarray], target: Lowerings, keeps_float64: bool = False
) -> Graph:
    """A frozen graph of common ops. `target` spells out what one runtime alone lacks."""
    wide = () if keeps_float64 else (tf.float64,)
    floats = dict.fromkeys((*wide, tf.float16, tf.bfloat16), tf.float32)
    # Folding first computes what depends on the weights alone at its full precision.
    graph = streamline(take_both_branches(streamline(freeze(graph, weights))))
    graph = narrow_types(lower_ops(lower_draws(graph), SHORTCUTS), floats)
    graph = streamline(lower_ops(streamline(lower_ops(graph, PORTABLE)), target))
    # Converters merge two unseeded draws of one shape. Each exporter clears these seeds again.
    return reseed(graph, np.random.SeedSequence(0))
