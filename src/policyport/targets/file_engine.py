"""What the engines for exported files share."""

import copy
import os
import weakref
from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from policyport.schema import Arrays, ArraySpec, Manifest
from policyport.schema.readers import LeafReader
from policyport.targets.engine import Engine, failed_check

Runner = Callable[[Arrays], Arrays]
_MOST_BATCH_SIZES = 8
_engines: "weakref.WeakSet[FileEngine]" = weakref.WeakSet()


class FileEngine(Engine):
    """Keeps idle runners for each batch size, so that no two threads ever share one.

    Every runner gets seeds of its own. Left to themselves, the runtimes repeat a stream in a
    forked child, in a second session, or whenever the batch size changes.
    """

    stored_dtypes: Sequence[np.dtype] = ()
    """Of the file's own inputs and then outputs, once it has run, if they may differ."""

    def __init__(self, manifest: Manifest, seed: int | None) -> None:
        self.manifest = manifest
        self._output_keys = list(manifest.output_keys.values())
        self._seeds_draws = manifest.stochastic
        self.inputs, self.outputs = list(manifest.inputs), list(manifest.outputs)
        self.masks, self.ignored_inputs = manifest.masks, manifest.ignored_inputs
        self.batch_size = manifest.batch_size
        self._seed = seed
        self._idle: dict[int, list[Runner]] = {}
        self._seeds: np.random.Generator | None = None
        _engines.add(self)

    @abstractmethod
    def _start(self, rows: int) -> Runner: ...

    def seeded(self, seed: int) -> Engine:
        if not self.manifest.stochastic:
            return self
        twin = copy.copy(self)
        FileEngine.__init__(twin, self.manifest, seed)
        return twin

    def bare(self) -> "FileEngine":
        """The file as it is, with whatever seeds the runtime itself gives it."""
        twin = copy.copy(self)
        twin._idle, twin._seeds_draws = {}, False
        return twin

    def run(self, arrays: Arrays, rows: int) -> Arrays:
        try:
            idle = self._idle[rows]
            runner = idle.pop()
        except LookupError:
            if len(self._idle) >= _MOST_BATCH_SIZES:
                self._idle = {}
            idle, runner = self._idle.setdefault(rows, []), self._start(rows)
        outputs = runner(arrays)
        idle.append(runner)
        return outputs

    def _check_shapes(self, stored: list[list[int | None]]) -> None:
        """`stored` are the file's own input shapes, with None for a free axis."""
        specs = self.manifest.interface.inputs
        if stored != [[self.batch_size, *specs[name].shape] for name in self.inputs]:
            raise ValueError("its manifest describes other inputs than it has")

    def _next_seed(self, bits: int) -> int:
        """Never 0, which means "no seed"."""
        self._seeds = self._seeds or np.random.default_rng(self._seed)
        return int(self._seeds.integers(1, 2**bits))

    def _checking(self, runner: Runner) -> Runner:
        """Takes `FAILED_CHECK` off the outputs, and raises what it reports."""
        messages = self.manifest.checks

        def run(arrays: Arrays) -> Arrays:
            *outputs, failed = runner(arrays)
            if number := failed.item(0):
                raise failed_check(messages[min(number, len(messages)) - 1])
            return outputs

        return run if messages else runner

    def _casting(self, runner: Runner, stored: list[np.dtype]) -> Runner:
        """`stored` are the file's own input and output dtypes, which a target may have narrowed."""
        self.stored_dtypes = stored
        specs = self.manifest.specs
        wanted = [specs[name].dtype for name in (*self.inputs, *self.outputs)]
        if stored[: len(wanted)] == wanted:
            return runner
        count = len(self.inputs)

        def run(arrays: Arrays) -> Arrays:
            outputs = runner(list(map(_narrowed, arrays, stored[:count], self.inputs)))
            return [
                output.astype(dtype) for output, dtype in zip(outputs, wanted[count:], strict=True)
            ]

        return run


def _narrowed(array: np.ndarray, dtype: np.dtype, name: str) -> np.ndarray:
    """By the rules for a caller's own arrays: a value that does not fit is refused."""
    return LeafReader(name, ArraySpec(array.shape[1:], dtype)).read(array)[0][0]


def _forget_runners() -> None:
    for engine in _engines:
        engine._idle = {}
        if engine._seed is None:
            engine._seeds = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_runners)
