"""Chooses the observations and the check that fit an export, and runs it."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from policyport.errors import InputError, VerificationError, mismatch
from policyport.evaluation.playing import collect_observations
from policyport.export import quantization
from policyport.export.observations import draw_observations, read_observations, vary_observations
from policyport.export.plan import plan_export
from policyport.graph.dependence import shares_draws
from policyport.graph.ir import walk_with_bodies
from policyport.graph.passes.lift_state import lift_state, state_names
from policyport.runtime.exported import FileBackend
from policyport.runtime.opening import Backend
from policyport.runtime.policy import Policy
from policyport.runtime.saved import SavedBackend
from policyport.schema import Batch, Interface, Manifest
from policyport.schema.options import CheckOptions, ExportOptions
from policyport.targets.engine import Engine
from policyport.targets.tensorflow.engine import TensorFlowEngine
from policyport.verification.exports import Sampling, Trial, Verification
from policyport.verification.judge import Judge, errors, slack
from policyport.verification.original import Original
from policyport.verification.rollouts import Episodes

_DRAWN, _DRAWN_FOR_QUANTIZING, _COLLECTED = 192, 2000, 2500
_MOST_ELEMENTS = 2**22
"""In any one tensor of a call that a check makes."""


class Check:
    """One export's trial. Its inputs follow from the seed, so that a failure can be repeated."""

    def __init__(self, source: SavedBackend, manifest: Manifest, options: CheckOptions) -> None:
        self.source, self.manifest, self._options = source, manifest, options
        self._rng = np.random.default_rng(options.seed or 0)
        self._deterministic = bool(manifest.options.get("deterministic"))
        self._quantized = bool(manifest.options.get("quantize"))
        self._is_drawn = options.observations is None and not options.env
        self.derivation = source.deriver.derive(self._deterministic, bool(manifest.interface.info))
        self._variables = {name: key for key, name in state_names(self.derivation.program).items()}
        self._compare_interfaces()

    def calibration_inputs(self) -> list[Batch]:
        seen, _ = quantization.split_observations(self._observations)
        size = self.manifest.batch_size
        return list(quantization.calibration_inputs(self._trial(()), seen, size))

    def first_step(self, rows: int) -> Batch:
        """Inputs that start an episode, and that the source is known to take."""
        trial = self._trial(())
        for _, observations in [("", self._observations), *self._variations()]:
            try:
                steps = trial.episodes.roll_out(trial.judge.original.run, observations, rows, 1)
                return next(steps)[0]
            except InputError as error:
                refusal = error
        raise InputError(f"{refusal}\nGive observations that it takes: --observations FILE.")

    def run_file(self, export: FileBackend) -> Verification:
        """On the bare runtime and, if that differs, as `load_policy` seeds it."""
        engine = export.file_engine
        return self.run([engine.bare(), engine] if self.manifest.stochastic else [engine], export)

    def run(self, engines: Sequence[Engine], export: "Backend | None" = None) -> Verification:
        """Raises `VerificationError` unless `engines`, which run `export`, pass."""
        trial = self._trial(engines)
        if not self._quantized:
            found = trial.run(self._observations, self._variations())
            self._compare_other_traces(engines)
            return found
        gate = quantization.Gate(trial, self._greedy_engine(), self._options.min_agreement)
        if self._is_drawn:
            return gate.on_drawn(self._observations, self._variations())
        if not self._options.env:
            return gate.on_real(self._observations)
        assert export
        found = gate.measure(quantization.split_observations(self._observations)[1])
        policies = Policy(self.source), Policy(export)
        return quantization.require_return(found, *policies, self._options.env, self._deterministic)

    def _trial(self, engines: Sequence[Engine]) -> Trial:
        derivation, weights = self.derivation, self.source.weights.arrays
        noise = {f"noise_{index}": key for index, key in enumerate(derivation.noise)}
        variables = self._variables | noise
        original = Original(
            self.source.step, weights, variables, derivation.takes_mode, derivation.noise
        )
        silence = {name: np.zeros_like(weights[key])[None] for name, key in noise.items()}
        episodes = Episodes(self.manifest.interface, self._initial_state, silence, self._rng)
        judge = Judge(original, derivation.random_outputs(variables))
        return Trial(judge, episodes, self._sampling, engines)

    @cached_property
    def _sampling(self) -> Sampling:
        program, manifest = self.derivation.stochastic, self.manifest
        nodes = list(walk_with_bodies(program.results))
        shapes = [node.shapes.get(0, ()) for node in nodes if node.inputs or node.op == "Input"]
        sizes = [abs(math.prod(s)) for s in shapes if program.batch_size or min(s, default=0) < 0]
        per_row = [size // (program.batch_size or 1) for size in sizes]
        is_square = any(sum(size < 0 for size in shape) > 1 for shape in shapes)
        is_costly = sum(per_row) > 10**6 or any(node.op == "While" for node in nodes)
        is_shared = shares_draws(program)
        has_row_state = not manifest.options.get("keeps_variables")
        stays_shared = is_shared and not self.derivation.is_greedy and manifest.batch_size != 1
        stays_shared = stays_shared and (not has_row_state or shares_draws(lift_state(program)))
        is_slow = sum(per_row) > 10**5 or is_shared or program.batch_size or self._variables
        return Sampling(
            is_greedy=self.derivation.is_greedy,
            may_draw=bool(self.source.dependence.draws) and not self.derivation.takes_mode,
            source_shares_draws=is_shared or bool(self._variables),
            export_shares_draws=stays_shared,
            has_row_state=has_row_state and bool(self._variables),
            most_rows=min(max(_MOST_ELEMENTS // max([1, *per_row]), 5), 67 if is_square else 1000),
            draws=1000 if is_costly else 4000 if is_slow else 16000,
        )

    @cached_property
    def _initial_state(self) -> list[np.ndarray]:
        variables = (self.source.weights.arrays[key][None] for key in self._variables.values())
        return [*self.source.initial_state.one_row(), *variables]

    def _compare_interfaces(self) -> None:
        def forms(interface: Interface, state: Sequence[np.ndarray]) -> dict[Any, Any]:
            infos = interface.infos if self.manifest.interface.info else {}
            specs: Any = (interface.observations | interface.actions | infos).items()
            return {name: (leaf.shape, leaf.dtype) for name, leaf in (*specs, *enumerate(state))}

        states = self.manifest.initial_state, self._initial_state
        if forms(self.manifest.interface, states[0]) != forms(self.source.interface, states[1]):
            raise mismatch("It takes or returns other tensors than the source does.")
        for index, (actual, expected) in enumerate(zip(*states, strict=True)):
            if (errors(actual, expected) > slack(expected)).any():
                raise mismatch(f"Its initial state_{index} differs.")

    def _compare_other_traces(self, engines: Sequence[Engine]) -> None:
        """An observation that a plain call gives to another trace is cast for the export."""
        specs = self.manifest.interface.inputs
        for other in self.source.traces:
            theirs = other.interface.inputs
            if other.step.convention.step == self.source.step.convention.step or any(
                name not in specs or specs[name].shape != spec.shape
                for name, spec in theirs.items()
            ):
                continue
            rows = other.batch_size or 8
            inputs = {name: spec.draw(rows, self._rng) for name, spec in theirs.items()}
            original = Original(other.step, other.weights.arrays, {}, self.derivation.takes_mode)
            expected = original.run(inputs)

            def run(inputs: Batch, expected: Batch = expected) -> Batch:
                cast = {name: array.astype(specs[name].dtype) for name, array in inputs.items()}
                actual = engines[0].run_named(cast)
                return {name: array.astype(expected[name].dtype) for name, array in actual.items()}

            try:
                judge = Judge(original, self.derivation.random_outputs({}))
                judge.compare(run, inputs, expected)
                if not self._variables and not self.derivation.is_greedy:
                    judge.compare_ranges(run, inputs)
            except (VerificationError, KeyError) as error:
                raise VerificationError(
                    f"The source's `__call__` acts otherwise on {next(iter(theirs.values()))} in "
                    f"batches of {other.batch_size or 'any size'}, and an export holds one trace."
                    "\nSave the policy with the one that you want."
                ) from error

    def _greedy_engine(self) -> Engine | None:
        """The restored function only draws. This is first held to its draws, then stands in."""
        if not self.derivation.is_greedy:
            return None
        options = ExportOptions(deterministic=True, batch_size=self.manifest.batch_size)
        program, _ = plan_export(self.source, options, portable=False)
        engine = TensorFlowEngine(program, self.source.weights)
        self._trial([engine]).run(self._observations, ())
        return engine

    def _variations(self) -> Iterator[tuple[str, Batch]]:
        if self._is_drawn:
            program, weights = self.derivation.stochastic, self.source.weights.arrays
            yield from vary_observations(self._observations, program, weights, self.manifest.masks)

    @cached_property
    def _observations(self) -> Batch:
        given, manifest = self._options.observations, self.manifest
        if env := self._options.env:
            policy, seed = Policy(self.source), self._options.seed or 0
            given = collect_observations(policy, env, _COLLECTED, seed, self._deterministic)
        if given is not None:
            return read_observations(given, manifest.interface, manifest.masks)
        count = _DRAWN_FOR_QUANTIZING if self._quantized else _DRAWN
        count = min(count, 8 * self._sampling.most_rows)
        return draw_observations(self.derivation.program, manifest.masks, count, self._rng)
