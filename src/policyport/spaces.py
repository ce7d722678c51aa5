"""Whether a policy's specs fit a Gymnasium environment's spaces."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from policyport import nests
from policyport.array_spec import ArraySpec
from policyport.errors import InputError
from policyport.nests import Nest
from policyport.runtime.inputs import reader


def require_observation_fits(specs: Nest, space: Any, env_id: str) -> None:
    try:
        offered = reader("observation", specs).pick(_as_specs(space))
    except InputError:
        offered = [None]
    pairs = zip(nests.leaves(specs), offered, strict=False)
    if not all(isinstance(theirs, ArraySpec) and ours.fits(theirs.shape) for ours, theirs in pairs):
        raise _misfit("observes", specs, "gives", space, env_id)


def action_fitter(specs: Nest, space: Any, env_id: str) -> Callable[[Nest], Nest]:
    """Gives a function that shapes a batch of actions for the space, and clips it to its bounds."""
    wanted = _as_specs(space)
    ours, theirs = nests.leaves(specs), nests.leaves(wanted)
    if len(ours) != len(theirs) or not all(map(_action_fits, ours, theirs)):
        raise _misfit("acts with", specs, "takes", space, env_id)

    def fit(action: np.ndarray, spec: ArraySpec) -> np.ndarray:
        shaped = action.reshape(len(action), *spec.shape)
        return np.clip(shaped, spec.minimum, spec.maximum).astype(spec.dtype)

    return lambda action: nests.pack(wanted, map(fit, nests.leaves(action), theirs))


def _action_fits(ours: ArraySpec, theirs: Any) -> bool:
    if not isinstance(theirs, ArraySpec) or math.prod(ours.shape) != math.prod(theirs.shape):
        return False
    if "f" in (ours.dtype.kind, theirs.dtype.kind):
        return ours.dtype.kind == theirs.dtype.kind
    bounds = zip((ours.minimum, ours.maximum), (theirs.minimum, theirs.maximum), strict=True)
    return ours.minimum is None or all(np.all(np.ravel(a) == np.ravel(b)) for a, b in bounds)


def _as_specs(space: Any) -> Nest:
    """A space that is not made of arrays stays as its name."""
    if hasattr(space, "spaces"):
        if isinstance(space.spaces, Mapping):
            return {key: _as_specs(item) for key, item in space.spaces.items()}
        return tuple(map(_as_specs, space.spaces))
    if hasattr(space, "low"):
        return ArraySpec(space.shape, space.dtype, space.low, space.high)
    if hasattr(space, "start"):
        count = space.nvec if hasattr(space, "nvec") else space.n
        return ArraySpec(space.shape, space.dtype, space.start, space.start + count - 1)
    return (
        ArraySpec(space.shape, space.dtype, 0, 1) if hasattr(space, "n") else type(space).__name__
    )


def _misfit(verb: str, specs: Nest, its_verb: str, space: Any, env_id: str) -> InputError:
    ours, theirs = (nests.map_leaves(str, nest) for nest in (specs, _as_specs(space)))
    return InputError(
        f"This policy does not fit {env_id!r}.\n  The policy {verb} {ours}\n"
        f"  The environment {its_verb} {theirs}\n"
        "Choose the environment that it was trained in, with the same wrappers."
    )
