"""What every runtime looks like to the rest of the package."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType

import numpy as np

from policyport.errors import InputError
from policyport.schema import Arrays, Batch
from policyport.schema.batches import chunks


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
    checks_indices: bool = True
    """False if an index out of range reads other memory, where TensorFlow would raise."""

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
