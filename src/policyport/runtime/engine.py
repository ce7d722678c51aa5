"""What every runtime looks like to the rest of the package."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from policyport.errors import InputError

Arrays = list[np.ndarray]


class Engine(ABC):
    """Runs one step: flat arrays in, flat arrays out. It is thread-safe and checks nothing."""

    inputs: Sequence[str]
    """In the interface's order: the observation, the state, then whatever else it takes."""
    outputs: Sequence[str]
    """In the interface's order: the action, the next state, then any info."""
    masks: Sequence[str] = ()
    """The inputs that are masks of legal actions."""
    ignored_inputs: Sequence[str] = ()
    """The inputs that it must be given although their values make no difference."""
    batch_size: int | None = None

    @abstractmethod
    def run(self, arrays: Arrays, rows: int) -> Arrays:
        """`rows` must be the batch size, if that is fixed."""

    def run_any_batch(self, arrays: Arrays, rows: int) -> Arrays:
        size = self.batch_size or rows
        if rows == size:
            return self.run(arrays, rows)
        # The last row pads the last chunk, since it is known to be valid.
        chunks = np.minimum(np.arange(rows + -rows % size), rows - 1).reshape(-1, size)
        results = [self.run([array[chunk] for array in arrays], size) for chunk in chunks]
        return [np.concatenate(parts)[:rows] for parts in zip(*results, strict=True)]

    def run_named(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        arrays = [inputs[name] for name in self.inputs]
        return dict(zip(self.outputs, self.run_any_batch(arrays, len(arrays[0])), strict=True))


def refused_by_model(message: str) -> InputError:
    """From a runtime's own message. TensorFlow's ends with the cause, then a list of nodes."""
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    cause = next((line for line in reversed(lines) if not line.startswith("[[")), "")
    return InputError(
        f"The policy's own ops refused this input: {cause[:300]!r}.\n"
        "Check it against what the policy was trained on."
    )
