"""Arrays with a leading batch axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Arrays = list[np.ndarray]
Batch = dict[str, np.ndarray]


def chunks(rows: int, size: int) -> np.ndarray:
    """The row numbers of each call at a fixed batch size. The last row, known to be valid, pads."""
    return np.minimum(np.arange(rows + -rows % size), rows - 1).reshape(-1, size)


def row_count(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def take_rows(batch: Batch, rows: Any) -> Batch:
    return {name: array[rows] for name, array in batch.items()}


def join_rows(batches: Sequence[Batch]) -> Batch:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
