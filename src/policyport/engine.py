"""What every runtime looks like to the rest of the package."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from policyport.errors import InputError

Arrays = list[np.ndarray]
Batch = dict[str, np.ndarray]


class Engine(ABC):
    """Runs one step: flat arrays in, flat arrays out. It is thread-safe, and checks no input."""

    inputs: Sequence[str]
    """In the interface's order: the observation, the state, then whatever else it takes."""
    outputs: Sequence[str]
    """In the interface's order: the action, the next state, then any info."""
    masks: Mapping[str, int | None] = MappingProxyType({})
    """The inputs that are masks of legal actions, and how many entries make one choice."""
    ignored_inputs: Sequence[str] = ()
    """The inputs that it must be given although their values make no difference."""
    batch_size: int | None = None

    @abstractmethod
    def run(self, arrays: Arrays, rows: int) -> Arrays:
        """`rows` must be the batch size, if that is fixed."""

    def seeded(self, seed: int) -> "Engine":
        """The same step, with draws that start anew from `seed`."""
        return self

    def run_any_batch(self, arrays: Arrays, rows: int) -> Arrays:
        size = self.batch_size or rows
        if rows == size:
            return self.run(arrays, rows)
        results = [self.run([a[chunk] for a in arrays], size) for chunk in chunks(rows, size)]
        return [np.concatenate(parts)[:rows] for parts in zip(*results, strict=True)]

    def run_named(self, inputs: Batch) -> Batch:
        arrays = [inputs[name] for name in self.inputs]
        return dict(zip(self.outputs, self.run_any_batch(arrays, len(arrays[0])), strict=True))


def chunks(rows: int, size: int) -> np.ndarray:
    """The row numbers of each call at a fixed batch size. The last row, known to be valid, pads."""
    return np.minimum(np.arange(rows + -rows % size), rows - 1).reshape(-1, size)


def row_count(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def take_rows(batch: Batch, rows: Any) -> Batch:
    return {name: array[rows] for name, array in batch.items()}


def join_rows(batches: Sequence[Batch]) -> Batch:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def failed_check(message: str) -> InputError:
    return InputError(
        f"One of the policy's own checks failed: {message!r}.\n"
        "Check the input against what the policy was trained on."
    )


def refused_by_model(message: str) -> InputError:
    """From a runtime's own message. TensorFlow's ends with the cause, then a list of nodes."""
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    cause = next((line for line in reversed(lines) if not line.startswith("[[")), "")
    return InputError(
        f"The policy's own ops refused this input: {cause[:300]!r}.\n"
        "Check it against what the policy was trained on."
    )
