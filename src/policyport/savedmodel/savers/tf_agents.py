"""What TF-Agents' `PolicySaver` writes, in any release."""

from collections.abc import Iterable
from dataclasses import replace

from google.protobuf.message import DecodeError

from policyport.errors import SourceError
from policyport.savedmodel import functions, structures
from policyport.savedmodel.protos import StructuredValue, parse_text
from policyport.savedmodel.savers.convention import Convention, build_convention
from policyport.savedmodel.scan import Scan
from policyport.savedmodel.structures import Opaque
from policyport.schema import ArraySpec, Interface, Nest, PolicyStep, TimeStep, nests
from policyport.schema.interface import name_inputs, name_outputs

SAVER = "TF-Agents"
SPECS_FILES = ("policy_specs.pbtxt", "collect_data_spec.pbtxt")

# Attributes that agents and policies track, which plain `tf.saved_model.save` keeps.
_AGENT_ATTRIBUTES = {
    *("_time_step_spec", "_policy_step_spec", "_policy_state_spec", "_trajectory_spec"),
    *("_collect_policy", "_wrapped_policy", "_greedy_policy", "_train_step_counter"),
    *("_q_network", "_actor_network", "_actor_net", "_reward_network", "_value_network"),
}


def looks_like_agent(scan: Scan) -> bool:
    return not _AGENT_ATTRIBUTES.isdisjoint(functions.root_children(scan))


def read(scan: Scan) -> Convention | None:
    traces = functions.saved_functions(scan, "action")
    step = next((trace for trace in traces if _is_policy_step(trace.outputs)), None)
    if step is None or not step.tensor_arguments:
        return None
    first = step.tensor_arguments[0]
    takes_time_step = getattr(first, "_fields", None) == TimeStep._fields
    positional, keywords = step.argument_slots
    state = positional[1] if len(positional) > 1 else keywords.get("policy_state", ())
    convention = build_convention(
        SAVER,
        step,
        # With `input_fn_and_spec`, the user's own input takes the observation's place.
        observation=first.observation if takes_time_step else first,
        time_step=TimeStep(*first) if takes_time_step else None,
        state=state if takes_time_step else (),
        split=PolicyStep._make if takes_time_step else _split_without_state,
        initial_state=_first(functions.saved_functions(scan, "get_initial_state")),
        distribution=_first(functions.saved_functions(scan, "distribution")),
    )
    saved_specs = _read_specs_file(scan)
    described = _as_interface(structures.decode(saved_specs))
    return replace(
        convention,
        interface=replace(_with_bounds(convention.interface, described), resets_state=True),
        signature_keys=_signature_keys(scan, convention.interface, saved_specs),
    )


def _is_policy_step(outputs: Nest) -> bool:
    return getattr(outputs, "_fields", None) == PolicyStep._fields


def _first(traces: list[functions.SavedFunction]) -> functions.SavedFunction | None:
    return traces[0] if traces else None


def _split_without_state(step: Nest) -> PolicyStep:
    """The user's input function makes the state, so a new one can only be reported."""
    info = {"state": step.state, "info": step.info} if nests.leaves(step.state) else step.info
    return PolicyStep(step.action, (), info)


def _read_specs_file(scan: Scan) -> StructuredValue:
    for path in (scan.location.path / name for name in SPECS_FILES):
        if path.is_file():
            try:
                return parse_text(path.read_bytes(), StructuredValue)
            except DecodeError as error:
                raise SourceError(
                    f"{path.name} in {scan.location.shown!r} is damaged ({str(error)[:120]!r}).\n"
                    "Restore it from a good copy, or delete it: only the bounds are lost."
                ) from error
    return StructuredValue()


def _as_interface(specs: Nest) -> Interface | None:
    if not isinstance(specs, dict) or not hasattr(specs.get("collect_data_spec"), "policy_info"):
        return None
    data = specs["collect_data_spec"]
    time_step = TimeStep(data.step_type, data.reward, data.discount, data.observation)
    return Interface(time_step, data.action, specs.get("policy_state_spec", ()), data.policy_info)


def _with_bounds(traced: Interface, described: Interface | None) -> Interface:
    """The function decides what goes in and out. The specs file adds what agrees with that."""
    if described is None:
        return traced

    def merge(nest: Nest, other: Nest) -> Nest:
        known = dict(nests.leaves_with_paths(other))
        found = nests.leaves_with_paths(nest)
        return nests.pack(nest, [_better(spec, known.get(path)) for path, spec in found])

    return Interface(
        merge(traced.time_step, described.time_step),
        merge(traced.action, described.action),
        merge(traced.state, described.state),
        merge(traced.info, described.info),
    )


def _better(traced: ArraySpec | Opaque, described: object) -> ArraySpec | Opaque:
    if not isinstance(described, ArraySpec):
        return traced
    if isinstance(traced, Opaque):
        return traced if traced.is_composite else described
    return described if traced.dtype == described.dtype and traced.fits(described.shape) else traced


def _signature_keys(scan: Scan, interface: Interface, specs: StructuredValue) -> dict[str, str]:
    """The keys are nest paths or, with `use_nest_path_signatures=False`, the specs' names."""
    signature = functions.signatures(scan).get("action")
    if signature is None:
        return {}
    time_step, state = interface.time_step, interface.state
    step = PolicyStep(interface.action, state, interface.info)
    observation_only = TimeStep(None, None, None, _paths((time_step.observation,))[0])
    inputs = [
        name_inputs(*_paths((time_step, state))),
        name_inputs(_paths(time_step), _paths(state)),
        name_inputs(observation_only, ()),
    ]
    outputs = [name_outputs(_paths(step))]
    if names := _as_interface(structures.decode_names(specs)):
        inputs.append(name_inputs(names.time_step, names.state))
        outputs.append(name_outputs(PolicyStep(names.action, names.state, names.info)))
    found = _matching(inputs, signature.inputs), _matching(outputs, signature.outputs)
    return found[0] | found[1] if all(found) else {}


def _paths(nest: Nest) -> Nest:
    found = nests.leaves_with_paths(nest)
    return nests.pack(nest, ["/".join(map(str, path)) for path, _ in found])


def _matching(candidates: list[dict[str, str]], keys: Iterable[str]) -> dict[str, str]:
    return next((c for c in candidates if sorted(c.values()) == sorted(keys)), {})
