"""The step graph in a TensorFlow session, with the weights fed from the live variables."""

import threading
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from policyport.graph.emitting import Emitted
from policyport.graph.ir import Graph, Node, descendants
from policyport.graph.masks import mask_inputs
from policyport.graph.passes.reseed import reseed
from policyport.graph.sessions import open_session, runner
from policyport.graph.streamlining import streamline
from policyport.loading import forks
from policyport.runtime.engine import Arrays, Engine, refused_by_model
from policyport.runtime.symbolic import InGraph
from policyport.runtime.variables import Variables
from policyport.tf_private import session_callable


class TensorFlowEngine(Engine):
    """Keeps a second graph for a batch of one, in which all the shape arithmetic is constant."""

    def __init__(
        self,
        graph: Graph,
        variables: Variables,
        required_inputs: Sequence[str],
        seeds: np.random.SeedSequence | None = None,
        device: str = "CPU",
    ) -> None:
        self._graph, self._variables, self._seeds, self._device = graph, variables, seeds, device
        self._sessions: dict[bool, GraphSession] = {}
        self._lock = threading.Lock()
        self.batch_size = graph.batch_size
        self._single = self._streamline(graph.batch_size or 1)
        needed = {*required_inputs, *self._single.used_inputs}
        self.inputs = [name for name in graph.inputs if name in needed]
        self.outputs = list(graph.outputs)[: len(graph.outputs) - len(graph.writes)]
        self.masks = mask_inputs(self._single)

    def run(self, arrays: Arrays, rows: int) -> Arrays:
        if forks.tensorflow_lost:
            forks.claim_tensorflow()
        if tf.inside_function():
            raise InGraph
        session = self._sessions.get(rows == 1) or self._open(rows == 1)
        try:
            return session.run(arrays)
        except tf.errors.OpError as error:
            raise refused_by_model(error.message) from error

    def _streamline(self, batch_size: int | None) -> Graph:
        return streamline(replace(self._graph, batch_size=batch_size), self._variables.arrays)

    def _open(self, is_single: bool) -> "GraphSession":
        with self._lock:
            if is_single not in self._sessions:
                graph = self._single if is_single or self.batch_size else self._streamline(None)
                seeds = self._seeds and np.random.SeedSequence(
                    self._seeds.entropy, spawn_key=(*self._seeds.spawn_key, is_single)
                )
                self._sessions[is_single] = GraphSession(
                    reseed(graph, seeds), self._variables, self.inputs, self._device
                )
            return self._sessions[is_single]


class GraphSession:
    """What depends on the weights alone is computed once for each set of weights."""

    def __init__(
        self, graph: Graph, variables: Variables, inputs: Sequence[str], device: str = "CPU"
    ) -> None:
        self._variables = variables
        self._written_keys = list(graph.writes)
        outputs = list(graph.outputs.values())
        per_step = descendants(outputs, self._changes_each_step)
        from_weights = descendants(outputs, lambda node: node.op == "Weight") - per_step
        wanted = [tensor for node in graph.nodes if node in per_step for tensor in node.inputs]
        prepared = list(dict.fromkeys(t for t in wanted + outputs if t.node in from_weights))

        emitted = Emitted(graph, outputs)
        # A session will not fetch what it is fed.
        fetches = [
            emitted.name(t) if t.node in per_step and t.node.inputs else emitted.add_output(t)
            for t in outputs
        ]
        session = open_session(emitted.graph_def, device)
        fixed = [node for node in emitted.fed if node not in per_step]
        changing = [node for node in emitted.fed if node in per_step]
        self._fixed_keys, self._changing_keys = (
            [node.attrs["key"] for node in nodes] for nodes in (fixed, changing)
        )
        self._kept = [t.node.attrs["key"] for t in prepared if t.op == "Weight"]
        derived = [tensor for tensor in prepared if tensor.op != "Weight"]
        self._derive = derived and runner(
            session, [emitted.name(node.output) for node in fixed], list(map(emitted.name, derived))
        )
        fed = [*(t for t in prepared if t.op == "Weight"), *derived, *(n.output for n in changing)]
        # An input that is left out here is read for its shape at most, which any row stands for.
        self._blank_inputs = [graph.inputs[n] for n in graph.used_inputs if n not in inputs]
        names = [*inputs, *(name for name in graph.used_inputs if name not in inputs)]
        self._call = session_callable(
            session,
            [*(emitted.inputs[name] for name in names), *map(emitted.name, fed)],
            fetches,
        )
        self._prepared: tuple[object, Arrays] = (None, [])

    def run(self, arrays: Arrays) -> Arrays:
        if self._blank_inputs:
            arrays = arrays + [spec.filled(len(arrays[0])) for spec in self._blank_inputs]
        if not self._written_keys:
            return self._step(arrays + self._weights())
        variables = self._variables
        with variables.lock:
            weights = self._weights()
            changing = [variables.written.get(k, variables.arrays[k]) for k in self._changing_keys]
            results = self._step(arrays + weights + changing)
            count = len(results) - len(self._written_keys)
            variables.written.update(zip(self._written_keys, results[count:], strict=True))
            if variables.is_shared:
                variables.flush()
        return results[:count]

    def _step(self, arrays: Arrays) -> Arrays:
        # Copies, because a result can be the very memory of an input or a weight.
        return [result.copy() for result in self._call(arrays, None)]

    def _changes_each_step(self, node: Node) -> bool:
        is_written = node.op == "Weight" and node.attrs["key"] in self._written_keys
        return node.op == "Input" or node.is_draw or is_written or tf.variant in node.dtypes

    def _weights(self) -> Arrays:
        variables = self._variables
        current = variables.read() if variables.is_shared else variables.arrays
        source, prepared = self._prepared
        if source is not current:
            derived = self._derive([current[k] for k in self._fixed_keys]) if self._derive else []
            prepared = [current[key] for key in self._kept] + derived
            self._prepared = (current, prepared)
        return prepared
