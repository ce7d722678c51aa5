"""Refuses an action that no environment could use."""

from collections.abc import Callable

import numpy as np

from policyport.errors import PolicyError
from policyport.schema import ArraySpec
from policyport.schema.finite import is_finite


def action_check(label: str, spec: ArraySpec) -> Callable[[np.ndarray], None]:
    """Continuous actions need only be finite: PPO really does draw outside its bounds."""

    def check_finite(action: np.ndarray) -> None:
        if not is_finite(action):
            raise PolicyError(
                f"{label} is not finite.\n"
                "Either the weights diverged in training, or the observation is far too large."
            )

    if spec.dtype.kind == "f":
        return check_finite
    if spec.dtype.kind not in "iu" or spec.minimum is None:
        return lambda action: None
    low, high = int(np.max(spec.minimum)), int(np.min(spec.maximum))

    def check_in_spec(action: np.ndarray) -> None:
        if action.size == 1 and low <= action.item() <= high:
            return
        if (outside := (action < spec.minimum) | (action > spec.maximum)).any():
            raise PolicyError(
                f"{label} is {action[outside][0]}, outside its spec ({spec}).\n"
                "Either no action is legal, or the network's outputs are not finite."
            )

    return check_in_spec
