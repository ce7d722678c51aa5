"""How one step of a policy maps onto a saved function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from policyport.errors import UnsupportedError
from policyport.savedmodel.functions import SavedFunction, Slot
from policyport.schema import ArraySpec, Interface, Manifest, Nest, PolicyStep, TimeStep, nests
from policyport.schema.interface import name_inputs, time_step_spec


@dataclass(frozen=True)
class Constant:
    """An argument that is the same in every step, such as RLlib's `is_training`."""

    value: Any
    slot: Slot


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
    unbatched: Interface | None = None
    """The interface if it does."""
    traces: tuple["Convention", ...] = ()
    """Where a plain call chooses among several by its arguments: all, in the order it tries."""
    manifest: Manifest | None = None
    """Of a model that policyport exported."""

    @property
    def draws_from_distribution(self) -> bool:
        return self.step is self.distribution

    def without_batch_axis(self) -> "Convention":
        traces = tuple(trace.without_batch_axis() for trace in self.traces)
        interface = self.unbatched or self.interface
        return replace(self, interface=interface, batch_size=1, has_batch_axis=False, traces=traces)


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
) -> Convention:
    """`observation`, `state` and `time_step` are parts of `step.argument_slots`."""
    fields = time_step or TimeStep(None, None, None, observation)
    given = name_inputs(fields, state)
    if any(not isinstance(getattr(slot, "spec", None), ArraySpec) for slot in given.values()):
        raise UnsupportedError(
            "The model takes a sparse or ragged tensor, or one of unknown rank, which `predict` "
            "cannot make from an array.\nCall it through `policy.saved_model`."
        )
    roles: dict[int, str | Constant] = {slot.position: name for name, slot in given.items()}
    roles |= {constant.slot.position: constant for constant in constants}
    result = split(step.outputs)
    taken = [slot.spec for slot in given.values()]
    arrays = [*taken, *nests.leaves((result.action, result.state))]
    leading = {spec.shape[:1] for spec in arrays if isinstance(spec, ArraySpec)}
    has_batch_axis = () not in leading and len(leading - {(None,)}) <= 1

    def interface(batch_axes: int) -> Interface:
        def per_row(leaf: Any) -> Any:
            spec: Any = leaf.spec if isinstance(leaf, Slot) else leaf
            is_array = isinstance(spec, ArraySpec)
            return replace(spec, shape=spec.shape[batch_axes:]) if is_array else spec

        own, *others = nests.map_leaves(per_row, (fields, result.action, state, result.info))
        pairs = zip(own, time_step_spec(observation=()), strict=True)
        described = TimeStep(*(usual if spec is None else spec for spec, usual in pairs))
        return Interface(described, *others)

    sizes = {spec.shape[0] for spec in taken} - {None} if has_batch_axis else {1}
    return Convention(
        saver,
        interface(int(has_batch_axis)),
        step,
        arguments=tuple(roles[position] for position in range(len(step.flat_inputs))),
        split=split,
        batch_size=min(sizes, default=None),
        has_batch_axis=has_batch_axis,
        initial_state=initial_state,
        distribution=distribution,
        unbatched=interface(0),
    )
