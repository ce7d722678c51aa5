"""Chooses among the traces of a function by the observation, as a plain call does."""

from functools import cache
from typing import Any

import numpy as np

from policyport.errors import InputError
from policyport.runtime.opening import Backend
from policyport.runtime.stepper import Stepper, as_time_step
from policyport.schema import Nest, PolicyStep
from policyport.schema.readers import reader


def make_stepper(backend: Backend, **options: bool) -> Stepper:
    if backend.traces:
        return _TraceChooser(backend, **options)
    return Stepper(backend, backend.engine(**options))


class _TraceChooser(Stepper):
    def __init__(self, backend: Backend, **options: bool) -> None:
        super().__init__(backend, backend.engine(**options))
        self._readers = {
            trace: reader("observation", trace.interface.time_step.observation)
            for trace in backend.traces
        }
        self._stepper_of = cache(lambda trace: Stepper(trace, trace.engine(**options)))

    def predict(self, observation: Nest, state: Nest, episode_start: Any) -> tuple[Nest, Nest]:
        return Stepper.predict(self.for_call(observation), observation, state, episode_start)

    def action(self, given: Any, state: Nest, seed: Any = None) -> PolicyStep:
        return Stepper.action(self.for_call(given), given, state, seed)

    def for_call(self, given: Any) -> Stepper:
        """The first trace that takes it as it is, or else the one that needs the mildest change."""
        time_step = as_time_step(given)
        observation = time_step.observation if time_step else given
        misfits = {}
        for trace, source in self._readers.items():
            try:
                arrays, rows = source.read(observation)
            except InputError:
                continue
            dtypes = map(_dtype, source.pick(observation))
            pairs = [(dtype, array.dtype) for dtype, array in zip(dtypes, arrays, strict=True)]
            misfits[trace] = (
                sum(own.kind != wanted.kind for own, wanted in pairs),
                sum(own != wanted for own, wanted in pairs),
                trace.batch_size not in (None, rows or 1),
            )
        return self._stepper_of(min(misfits, key=misfits.__getitem__)) if misfits else self


def _dtype(leaf: Any) -> np.dtype:
    """TensorFlow makes 32 bits of Python's numbers."""
    dtype = np.asarray(leaf).dtype
    return dtype if hasattr(leaf, "dtype") or dtype.kind not in "if" else np.dtype(f"{dtype.kind}4")
