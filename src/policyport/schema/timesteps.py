"""Named tuples with TF-Agents' fields."""

from typing import Any, NamedTuple

import numpy as np

FIRST, MID, LAST = 0, 1, 2


class TimeStep(NamedTuple):
    """What the environment returned. `step_type` is 0 (first), 1 (mid) or 2 (last)."""

    step_type: Any
    reward: Any
    discount: Any
    observation: Any

    def is_first(self) -> Any:
        return np.equal(self.step_type, FIRST)

    def is_mid(self) -> Any:
        return np.equal(self.step_type, MID)

    def is_last(self) -> Any:
        return np.equal(self.step_type, LAST)


class PolicyStep(NamedTuple):
    """What the policy returned. `state` goes into its next step."""

    action: Any = ()
    state: Any = ()
    info: Any = ()

    def replace(self, **fields: Any) -> "PolicyStep":
        return self._replace(**fields)


class Trajectory(NamedTuple):
    """The fields of `Policy.collect_data_spec`."""

    step_type: Any
    observation: Any
    action: Any
    policy_info: Any
    next_step_type: Any
    reward: Any
    discount: Any
