"""Holds the signatures that a Serving version keeps to the source's own."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from policyport.errors import InputError, mismatch
from policyport.graph.outline import function_dependence
from policyport.savedmodel.functions import SavedFunction
from policyport.schema import Batch
from policyport.tf.scope import eager_on_cpu
from policyport.tf.tracing import Step
from policyport.verification import statistics
from policyport.verification.judge import errors, slack

_ROWS, _CALLS = 3, 2


def compare_signature(
    step: Step,
    signature: SavedFunction,
    served: Callable[[Batch], Batch],
    known: Mapping[str, np.ndarray],
    writes_variables: bool,
) -> None:
    """`known` has valid values for some of its inputs. The others are drawn."""
    rng, key = np.random.default_rng(0), signature.attribute
    inputs = {
        name: known[name] if name in known else _draw(spec, rng)
        for name, spec in sorted(signature.inputs.items())
    }
    is_random = bool(function_dependence(step.model.scan, signature).draws)
    count = statistics.RANGE_DRAWS if is_random else _CALLS
    with eager_on_cpu():
        arguments = [tf.constant(inputs[name]) for name in signature.key_order]
        try:
            theirs = [step.call(signature, arguments) for _ in range(count)]
        except tf.errors.OpError:
            return  # Drawn inputs do not suit it, or it was saved as a stub that raises.
    try:
        ours = [served(inputs) for _ in range(count)]
    except InputError as error:
        raise mismatch(
            f"Its signature {key!r} fails where the source's does not. {error}"
        ) from error
    if ours[0].keys() != theirs[0].keys():
        raise mismatch(f"Its signature {key!r} has other outputs than the source's.")
    for name, tensor in theirs[0].items():
        dtype = tensor.dtype.as_numpy_dtype
        actual = np.stack([np.asarray(call[name], dtype) for call in ours])
        expected = np.stack([np.asarray(call[name].numpy(), dtype) for call in theirs])
        if actual.shape != expected.shape:
            differs = True
        elif not is_random:
            differs = bool((errors(actual, expected) > slack(expected)).any())
        else:
            # Noise that a variable carries from call to call gives no independent draws.
            is_comparable = not writes_variables and expected.dtype != object
            differs = is_comparable and statistics.lie_apart(
                actual, expected, slack(expected[0]), None
            )
        if differs:
            raise mismatch(f"Its signature {key!r} gives another {name!r} than the source's.")


def _draw(spec: Any, rng: np.random.Generator) -> np.ndarray:
    if not spec.shape:  # such as a batch size
        return spec.filled(1, _ROWS).reshape(())
    row = type(spec)(spec.shape[1:], spec.dtype)
    return row.draw(spec.shape[0] or _ROWS, rng)
