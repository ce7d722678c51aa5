"""Inputs for a step in the middle of an episode."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def sample(shape: Sequence[int], dtype: Any) -> np.ndarray:
    """Random sensors and pixels. Any other integer is 1: a legal action, or the step type MID."""
    random = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        return random.random(tuple(shape)).astype(dtype)
    if np.dtype(dtype) == np.uint8:
        return random.integers(256, size=tuple(shape), dtype=np.uint8)
    return np.ones(shape, dtype)
