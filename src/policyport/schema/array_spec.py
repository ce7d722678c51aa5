"""The description of one array."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class ArraySpec:
    """Shape (without the batch axis), dtype and inclusive bounds of an array.

    An axis of any length is None, as is a bound that the files do not hold. Strings have
    the dtype `object`.
    """

    shape: tuple[Any, ...]
    dtype: np.dtype
    minimum: Any = None
    maximum: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))
        object.__setattr__(self, "dtype", np.dtype(self.dtype))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, ArraySpec)
            and (self.shape, self.dtype) == (other.shape, other.dtype)
            and bool(np.all(self.minimum == other.minimum))
            and bool(np.all(self.maximum == other.maximum))
        )

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __str__(self) -> str:
        text = f"{self.dtype_name} {self.shape}"
        if self.minimum is None:
            return text
        return f"{text} from {_brief(self.minimum)} to {_brief(self.maximum)}"

    @property
    def dtype_name(self) -> str:
        return "string" if self.dtype == object else self.dtype.name

    def fits(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == len(self.shape) and all(
            wanted in (None, size) for wanted, size in zip(self.shape, shape, strict=True)
        )

    def filled(self, rows: int, value: float = 0) -> np.ndarray:
        """A batch in which every element is `value`, or the empty string."""
        shape = (rows, *(1 if size is None else size for size in self.shape))
        return np.full(shape, b"" if self.dtype == object else value, self.dtype)

    def draw(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        """A batch of plausible values: uniform within modest bounds, otherwise near zero."""
        blank = self.filled(rows)
        if self.dtype.kind not in "biuf":
            return blank
        if self.dtype.kind == "b":
            return rng.random(blank.shape) < 0.5
        low, high = self._limits()
        # Environments write "unbounded" as the dtype's own limits.
        modest = (low > -1e6) & (high < 1e6)
        if self.dtype.kind == "f":
            spread = rng.uniform(np.where(modest, low, 0), np.where(modest, high, 1), blank.shape)
            values = np.where(modest, spread, rng.normal(size=blank.shape))
        else:
            first, last = np.array([np.where(modest, low, 0), np.where(modest, high, 3)], np.int64)
            values = rng.integers(first, last, blank.shape, endpoint=True)
        return np.clip(values, low, high).astype(self.dtype)

    def clip(self, values: np.ndarray) -> np.ndarray:
        """The nearest values that fit its bounds and its dtype."""
        own = np.finfo(self.dtype) if self.dtype.kind == "f" else np.iinfo(self.dtype)
        return np.clip(values, *self._limits()).clip(own.min, own.max).astype(self.dtype)

    def _limits(self) -> tuple[np.ndarray, np.ndarray]:
        bounds = (self.minimum, self.maximum)
        if self.minimum is None:
            bounds = (0, 255) if self.dtype == np.uint8 else (-np.inf, np.inf)
        low, high = np.broadcast_arrays(*(np.asarray(bound, np.float64) for bound in bounds))
        return low, high


def _brief(bound: Any) -> str:
    values = np.ravel(bound)
    if len(np.unique(values)) == 1:
        return f"{values[0]:g}"
    return "[" + ", ".join(f"{v:g}" for v in values[:4]) + (", ...]" if len(values) > 4 else "]")
