"""Recognises who saved a model, and so how to ask it for an action."""

from collections.abc import Iterable

from policyport import nests
from policyport.errors import SourceError, UnsupportedError
from policyport.source import rllib, tf_agents
from policyport.source.convention import Convention, build_convention
from policyport.source.functions import SavedFunction, function_names, saved_functions, signatures
from policyport.source.scan import Scan
from policyport.source.structures import Opaque
from policyport.timesteps import PolicyStep

_USE_POLICY_SAVER = (
    "Save a TF-Agents policy with `tf_agents.policies.PolicySaver(agent.policy).save(path)`; "
    "plain `tf.saved_model.save` keeps the weights but no `action`."
)


def recognise(scan: Scan) -> Convention:
    """Raises `UnsupportedError` for a model that loads, but whose functions we cannot call."""
    try:
        for reader in (tf_agents.read, _read_module, rllib.read, _read_signature, _read_call):
            if convention := reader(scan):
                return convention
    except (ValueError, TypeError, LookupError) as error:
        raise SourceError(
            f"{scan.location.shown!r} describes its functions or specs in a way that makes no "
            f"sense ({error}).\nThe files are damaged: restore them from a good copy."
        ) from error
    names = function_names(scan)
    if not names and tf_agents.looks_like_agent(scan):
        raise SourceError(
            f"{scan.location.shown!r} holds a TF-Agents agent or policy, but no `action` function."
            f"\n{_USE_POLICY_SAVER}"
        )
    raise UnsupportedError(
        f"{scan.location.shown!r} has no `action`, no `__call__` and no single signature, so "
        f"there is no telling how it acts.\nIts functions: {_listed(names)}. "
        f"Its signatures: {_listed(signatures(scan))}.\n"
        f"Call them through `policy.saved_model`. {_USE_POLICY_SAVER}"
    )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, sorted(names))) or "none"


def _read_module(scan: Scan) -> Convention | None:
    """A `__call__` that says more than any signature can."""
    call = _inference_trace(scan)
    if call is None:
        return None
    if convention := _read_recurrent(scan, call):
        return convention
    # A signature that only wraps `__call__` has lost its nests; one of its own making wins.
    wrapped = any(call.name in signature.callees for signature in signatures(scan).values())
    is_keras = scan.meta_graph.object_graph_def.nodes[0].user_object.identifier.startswith("_tf_k")
    if _returns_distribution(call) or (wrapped and not is_keras):
        return _read_call(scan)
    return None


def _read_recurrent(scan: Scan, call: SavedFunction) -> Convention | None:
    """Sonnet's `RNNCore`, as Acme snapshots it: `output, state = module(inputs, state)`."""
    initial_state = saved_functions(scan, "initial_state")
    arguments = call.tensor_arguments
    if not initial_state or len(arguments) != 2:
        return None
    return build_convention(
        "recurrent module",
        call,
        observation=arguments[0],
        state=arguments[1],
        split=lambda result: PolicyStep(*result),
        initial_state=initial_state[0],
        distribution=call if _returns_distribution(call) else None,
    )


def _read_call(scan: Scan) -> Convention | None:
    call = _inference_trace(scan)
    if call is None:
        return None
    arguments = call.tensor_arguments
    return build_convention(
        "module",
        call,
        observation=arguments[0] if len(arguments) == 1 else tuple(arguments),
        split=PolicyStep,
        distribution=call if _returns_distribution(call) else None,
    )


def _read_signature(scan: Scan) -> Convention | None:
    found = signatures(scan)
    if "serving_default" not in found and len(found) != 1:
        return None
    signature = found.get("serving_default") or next(iter(found.values()))
    if not signature.inputs:
        return None
    return build_convention(
        "signature",
        signature,
        observation=_sole_value(signature.inputs),
        split=lambda result: PolicyStep(_sole_value(result)),
    )


def _sole_value(named: dict) -> nests.Nest:
    return next(iter(named.values())) if len(named) == 1 else dict(named)


def _inference_trace(scan: Scan) -> SavedFunction | None:
    """The trace of `__call__` with `training` off, for any batch size if there is one."""
    traces = [
        trace
        for trace in saved_functions(scan, "__call__")
        if trace.tensor_arguments and not any(leaf is True for leaf in nests.leaves(trace.inputs))
    ]
    return min(traces, key=lambda trace: trace.batch_size is not None, default=None)


def _returns_distribution(function: SavedFunction) -> bool:
    return Opaque(is_composite=True) in nests.leaves(function.outputs)
