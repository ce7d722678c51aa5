"""Whole steps made from bare observations: step types, rewards, and the state that follows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from policyport.export.observations import row_count, take_rows
from policyport.export.reference import Batch, Reference
from policyport.timesteps import FIRST, LAST, MID


@dataclass(frozen=True)
class RecordedStep:
    inputs: Batch
    outputs: Batch
    """The source's."""


def roll_out(
    reference: Reference, observations: Batch, rows: int, steps: int, rng: np.random.Generator
) -> Iterator[RecordedStep]:
    """Each row reads a run of consecutive observations. Every other row restarts midway."""
    interface, count = reference.interface, row_count(observations)
    starts = np.arange(rows) * max(count // rows, 1)
    state = [leaf.repeat(rows, axis=0) for leaf in reference.initial_state]
    for step in range(steps):
        inputs = {
            name: spec.draw(rows, rng)
            for name, spec in interface.inputs.items()
            if name.startswith(("reward", "discount"))
        }
        step_type = np.full(rows, MID if step else FIRST, np.int32)
        step_type[::2] = {steps // 2: LAST, steps // 2 + 1: FIRST}.get(step, step_type[0])
        inputs |= take_rows(observations, (starts + step) % count)
        inputs |= {f"state_{index}": leaf for index, leaf in enumerate(state)}
        inputs["step_type"] = step_type
        outputs = reference.run(inputs)
        yield RecordedStep(inputs, outputs)
        state = [outputs[f"next_state_{index}"] for index in range(len(state))]
