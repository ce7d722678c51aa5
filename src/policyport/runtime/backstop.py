"""The default engine: the program, once it has acted as the restored function does."""

import logging
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from policyport.errors import InputError, VerificationError
from policyport.graph.ir import UntraceableError
from policyport.schema import Arrays, Batch
from policyport.schema.batches import take_rows
from policyport.schema.symbolic import InGraph
from policyport.schema.timesteps import MID
from policyport.targets.engine import Engine
from policyport.targets.tensorflow.engine import TensorFlowEngine
from policyport.tf import forks
from policyport.tf.derivation import Derivation
from policyport.tf.tracing import Step
from policyport.verification.judge import Judge
from policyport.verification.original import Original

_MOST_DRAWN_ROWS = 8
_GREEDY_DRAWS = 200
_UNUSED_INPUTS = {"step_type": MID, "discount": 1}
_log = logging.getLogger("policyport")

Compiler = Callable[[], tuple[Derivation, TensorFlowEngine]]


class BackstopEngine(Engine):
    """Each of the two sessions is compared before its first answer, on the caller's own input.

    Args:
        compile: Is called again when a lookup table, which the program holds, has changed.
        as_saved: Takes over after a mismatch. It raises where that would not do what was asked.
    """

    def __init__(self, step: Step, compile: Compiler, as_saved: Callable[[str], Engine]) -> None:
        self._step, self._weights = step, step.model.weights
        self._compile, self._as_saved = compile, as_saved
        self._recompile()
        engine = self._fast
        self.inputs, self.outputs, self.masks = engine.inputs, engine.outputs, engine.masks
        self.ignored_inputs, self.batch_size = engine.ignored_inputs, engine.batch_size

    def seeded(self, seed: int) -> Engine:
        return _Seeded(self, seed) if self._fast.draws else self

    def run(self, arrays: Arrays, rows: int, seed: int | None = None) -> Arrays:
        weights = self._weights
        if (
            rows not in self._trusted
            or weights.table_version != self._table_version
            or (weights.is_shared and weights.table_version)
        ):
            self._prepare(arrays, rows)
        if self._failure:
            return self._run_as_saved(arrays, seed, self._failure)
        try:
            return (self._fast if seed is None else self._fast.seeded(seed)).run(arrays, rows)
        except InputError as error:
            # The program computes both arms of some conditionals. The function has the last word,
            # unless a second try would mean a second draw.
            if self._fast.draws or self._derivation.is_greedy:
                raise
            return self._run_as_saved(arrays, seed, str(error))

    def _recompile(self) -> None:
        with self._weights.lock:
            self._table_version = self._weights.table_version
            self._derivation, self._fast = self._compile()
            self._trusted: set[int] = set()
            self._failure = ""

    def _prepare(self, arrays: Arrays, rows: int) -> None:
        forks.refuse_if_forked()
        if tf.inside_function():
            raise InGraph
        with self._weights.lock:
            weights = self._weights.current() | self._weights.written
            if self._weights.table_version != self._table_version:
                self._recompile()
            is_known = any((size == 1) == (rows == 1) for size in self._trusted)
            if not is_known and not self._failure:
                try:
                    self._compare(self._named(arrays), weights)
                except (VerificationError, UntraceableError) as error:
                    cause = str(error).splitlines()[-1].rstrip(".")
                    self._failure = f"its rewritten step does not act as the saved one ({cause})"
                    _log.warning("The policy runs only as it was saved, because %s.", self._failure)
            self._trusted.add(rows)

    def _compare(self, inputs: Batch, weights: Batch) -> None:
        derivation = self._derivation
        keys = dict.fromkeys((*derivation.program.writes, *derivation.noise))
        names = {f"variable_{index}": key for index, key in enumerate(keys)}
        rows = len(inputs[self.inputs[0]])
        for name, key in names.items():
            value = weights[key] * 0 if key in derivation.noise else weights[key]
            inputs[name] = np.broadcast_to(value, (rows, *np.shape(value)))
        # A stream of its own, so that a seeded one stays at its start.
        engine = self._fast.seeded(np.random.SeedSequence().generate_state(1).item())

        def rehearse(inputs: Batch) -> Batch:
            outputs, writes = engine.rehearse([inputs[name] for name in self.inputs], weights)
            for name, key in names.items():
                value = writes[key] if key in writes else inputs[name][0]
                outputs[f"next_{name}"] = np.broadcast_to(value, (len(inputs[name]), *value.shape))
            return outputs

        original = Original(self._step, weights, names, derivation.takes_mode, derivation.noise)
        judge = Judge(original, derivation.random_outputs(names))
        judge.compare(rehearse, inputs, judge.original.run(inputs))
        few = inputs if self.batch_size else take_rows(inputs, slice(_MOST_DRAWN_ROWS))
        if derivation.is_greedy:
            judge.compare_greedy(rehearse, few, _GREEDY_DRAWS)
        else:
            judge.compare_ranges(rehearse, few)

    def _named(self, arrays: Arrays) -> Batch:
        rows, specs = len(arrays[0]), self._step.interface.inputs
        unused = specs.keys() - self.inputs
        filled = {name: specs[name].filled(rows, _UNUSED_INPUTS.get(name, 0)) for name in unused}
        return filled | dict(zip(self.inputs, arrays, strict=True))

    def _run_as_saved(self, arrays: Arrays, seed: int | None, reason: str) -> Arrays:
        with self._weights.lock:
            engine = self._as_saved(reason)
            engine = engine if seed is None else engine.seeded(seed)
            try:
                outputs = engine.run_named(self._named(arrays))
            finally:
                self._weights.read()
        return [outputs[name] for name in self.outputs]


class _Seeded(Engine):
    def __init__(self, engine: BackstopEngine, seed: int) -> None:
        self._engine, self._seeds = engine, np.random.default_rng(seed)
        self.batch_size = engine.batch_size

    def run(self, arrays: Arrays, rows: int) -> Arrays:
        return self._engine.run(arrays, rows, int(self._seeds.integers(2**63)))
