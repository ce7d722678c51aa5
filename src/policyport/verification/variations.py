"""Unusual observations: other magnitudes, large offsets, whole and negative numbers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from policyport.schema import ArraySpec, Batch

Change = Callable[[np.ndarray], np.ndarray]

_SECONDS_SINCE_1970 = 1.7e9


def _columns_apart(x: np.ndarray) -> np.ndarray:
    return x * 10.0 ** (np.arange(x[0].size) * 2 % 5 - 2).reshape(x.shape[1:])


# How to name it, the types that it applies to, and the change.
_MODEST: Sequence[tuple[str, Any, Change]] = (
    ("above zero", np.floating, abs),
    ("above zero", np.integer, lambda x: x + 1),
    ("of about 0.001", np.floating, lambda x: x * 1e-3),
    ("of about 1e-12", np.float32, lambda x: x * 1e-12),
    ("in whole numbers", np.floating, lambda x: np.round(x * 3)),
    ("of about 30", np.floating, lambda x: x * 30),
    ("up to 100", np.integer, lambda x: x * 25 + np.roll(x, 1) * 7),
)
_EXTREME: Sequence[tuple[str, Any, Change]] = (
    ("of about 300", np.floating, lambda x: x * 300),
    ("of mixed magnitudes", np.floating, _columns_apart),
    ("around -40", np.floating, lambda x: x * 5 - 40),
    ("around 5,000", np.floating, lambda x: x * 3 + 5000),
    ("around 1.7e9", np.float64, lambda x: x * 30 + _SECONDS_SINCE_1970),
    ("below zero", np.signedinteger, lambda x: x - 2),
    ("around 1e8", np.integer, lambda x: x + 1e8),
    ("around 1.7e12", np.int64, lambda x: x + _SECONDS_SINCE_1970 * 1000),
)


def variations(
    drawn: Batch,
    specs: Mapping[str, ArraySpec],
    centres: Sequence[tuple[str, np.ndarray]],
    modest: bool,
) -> Iterator[tuple[str, Batch]]:
    """Each variation of the leaves in `specs`, within their bounds, and words that describe it.

    Args:
        centres: Values of single leaves around which the policy seems to work.
        modest: Leaves out large ones, on which a loop might never end.
    """
    plans = [
        (words, {name: change for name, s in specs.items() if np.issubdtype(s.dtype, kind)})
        for words, kind, change in (*_MODEST, *(() if modest else _EXTREME))
    ]
    for name, centre in centres:
        words = f"around {np.ravel(centre)[0]:g}"
        plans.append((words, {name: lambda x, centre=centre: x * 3 + centre}))  # type: ignore[misc]
    for words, changes in plans:
        changed = {
            name: specs[name].clip(change(drawn[name].astype(float)))
            for name, change in changes.items()
        }
        if any(not np.array_equal(array, drawn[name]) for name, array in changed.items()):
            yield words, drawn | changed
