"""Chooses the observations and the check that fit an export, and runs it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from policyport.errors import InputError, require_whole_number
from policyport.evaluation import collect_observations
from policyport.export import quantization
from policyport.export.observations import draw_observations, read_observations
from policyport.export.reference import Batch, Reference
from policyport.export.rollouts import roll_out
from policyport.export.verification import Verification, verify_export
from policyport.manifest import Manifest
from policyport.runtime.backend import Backend
from policyport.runtime.engine import Engine
from policyport.runtime.policy import Policy
from policyport.runtime.saved_backend import SavedBackend

_DRAWN, _DRAWN_FOR_QUANTIZING, _COLLECTED = 192, 2000, 2500


@dataclass
class Check:
    """One export's trial. Its inputs follow from `seed`, so that a failure can be repeated."""

    source: SavedBackend
    manifest: Manifest
    observations: Any = None
    env: str | None = None
    min_agreement: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.observations is not None and self.env:
            raise InputError("Give --observations or --env, not both.")
        if self.min_agreement is not None and not 0 <= self.min_agreement <= 1:
            raise InputError(f"min_agreement: expected 0 to 1, got {self.min_agreement!r}.")
        require_whole_number("seed", self.seed, 0)
        self.reference = Reference(self.source, self.manifest)
        self._rng = np.random.default_rng(self.seed or 0)
        self._deterministic = bool(self.manifest.options.get("deterministic"))
        self._quantized = bool(self.manifest.options.get("quantize"))

    def calibration_inputs(self) -> list[Batch]:
        seen, _ = quantization.split_observations(self._observations)
        size = self.manifest.batch_size
        return list(quantization.calibration_inputs(self.reference, seen, size, self._rng))

    def first_step(self, rows: int) -> Batch:
        """Inputs that start an episode, and that the source is known to take."""
        return next(roll_out(self.reference, self._observations, rows, 4, self._rng)).inputs

    def run(self, export: Backend, engine: Engine) -> Verification:
        """Raises `VerificationError` unless `engine`, which runs `export`, passes."""
        arguments = self.reference, engine, self.manifest
        if not self._quantized:
            return verify_export(*arguments, self._observations, self._rng)
        _, held_out = quantization.split_observations(self._observations)
        found = quantization.measure_agreement(*arguments, held_out, self._rng)
        if not self.env:
            return quantization.require_agreement(found, self.min_agreement)
        policies = Policy(self.source), Policy(export)
        return quantization.require_return(found, *policies, self.env, self._deterministic)

    @cached_property
    def _observations(self) -> Batch:
        given, manifest = self.observations, self.manifest
        if self.env:
            given = collect_observations(
                Policy(self.source), self.env, _COLLECTED, self.seed or 0, self._deterministic
            )
        if given is not None:
            return read_observations(given, manifest.interface, manifest.masks)
        count = _DRAWN_FOR_QUANTIZING if self._quantized else _DRAWN
        drawn = draw_observations(self.reference.graph, manifest.masks, count, self._rng)
        try:
            next(roll_out(self.reference, drawn, min(count, 32), 4, self._rng))
        except InputError as error:
            raise InputError(
                f"Observations drawn from the specs do not suit this policy. {error}\n"
                "Give real ones to verify with: --observations FILE."
            ) from error
        return drawn
