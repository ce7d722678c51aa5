"""The passes that make a step fit for runtimes other than TensorFlow."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from policyport.graph.ir import Graph
from policyport.graph.passes.freeze import freeze
from policyport.graph.passes.lower_draws import lower_draws
from policyport.graph.passes.lower_ops import PORTABLE, SHORTCUTS, Lowerings, lower_ops
from policyport.graph.passes.narrow_types import narrow_types
from policyport.graph.passes.reseed import reseed
from policyport.graph.streamlining import streamline

_FLOATS = dict.fromkeys((tf.float64, tf.float16, tf.bfloat16), tf.float32)


def lower(graph: Graph, weights: Mapping[str, np.ndarray], target: Lowerings) -> Graph:
    """A frozen float32 graph of common ops. `target` spells out what one runtime alone lacks."""
    # Folding first computes what depends on the weights alone at its full precision.
    graph = streamline(freeze(graph, weights), {})
    graph = narrow_types(lower_ops(lower_ops(lower_draws(graph), SHORTCUTS), PORTABLE), _FLOATS)
    graph = streamline(lower_ops(streamline(graph, {}), target), {})
    # Converters merge two unseeded draws of one shape. Each exporter clears these seeds again.
    return reseed(graph, np.random.SeedSequence(0))
