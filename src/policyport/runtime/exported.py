"""A policy on a file that `convert` wrote."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from policyport.errors import UnsupportedError
from policyport.formats import BY_SUFFIX
from policyport.schema import Arrays, Interface
from policyport.targets.engine import Engine
from policyport.targets.file_engine import FileEngine


class FileBackend:
    """`held` makes it a SavedModel converted in memory, whose variables stay inside.

    The manifest's state is then a pair: the policy's own, and the variables, which `held` has.
    """

    traces: Sequence[Any] = ()

    def __init__(
        self,
        suffix: str,
        content: bytes,
        shown: str,
        seed: int | None = None,
        held: Sequence[Any] = (),
    ) -> None:
        self._parts = {"suffix": suffix, "content": content, "shown": shown, "seed": seed}
        self.shown, self.target = shown, BY_SUFFIX[suffix]
        self.file_engine: FileEngine = self.target.part("engine").ENGINE(content, shown, seed)
        self.manifest = self.file_engine.manifest
        exported, initial = self.manifest.interface, self.manifest.initial_state
        self.interface = replace(exported, state=exported.state[0]) if held else exported
        own = len(self.interface.states)
        self._initial = initial[:own]
        pairs = zip(held, initial[own:], strict=True)
        self._held = [np.array(value, like.dtype).reshape(like.shape) for value, like in pairs]
        self._lock = threading.Lock()

    def parts(self) -> dict[str, Any]:
        return self._parts | {"held": [value.tolist() for value in list(self._held)]}

    def engine(self, *, deterministic: bool, with_info: bool) -> Engine:
        if deterministic and self.manifest.stochastic:
            raise UnsupportedError(
                f"{self.shown!r} holds the stochastic policy only.\n"
                "For the greedy action, export it with --deterministic (deterministic=True)."
            )
        if self._held:
            return _Remembering(self.file_engine, self.interface, self._held, self._lock)
        return self.file_engine

    def initial_state(self, rows: int) -> Arrays:
        return [leaf.repeat(rows, axis=0) for leaf in self._initial]

    def train_step(self) -> int | None:
        return self.manifest.train_step

    def metadata(self) -> dict[str, Any]:
        return dict(self.manifest.metadata)


class _Remembering(Engine):
    """Feeds the last leaves of an engine's state from `values`, and puts the new ones there."""

    def __init__(self, engine: Engine, interface: Interface, values: Arrays, lock: Any) -> None:
        self._engine, self._interface, self._values, self._lock = engine, interface, values, lock
        self.inputs = [name for name in engine.inputs if name in interface.inputs]
        self.outputs = list(interface.outputs)
        self.masks, self.ignored_inputs = engine.masks, engine.ignored_inputs
        self.batch_size = engine.batch_size

    def seeded(self, seed: int) -> Engine:
        return _Remembering(self._engine.seeded(seed), self._interface, self._values, self._lock)

    def run(self, arrays: Arrays, rows: int) -> Arrays:
        position, count = len(self._interface.required_inputs), len(self.outputs)
        with self._lock:
            held = [value.repeat(rows, axis=0) for value in self._values]
            results = self._engine.run([*arrays[:position], *held, *arrays[position:]], rows)
            self._values[:] = [value[:1] for value in results[count:]]
        return results[:count]
