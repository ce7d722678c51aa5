"""What a policy takes and returns, and the flat name of each leaf."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from policyport.schema import nests
from policyport.schema.array_spec import ArraySpec
from policyport.schema.nests import Nest
from policyport.schema.timesteps import PolicyStep, TimeStep, Trajectory

FAILED_CHECK = "failed_check"
"""The output through which a file reports the policy's own assertions."""


@dataclass(frozen=True)
class Interface:
    """Nests of `ArraySpec`. Their flat names are the tensor names of every export."""

    time_step: TimeStep
    action: Nest
    state: Nest = ()
    info: Nest = ()
    resets_state: bool = False
    """The step itself restarts a row's state, or was told not to, when its `step_type` is 0."""

    @cached_property
    def inputs(self) -> dict[str, ArraySpec]:
        return name_inputs(self.time_step, self.state)

    @cached_property
    def outputs(self) -> dict[str, ArraySpec]:
        return name_outputs(PolicyStep(self.action, self.state, self.info))

    @cached_property
    def observations(self) -> dict[str, ArraySpec]:
        return named("observation", self.time_step.observation)

    @cached_property
    def states(self) -> dict[str, ArraySpec]:
        """Each comes back as the output `next_<name>`."""
        return numbered("state", self.state)

    @cached_property
    def actions(self) -> dict[str, ArraySpec]:
        return named("action", self.action)

    @cached_property
    def infos(self) -> dict[str, ArraySpec]:
        return named("info", self.info)

    @property
    def required_inputs(self) -> list[str]:
        """Those that an export has even when it ignores their values."""
        return [*self.observations, *self.states]

    @property
    def trajectory(self) -> Trajectory:
        step_type, reward, discount, observation = self.time_step
        return Trajectory(
            step_type, observation, self.action, self.info, step_type, reward, discount
        )


def time_step_spec(observation: Nest) -> TimeStep:
    """The usual step type, reward and discount around an observation."""
    discount = ArraySpec((), np.dtype("float32"), np.float32(0), np.float32(1))
    step_type, reward = ArraySpec((), np.dtype("int32")), ArraySpec((), np.dtype("float32"))
    return TimeStep(step_type, reward, discount, observation)


def name_inputs(time_step: TimeStep, state: Nest) -> dict[str, Any]:
    return {
        **named("observation", time_step.observation),
        **numbered("state", state),
        **named("step_type", time_step.step_type),
        **named("reward", time_step.reward),
        **named("discount", time_step.discount),
    }


def name_outputs(step: PolicyStep) -> dict[str, Any]:
    return {
        **named("action", step.action),
        **numbered("next_state", step.state),
        **named("info", step.info),
    }


def numbered(prefix: str, nest: Nest) -> dict[str, Any]:
    return {f"{prefix}_{index}": leaf for index, leaf in enumerate(nests.leaves(nest))}


def named(prefix: str, nest: Nest) -> dict[str, Any]:
    """Each leaf under its path joined with `_`, made a distinct identifier where it is none."""
    found = nests.leaves_with_paths(nest)
    wishes = ["_".join([prefix, *map(str, path)]) for path, _ in found]
    names: dict[str, Any] = {}
    taken: set[str] = set()  # In lower case, since TensorFlow does not tell names apart by case.
    unchanged = {wish.lower() for wish in wishes}
    for wish, (_, leaf) in zip(wishes, found, strict=True):
        name = safe = re.sub(r"\W", "_", wish, flags=re.ASCII)
        number = 1
        # A key that needs no change keeps its name, whichever comes first.
        while name.lower() in taken or (name != wish and name.lower() in unchanged):
            number += 1
            name = f"{safe}_{number}"
        names[name] = leaf
        taken.add(name.lower())
    return names
