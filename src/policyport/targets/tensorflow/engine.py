"""The step program in a TensorFlow session, with the weights fed from the live variables."""

import copy
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from policyport.graph.dtypes import VARIANT
from policyport.graph.ir import Node, Program, descendants
from policyport.graph.masks import mask_inputs
from policyport.graph.passes.reseed import reseed
from policyport.graph.pipeline import streamline
from policyport.private.tensorflow import session_callable
from policyport.schema import Arrays, Batch
from policyport.schema.symbolic import InGraph
from policyport.targets.engine import Engine, failed_check, refused_by_model
from policyport.tf import forks, kernels
from policyport.tf.emitting import Emitted
from policyport.tf.sessions import open_session
from policyport.tf.weights import Weights


class TensorFlowEngine(Engine):
    """Keeps a second session for a batch of one, in which all the shape arithmetic is constant."""

    def __init__(
        self,
        program: Program,
        weights: Weights,
        seeds: np.random.SeedSequence | None = None,
        device: str = "CPU",
    ) -> None:
        """`program` must be streamlined."""
        self._program, self._weights, self._seeds, self._device = program, weights, seeds, device
        self._sessions: dict[bool, GraphSession] = {}
        self._lock = threading.Lock()
        self.batch_size = program.batch_size
        self._single = (
            program if program.batch_size else streamline(replace(program, batch_size=1), kernels)
        )
        self.inputs = program.needed_inputs
        self.ignored_inputs = [name for name in program.ignored_inputs if name in self.inputs]
        self.outputs = list(program.outputs)
        self.masks = mask_inputs(program)
        self.draws = program.draws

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
        weights = self._weights
        if not session.written_keys:
            return session.run(arrays, weights.current())
        with weights.lock:
            results = session.run(arrays, weights.current(), weights.written)
            count = len(self.outputs)
            weights.write(dict(zip(session.written_keys, results[count:], strict=True)))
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
                program = reseed(self._single if is_single else self._program, seeds)
                self._sessions[is_single] = GraphSession(program, self.inputs, self._device)
            return self._sessions[is_single]


class GraphSession:
    """What depends on the weights alone is computed once for each set of weights."""

    def __init__(self, program: Program, inputs: Sequence[str], device: str = "CPU") -> None:
        self.written_keys, self._checks = list(program.writes), list(program.checks)
        results = program.results
        per_step = descendants(results, self._changes_each_step)
        from_weights = descendants(results, lambda node: node.op == "Weight") - per_step
        wanted = [tensor for node in program.nodes if node in per_step for tensor in node.inputs]
        prepared = list(dict.fromkeys(t for t in wanted + results if t.node in from_weights))

        emitted = Emitted(program)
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
        self._derive = derived and session_callable(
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
        return node.op == "Input" or node.is_stateful or is_written or VARIANT in node.dtypes

    def _prepare(self, weights: Batch) -> Arrays:
        fixed = [weights[key] for key in self._fixed_keys]
        derived = self._derive(fixed, None) if self._derive else []
        prepared = [weights[key] for key in self._kept] + derived
        self._prepared = (weights, prepared)
        return prepared
