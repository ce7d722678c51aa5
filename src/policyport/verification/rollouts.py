"""Whole steps made from bare observations: step types, rewards, and the state that follows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from policyport.schema import Arrays, Batch, Interface
from policyport.schema.batches import row_count, take_rows
from policyport.schema.interface import named
from policyport.schema.timesteps import FIRST, LAST, MID


@dataclass(frozen=True)
class Episodes:
    interface: Interface
    """The export's."""
    initial_state: Arrays
    """One row of each leaf."""
    fixed: Batch
    """One row of any further input that the source is given."""
    rng: np.random.Generator

    def roll_out(
        self, run: Callable[[Batch], Batch], observations: Batch, rows: int, steps: int
    ) -> Iterator[tuple[Batch, Batch]]:
        """The inputs and outputs of each step.

        Each row reads a run of consecutive observations. Every other row restarts midway.
        """
        count = row_count(observations)
        starts = np.arange(rows) * max(count // rows, 1)
        state = [leaf.repeat(rows, axis=0) for leaf in self.initial_state]
        time_step, names = self.interface.time_step, self.interface.states
        drawn = named("reward", time_step.reward) | named("discount", time_step.discount)
        for step in range(steps):
            inputs = {name: spec.draw(rows, self.rng) for name, spec in drawn.items()}
            step_type = np.full(rows, MID if step else FIRST, np.int32)
            if steps > 3:
                step_type[::2] = {steps // 2: LAST, steps // 2 + 1: FIRST}.get(step, step_type[0])
            inputs |= take_rows(observations, (starts + step) % count)
            inputs |= take_rows(self.fixed, np.zeros(rows, int))
            inputs |= dict(zip(names, state, strict=True))
            inputs["step_type"] = step_type
            outputs = run(inputs)
            yield inputs, outputs
            state = [outputs[f"next_{name}"] for name in names]
