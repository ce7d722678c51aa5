"""Whether a policy's specs fit a Gymnasium environment's spaces."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from policyport.errors import InputError
from policyport.schema import ArraySpec, Nest, nests
from policyport.schema.readers import reader


def observation_picker(specs: Nest, space: Any, env_id: str) -> Callable[[Nest], list[np.ndarray]]:
    """Gives a function that copies out the leaves of an observation that the policy takes."""
    offered = _as_specs(space)
    if not _all_fit(specs, offered, _observation_fits):
        raise _misfit(f"observes {_described(specs)}", f"gives {_described(offered)}", env_id)
    pick = reader("observation", specs).pick
    # Copies, because an environment may go on writing to the arrays that it returned.
    return lambda observation: [np.array(leaf) for leaf in pick(observation)]


def action_fitter(specs: Nest, space: Any, env_id: str) -> Callable[[Nest], Nest]:
    """Gives a function that shapes a batch of actions for the space, and clips it to its bounds."""
    wanted = _as_specs(space)
    theirs = nests.leaves(wanted)
    if len(nests.leaves(specs)) != len(theirs) or not _all_fit(wanted, specs, _action_fits):
        raise _misfit(f"acts with {_described(specs)}", f"takes {_described(wanted)}", env_id)
    pick = reader("action", wanted).pick

    def fit(action: np.ndarray, spec: ArraySpec) -> np.ndarray:
        shaped = action.reshape(len(action), *spec.shape)
        clipped = np.clip(shaped, spec.minimum, spec.maximum)
        # Old releases saved no bounds, so a choice that does not exist shows only now.
        if spec.dtype.kind != "f" and (outside := clipped != shaped).any():
            raise _misfit(f"chose the action {shaped[outside][0]}", f"takes {spec}", env_id)
        return clipped.astype(spec.dtype)

    return lambda action: nests.pack(wanted, map(fit, pick(action), theirs))


def _all_fit(wanted: Nest, offered: Nest, fits: Callable[[ArraySpec, ArraySpec], bool]) -> bool:
    """Whether each leaf of `wanted` has a fitting one at the same place in `offered`."""
    leaves = nests.leaves(wanted)
    if not all(isinstance(leaf, ArraySpec) for leaf in leaves):
        return False
    try:
        found = reader("", wanted).pick(offered)
    except InputError:
        return False
    return all(isinstance(leaf, ArraySpec) for leaf in found) and all(map(fits, leaves, found))


def _observation_fits(ours: ArraySpec, theirs: ArraySpec) -> bool:
    kinds = {"f": "fiub", "O": "O"}.get(ours.dtype.kind, "iub")
    return ours.fits(theirs.shape) and theirs.dtype.kind in kinds


def _action_fits(theirs: ArraySpec, ours: ArraySpec) -> bool:
    if None in ours.shape or math.prod(ours.shape) != math.prod(theirs.shape):
        return False
    kinds = {ours.dtype.kind, theirs.dtype.kind}
    if not kinds <= set("iub"):
        return kinds == {"f"}
    bounds = zip((ours.minimum, ours.maximum), (theirs.minimum, theirs.maximum), strict=True)
    return ours.minimum is None or all(np.all(np.ravel(a) == np.ravel(b)) for a, b in bounds)


def _as_specs(space: Any) -> Nest:
    """A space that is not made of arrays stays as its name."""
    from gymnasium import spaces

    match space:
        case spaces.Dict():
            return {key: _as_specs(item) for key, item in space.items()}
        case spaces.Tuple():
            return tuple(map(_as_specs, space))
        case spaces.Text():
            return ArraySpec((), np.dtype(object))
        case spaces.Box():
            bounds: tuple[Any, Any] = space.low, space.high
        case spaces.Discrete():
            bounds = space.start, space.start + space.n - 1
        case spaces.MultiDiscrete():
            bounds = space.start, space.start + space.nvec - 1
        case spaces.MultiBinary():
            bounds = 0, 1
        case _:
            return type(space).__name__
    return ArraySpec(space.shape, space.dtype, *bounds)


def _described(specs: Nest) -> str:
    return str(nests.map_leaves(str, specs))


def _misfit(policy_does: str, environment_does: str, env_id: str) -> InputError:
    return InputError(
        f"The policy does not fit {env_id!r}.\n  The policy {policy_does}\n"
        f"  The environment {environment_does}\n"
        "Choose the environment that it was trained in, with the same wrappers."
    )
