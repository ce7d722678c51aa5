"""What is known of one tensor."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from policyport.graph.ir import Shape

Size: TypeAlias = int | None
"""As in a `Shape`, or None if it is unknown."""
Sizes: TypeAlias = tuple[Size, ...]

_LONGEST_VECTOR = 64
_LARGEST_TERM = 2**20


@dataclass(frozen=True)
class Linear:
    """The number `slope * batch size + offset`."""

    slope: int
    offset: int = 0


Element: TypeAlias = int | Linear | None


@dataclass(frozen=True, eq=False)
class Fact:
    shape: Sizes | None = None
    """None if even the rank is unknown."""
    value: np.ndarray | None = None
    partial: np.ndarray | None = None
    """An `Element` for each entry of a small tensor that is no constant, such as a shape."""

    @property
    def full_shape(self) -> Shape | None:
        shape: Any = self.shape
        return None if shape is None or None in shape else shape

    @property
    def elements(self) -> np.ndarray | None:
        """An array of `Element`s, if the tensor is small."""
        shape = self.full_shape
        if shape is None or min(shape, default=0) < 0 or np.prod(shape) > _LONGEST_VECTOR:
            return None
        if self.value is not None:
            return self.value.astype(object)
        return np.full(shape, None) if self.partial is None else self.partial

    @property
    def as_sizes(self) -> Sizes | None:
        """Its entries, read as the sizes of a shape."""
        return None if (elements := self.elements) is None else tuple(map(size_of, elements.flat))


def linear(slope: int, offset: int) -> Element:
    if slope == 0:
        return offset
    return Linear(slope, offset) if max(abs(slope), abs(offset)) <= _LARGEST_TERM else None


def element_of(size: Size) -> Element:
    return Linear(-size) if size is not None and size < 0 else size


def size_of(element: Element) -> Size:
    if isinstance(element, Linear):
        return -element.slope if element.slope > 0 and element.offset == 0 else None
    return None if element is None or element < 0 else int(element)


def fixed_sizes(shape: Sizes | None) -> Sizes | None:
    """As TensorFlow writes it, with None for whatever follows the batch size."""
    return shape and tuple(None if size is None or size < 0 else size for size in shape)


def product(sizes: Iterable[Size]) -> Size:
    result = 1
    for size in sizes:
        if size is None or (size < 0 and result < 0):
            return None
        result *= size
    return result


def total(sizes: Sequence[Any]) -> Size:
    return None if None in sizes or min(sizes) < 0 < max(sizes) else sum(sizes)


def quotient(dividend: Size, divisor: Size) -> Size:
    if dividend is None or not divisor or dividend % divisor or divisor < 0 <= dividend:
        return None
    return dividend // divisor


def broadcast(shapes: Sequence[Sizes]) -> Sizes:
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(_broadcast_size(set(column) - {1}) for column in columns)


def _broadcast_size(sizes: set[Size]) -> Size:
    """A free size may be 1, and so gives way to a fixed one."""
    fixed = [size for size in sizes if size is not None and size >= 0]
    return fixed[0] if fixed else None if len(sizes) > 1 else next(iter(sizes), 1)


def merge(shapes: Sequence[Sizes]) -> Sizes:
    """Of tensors that must have one shape."""
    columns = zip(*shapes, strict=True)
    return tuple(max((s for s in column if s is not None), default=None) for column in columns)


def either(one: Sizes | None, other: Sizes | None) -> Sizes | None:
    """Of a tensor that has one of two shapes."""
    if one is None or other is None or len(one) != len(other):
        return None
    return tuple(a if a == b else None for a, b in zip(one, other, strict=True))
