"""Recognises who saved a model, and so how to ask it for an action."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from policyport import nests
from policyport.errors import SourceError, UnsupportedError
from policyport.source import keras, rllib, tf_agents
from policyport.source.convention import Convention, build_convention
from policyport.source.functions import SavedFunction, function_names, saved_functions, signatures
from policyport.source.plain_call import plain_traces
from policyport.source.scan import Scan
from policyport.source.structures import Opaque
from policyport.timesteps import PolicyStep

Build = Callable[..., Convention]

_USE_POLICY_SAVER = (
    "Save a TF-Agents policy with `tf_agents.policies.PolicySaver(agent.policy).save(path)`; "
    "plain `tf.saved_model.save` keeps the weights but no `action`."
)


def recognise(scan: Scan, *, may_be_batched: bool = True) -> Convention:
    """Raises `UnsupportedError` for a model that loads, but whose functions we cannot call.

    Args:
        may_be_batched: False settles that an `is_batch_assumed` function takes one observation.
    """
    module, signature, call = (
        partial(reader, build=partial(build_convention, may_be_batched=may_be_batched))
        for reader in (_read_module, _read_signature, _read_call)
    )
    try:
        if (
            convention := tf_agents.read(scan)
            or module(scan)
            or rllib.read(scan)
            or signature(scan)
            or call(scan)
        ):
            return _completed(scan, convention)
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


def _completed(scan: Scan, convention: Convention) -> Convention:
    if convention.saver in (tf_agents.SAVER, rllib.SAVER):
        return convention
    convention = keras.with_layer_state(scan, convention)
    is_known = convention.state_variables or convention.initial_state or keras.is_model(scan)
    return replace(
        convention,
        is_batch_assumed=(convention.batch_size or 1) > 1 and not is_known,
        traces=tuple(_completed(scan, trace) for trace in convention.traces),
    )


def _read_module(scan: Scan, build: Build) -> Convention | None:
    """A `__call__` that says more than any signature can."""
    if convention := _read_recurrent(scan, build):
        return convention
    calls = saved_functions(scan, "__call__")
    # A signature that only wraps `__call__` has lost its nests; one of its own making wins.
    callees = {name for signature in signatures(scan).values() for name in signature.callees}
    if any(
        _returns_distribution(call) or (call.name in callees and not keras.is_model(scan))
        for call in calls
    ):
        return _read_call(scan, build)
    return None


def _read_recurrent(scan: Scan, build: Build) -> Convention | None:
    """Sonnet's `RNNCore`, as Acme snapshots it: `output, state = module(inputs, state)`."""
    initial_state = saved_functions(scan, "initial_state")
    if not initial_state:
        return None
    calls = [call for call in saved_functions(scan, "__call__") if len(call.tensor_arguments) == 2]
    return _among_traces(
        build(
            "recurrent module",
            call,
            observation=call.tensor_arguments[0],
            state=call.tensor_arguments[1],
            split=lambda result: PolicyStep(*result),
            initial_state=initial_state[0],
            distribution=call if _returns_distribution(call) else None,
        )
        for call in plain_traces(scan, calls)
    )


def _read_call(scan: Scan, build: Build) -> Convention | None:
    return _among_traces(
        build(
            "module",
            call,
            observation=_sole_or_tuple(call.tensor_arguments),
            split=PolicyStep,
            distribution=call if _returns_distribution(call) else None,
        )
        for call in plain_traces(scan, saved_functions(scan, "__call__"))
    )


def _sole_or_tuple(arguments: list[nests.Nest]) -> nests.Nest:
    return arguments[0] if len(arguments) == 1 else tuple(arguments)


def _among_traces(conventions: Iterable[Convention]) -> Convention | None:
    """The first for any batch size, or else the first, describes the policy."""
    traces = tuple(conventions)
    main = min(traces, key=lambda trace: trace.batch_size is not None, default=None)
    return replace(main, traces=traces) if main and len(traces) > 1 else main


def _read_signature(scan: Scan, build: Build) -> Convention | None:
    found = signatures(scan)
    if "serving_default" not in found and len(found) != 1:
        return None
    signature = found.get("serving_default") or next(iter(found.values()))
    if not signature.inputs:
        return None
    return build(
        "signature",
        signature,
        observation=_sole_value(signature.inputs),
        split=lambda result: PolicyStep(_sole_value(result)),
    )


def _sole_value(named: dict) -> nests.Nest:
    return next(iter(named.values())) if len(named) == 1 else dict(named)


def _returns_distribution(function: SavedFunction) -> bool:
    return Opaque(is_composite=True) in nests.leaves(function.outputs)
