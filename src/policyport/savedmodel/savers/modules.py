"""Any `tf.Module`, Sonnet or Keras model: its `__call__`, or its signature."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from policyport.savedmodel.functions import SavedFunction, saved_functions, signatures
from policyport.savedmodel.savers import keras
from policyport.savedmodel.savers.convention import Convention, build_convention
from policyport.savedmodel.savers.plain_call import plain_traces
from policyport.savedmodel.scan import Scan
from policyport.schema import PolicyStep, nests


def read_rich_call(scan: Scan) -> Convention | None:
    """A `__call__` that says more than any signature can."""
    if convention := _read_recurrent(scan):
        return convention
    calls = saved_functions(scan, "__call__")
    # A signature that only wraps `__call__` has lost its nests; one of its own making wins.
    callees = {name for signature in signatures(scan).values() for name in signature.callees}
    if any(
        call.returns_composite or (call.name in callees and not keras.is_model(scan))
        for call in calls
    ):
        return read_call(scan)
    return None


def _read_recurrent(scan: Scan) -> Convention | None:
    """Sonnet's `RNNCore`, as Acme snapshots it: `output, state = module(inputs, state)`."""
    initial_state = saved_functions(scan, "initial_state")
    if not initial_state:
        return None
    calls = [call for call in saved_functions(scan, "__call__") if len(call.tensor_arguments) == 2]
    return _among_traces(
        _build(
            scan,
            "recurrent module",
            call,
            observation=call.tensor_arguments[0],
            state=call.tensor_arguments[1],
            split=lambda result: PolicyStep(*result),
            initial_state=initial_state[0],
            distribution=call if call.returns_composite else None,
        )
        for call in plain_traces(scan, calls)
    )


def read_call(scan: Scan) -> Convention | None:
    return _among_traces(
        _build(
            scan,
            "module",
            call,
            observation=_sole_or_tuple(call.tensor_arguments),
            split=PolicyStep,
            distribution=call if call.returns_composite else None,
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


def read_signature(scan: Scan) -> Convention | None:
    found = signatures(scan)
    if "serving_default" not in found and len(found) != 1:
        return None
    signature = found.get("serving_default") or next(iter(found.values()))
    if not signature.inputs:
        return None
    return _build(
        scan,
        "signature",
        signature,
        observation=_sole_value(signature.argument_slots),
        split=lambda result: PolicyStep(_sole_value(result)),
    )


def _sole_value(named: dict) -> nests.Nest:
    return next(iter(named.values())) if len(named) == 1 else dict(named)


def _build(scan: Scan, saver: str, step: SavedFunction, **roles: Any) -> Convention:
    convention = keras.with_layer_state(scan, build_convention(saver, step, **roles))
    is_known = convention.state_variables or convention.initial_state or keras.is_model(scan)
    return replace(convention, is_batch_assumed=(convention.batch_size or 1) > 1 and not is_known)
