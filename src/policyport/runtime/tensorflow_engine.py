"""The step graph in a TensorFlow session, with the weights fed from the live variables."""

import copy
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from policyport.engine import Arrays, Batch, Engine, failed_check, refused_by_model
from policyport.graph.emitting import Emitted
from policyport.graph.ir import Graph, Node, descendants
from policyport.graph.masks import mask_inputs
from policyport.graph.ops import is_stateful
from policyport.graph.passes.reseed import reseed
from policyport.graph.sessions import open_session, runner
from policyport.graph.streamlining import streamline
from policyport.loading import forks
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
        """`graph` must be streamlined."""
        self._graph, self._variables, self._seeds, self._device = graph, variables, seeds, device
        self._sessions: dict[bool, GraphSession] = {}
        self._lock = threading.Lock()
        self.batch_size = graph.batch_size
        self._single = graph if graph.batch_size else streamline(replace(graph, batch_size=1))
        needed = {*required_inputs, *graph.used_inputs}
        self.inputs = [name for name in graph.inputs if name in needed]
        acting = {*required_inputs, *replace(graph, checks={}).used_inputs}
        self.ignored_inputs = [name for name in self.inputs if name not in acting]
        self.outputs = list(graph.outputs)
        self.masks = mask_inputs(graph)
        self.draws = any(node.is_draw for node in graph.nodes)

    def seeded(self, seed: int) -> "TensorFlowEngine":
        if not self.draws:
            return self
        twin = copy.copy(self)
        twin._seeds, twin._sessions = np.random.SeedSequence(seed), {}
        return twin

    def run(self, arrays: Arrays, rows: int) -> Arrays:
        if forks.tensorflow_lost:
            forks.claim_tensorflow()
        if tf.inside_function():
            raise InGraph
        session = self._sessions.get(rows == 1) or self._open(rows == 1)
        variables = self._variables
        if not session.written_keys:
            return session.run(arrays, variables.current())
        with variables.lock:
            results = session.run(arrays, variables.current(), variables.written)
            count = len(self.outputs)
            variables.write(dict(zip(session.written_keys, results[count:], strict=True)))
        return results[:count]

    def rehearse(self, arrays: Arrays, weights: Batch) -> tuple[Batch, Batch]:
        """The outputs, and what it would write, on other weights. It uses up draws."""
        session = self._open(len(arrays[0]) == 1)
        results = iter(session.run(arrays, weights))
        outputs = {name: next(results) for name in self.outputs}
        return outputs, dict(zip(session.written_keys, results, strict=True))

    def _open(self, is_single: bool) -> "GraphSession":
        with self._lock:
            if is_single not in self._sessions:
                seeds = self._seeds and np.random.SeedSequence(
                    self._seeds.entropy, spawn_key=(*self._seeds.spawn_key, is_single)
                )
                graph = reseed(self._single if is_single else self._graph, seeds)
                self._sessions[is_single] = GraphSession(graph, self.inputs, self._device)
            return self._sessions[is_single]


class GraphSession:
    """What depends on the weights alone is computed once for each set of weights."""

    def __init__(self, graph: Graph, inputs: Sequence[str], device: str = "CPU") -> None:
        self.written_keys, self._checks = list(graph.writes), list(graph.checks)
        results = graph.results
        per_step = descendants(results, self._changes_each_step)
        from_weights = descendants(results, lambda node: node.op == "Weight") - per_step
        wanted = [tensor for node in graph.nodes if node in per_step for tensor in node.inputs]
        prepared = list(dict.fromkeys(t for t in wanted + results if t.node in from_weights))

        emitted = Emitted(graph, results)
        # A session will not fetch what it is fed.
        fetches = [
            emitted.name(t) if t.node in per_step and t.node.inputs else emitted.add_output(t)
            for t in results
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
        feeds = [*(emitted.inputs[name] for name in inputs), *map(emitted.name, fed)]
        self._call = session_callable(session, feeds, fetches)
        self._prepared: tuple[object, Arrays] = (None, [])

    def run(
        self, arrays: Arrays, weights: Batch, written: Mapping[str, np.ndarray] | None = None
    ) -> Arrays:
        """The outputs, then the writes. `written` has values that are newer than `weights`."""
        try:
            source, prepared = self._prepared
            if source is not weights:
                prepared = self._prepare(weights)
            if self._changing_keys:
                newer = written or {}
                prepared = prepared + [newer.get(key, weights[key]) for key in self._changing_keys]
            # Copies, because a result can be the very memory of an input or a weight.
            results = [result.copy() for result in self._call(arrays + prepared, None)]
        except tf.errors.OpError as error:
            raise refused_by_model(error.message) from error
        if self._checks:
            count = len(results) - len(self._checks)
            for message, holds in zip(self._checks, results[count:], strict=True):
                if not holds:
                    raise failed_check(message)
            del results[count:]
        return results

    def _changes_each_step(self, node: Node) -> bool:
        is_written = node.op == "Weight" and node.attrs["key"] in self.written_keys
        return node.op == "Input" or is_stateful(node) or is_written or tf.variant in node.dtypes

    def _prepare(self, weights: Batch) -> Arrays:
        derived = self._derive([weights[key] for key in self._fixed_keys]) if self._derive else []
        prepared = [weights[key] for key in self._kept] + derived
        self._prepared = (weights, prepared)
        return prepared
