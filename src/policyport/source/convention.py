"""How one step of a policy maps onto a saved function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from policyport import nests
from policyport.array_spec import ArraySpec
from policyport.errors import UnsupportedError
from policyport.interface import Interface, name_inputs, time_step_spec
from policyport.nests import Nest
from policyport.source.functions import SavedFunction
from policyport.source.structures import Opaque
from policyport.timesteps import PolicyStep, TimeStep


@dataclass(frozen=True)
class Constant:
    """An argument that is the same in every step, such as RLlib's `is_training`."""

    value: Any
    spec: ArraySpec


@dataclass(frozen=True)
class Convention:
    saver: str
    interface: Interface
    """An action that only tracing can describe (a draw from a distribution) is `Opaque` here."""
    step: SavedFunction
    arguments: tuple[str | Constant, ...]
    """For each flat argument of `step`: the name of an input of the interface, or a constant."""
    split: Callable[[Nest], PolicyStep]
    """Tells action, state and info apart in what `step` or `distribution` returned."""
    batch_size: int | None
    has_batch_axis: bool
    """False for a function of one observation, which counts as a batch size of 1."""
    initial_state: SavedFunction | None = None
    """None means zeros."""
    distribution: SavedFunction | None = None
    signature_keys: Mapping[str, str] = field(default_factory=dict)
    """The key of each input and output in TF-Agents' own `action` signature."""
    state_variables: tuple[str, ...] = ()
    """The checkpoint keys of the variables in which the function keeps the interface's state."""
    is_batch_assumed: bool = False
    """Only the shapes suggest it: the fixed first axis may as well belong to one observation."""
    traces: tuple["Convention", ...] = ()
    """Where a plain call chooses among several by its arguments: all, in the order it tries."""


def build_convention(
    saver: str,
    step: SavedFunction,
    *,
    observation: Nest,
    split: Callable[[Nest], PolicyStep],
    state: Nest = (),
    time_step: TimeStep | None = None,
    constants: tuple[Constant, ...] = (),
    initial_state: SavedFunction | None = None,
    distribution: SavedFunction | None = None,
    may_be_batched: bool = True,
) -> Convention:
    """`observation`, `state` and `time_step` are parts of `step.inputs`: the very same leaves."""
    given = name_inputs(time_step or TimeStep(None, None, None, observation), state)
    if any(not isinstance(spec, ArraySpec) for spec in given.values()):
        raise UnsupportedError(
            "The model takes a sparse or ragged tensor, or one of unknown rank, which `predict` "
            "cannot make from an array.\nCall it through `policy.saved_model`."
        )
    roles: dict[int, str | Constant] = {id(spec): name for name, spec in given.items()}
    roles |= {id(constant.spec): constant for constant in constants}
    result = split(step.outputs)
    arrays = [*given.values(), *nests.leaves((result.action, result.state))]
    leading = {spec.shape[:1] for spec in arrays if isinstance(spec, ArraySpec)}
    has_batch_axis = may_be_batched and () not in leading and len(leading - {(None,)}) <= 1

    def per_row(nest: Nest) -> Nest:
        return nests.map_leaves(_without_batch_axis, nest) if has_batch_axis else nest

    usual = time_step_spec(observation=())
    fields = time_step or TimeStep(None, None, None, observation)
    described = TimeStep(
        *(
            mine if mine is not None else its
            for mine, its in zip(per_row(fields), usual, strict=True)
        )
    )
    sizes = {spec.shape[0] for spec in given.values()} - {None} if has_batch_axis else {1}
    return Convention(
        saver,
        Interface(described, per_row(result.action), per_row(state), per_row(result.info)),
        step,
        arguments=tuple(roles[id(spec)] for spec in step.flat_inputs),
        split=split,
        batch_size=min(sizes, default=None),
        has_batch_axis=has_batch_axis,
        initial_state=initial_state,
        distribution=distribution,
    )


def _without_batch_axis(spec: ArraySpec | Opaque) -> ArraySpec | Opaque:
    return replace(spec, shape=spec.shape[1:]) if isinstance(spec, ArraySpec) else spec
