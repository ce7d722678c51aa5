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


def observation_picker(specs: Nest, space: Any, env_id: str) -> Callable[[Nest], list[np.ndarray]]:
    """Gives a function that copies out the leaves of an observation that the policy takes."""
    if not _all_fit(specs, _as_specs(space), _observation_fits):
        raise _misfit("observes", specs, "gives", space, env_id)
    pick = reader("observation", specs).pick
    # Copies, because an environment may go on writing to the arrays that it returned.
    return lambda observation: [np.array(leaf) for leaf in pick(observation)]


def action_fitter(specs: Nest, space: Any, env_id: str) -> Callable[[Nest], Nest]:
    """Gives a function that shapes a batch of actions for the space, and clips it to its bounds."""
    wanted = _as_specs(space)
    theirs = nests.leaves(wanted)
    misfit = _misfit("acts with", specs, "takes", space, env_id)
    if len(nests.leaves(specs)) != len(theirs) or not _all_fit(wanted, specs, _action_fits):
        raise misfit
    pick = reader("action", wanted).pick

    def fit(action: np.ndarray, spec: ArraySpec) -> np.ndarray:
        shaped = action.reshape(len(action), *spec.shape)
        clipped = np.clip(shaped, spec.minimum, spec.maximum)
        # Old releases saved no bounds, so a choice that does not exist shows only now.
        if spec.dtype.kind != "f" and np.any(clipped != shaped):
            raise misfit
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
    return ours.fits(theirs.shape) and (ours.dtype.kind == "f" or theirs.dtype.kind != "f")


def _action_fits(theirs: ArraySpec, ours: ArraySpec) -> bool:
    if None in ours.shape or math.prod(ours.shape) != math.prod(theirs.shape):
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
