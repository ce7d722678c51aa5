"""The source policy, as an export is held against it."""

import math
from functools import cached_property

import numpy as np

from policyport.graph.ir import Graph, descendants
from policyport.graph.passes.jitter_ties import jitter_ties
from policyport.graph.passes.lift_state import (
    lift_state,
    lift_state_of_first_row,
    remembered_keys,
    shares_draws,
)
from policyport.graph.passes.reseed import reseed
from policyport.graph.streamlining import streamline
from policyport.manifest import Manifest
from policyport.runtime.engine import Engine
from policyport.runtime.saved_backend import SavedBackend
from policyport.runtime.tensorflow_engine import TensorFlowEngine

Batch = dict[str, np.ndarray]

TOLERANCE = 1e-4
"""How far rounding may move a float: times the tensor's largest value, where that is above 1."""


class Reference:
    """Runs the restored function itself wherever that can answer.

    It cannot for a greedy export, for variables that became state, or (quickly) for draws at a
    fixed batch size. Then the step graph stands in, without the passes that made the export.
    """

    def __init__(self, source: SavedBackend, manifest: Manifest) -> None:
        self.source, self.interface = source, manifest.interface
        deterministic = bool(manifest.options.get("deterministic"))
        graph = source.graph(deterministic=deterministic, with_info=bool(manifest.interface.info))
        graph = streamline(graph, source.weights.arrays)
        remembered = remembered_keys(graph)
        self.initial_state = [
            *source.initial_state(),
            *(source.weights.arrays[key][None] for key in remembered),
        ]
        self.graph = reseed(lift_state_of_first_row(graph))
        drawn = descendants(self.graph.outputs.values(), lambda node: node.is_draw)
        self.random_outputs = [
            n for n, tensor in self.graph.outputs.items() if tensor.node in drawn
        ]
        self._row_by_row = bool(remembered) or shares_draws(graph)
        self.export_shares_draws = (
            manifest.batch_size is None
            and shares_draws(graph)
            and shares_draws(streamline(lift_state(graph), source.weights.arrays))
        )
        """Then the rows of one call to the export are no independent sample."""
        is_unlike_original = deterministic or graph.writes or self._row_by_row
        self._engine = (
            self._on_graph(self.graph) if is_unlike_original else source.original_engine()
        )

    @property
    def affordable_draws(self) -> int:
        """How often to draw for one observation: a fraction of a second's worth."""
        size = sum(math.prod(map(abs, node.shapes.get(0, ()))) for node in self.graph.nodes)
        has_loop = any(node.op == "While" for node in self.graph.nodes)
        if size > 10**6 or has_loop or self.export_shares_draws:
            return 1000
        return 4000 if size > 10**5 or self._row_by_row or self.graph.batch_size else 16000

    def run(self, inputs: Batch) -> Batch:
        if not self._row_by_row:
            return self._engine.run_named(inputs)
        arrays = [inputs[name] for name in self._engine.inputs]
        rows = zip(*(array[:, None] for array in arrays), strict=True)
        results = [self._engine.run_any_batch(list(row), 1) for row in rows]
        columns = (np.concatenate(parts) for parts in zip(*results, strict=True))
        return dict(zip(self._engine.outputs, columns, strict=True))

    @cached_property
    def with_ties_shaken(self) -> Engine:
        return self._on_graph(jitter_ties(self.graph, TOLERANCE))

    def _on_graph(self, graph: Graph) -> Engine:
        return TensorFlowEngine(graph, self.source.weights, self.interface.required_inputs)
